"""CSG's settings. Those in the second group are departures from the paper, which `--preset csg-paper` turns off."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat

from torchbeast_ext.agents.scout.firsts import FirstsSettings
from torchbeast_ext.bonuses.base import BonusSettings
from torchbeast_ext.bonuses.gan_curiosity import GanSettings
from torchbeast_ext.config.settings import UPSTREAM, Fraction, unused_where
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError

MAX_VIEW = 15  # the number of sub-goals grows with the view's area


class CsgSettings(GanSettings, FirstsSettings):
    intrinsic_reward_coef: NonNegativeFloat = 0.02
    entropy_cost: NonNegativeFloat = 0.05

    subgoal_policy: str | None = None
    """The sub-goal generator's network. --policy is the navigator's."""
    goal_steps_max: Annotated[int, Field(ge=1, le=10_000)] = 20
    """Steps after which a sub-goal is abandoned."""
    subgoal_reward: NonNegativeFloat = 1.0
    """r in equation 2."""
    mismatch_beta: NonNegativeFloat = 1.0
    """β in equation 4."""
    navigator_discounting: Fraction = 0.95
    """The navigator's γ."""
    generator_entropy_cost: NonNegativeFloat = 0.04
    """The weight of the sub-goal generator's entropy term."""

    notes: bool = True
    """Both policies read Scout's notes, and the navigator has its futility mask."""
    detailed_subgoals: bool = True
    """Sub-goals in hand and ahead may name a colour and a door's state, and near cells are likelier at first."""
    subgoal_mask: bool = True
    """Rule out sub-goals that hold already, that name no thing, or that name one that has not been seen."""
    hindsight_cost: NonNegativeFloat = 0.7
    """The weight of cloning the navigator's paths, relabelled with sub-goals that they reached."""
    navigator_win_reward: NonNegativeFloat = 0.0
    """What the navigator gets for a win, whatever its sub-goal. The authors' code pays 1."""
    side_effect_cost: NonNegativeFloat = 0.05
    """If above 0, moving or opening a thing that the sub-goal does not name costs this, and forfeits its reward."""
    subgoal_cost: NonNegativeFloat = 0.01
    """What the generator pays for each sub-goal. With --fade, it comes in as the task is solved."""
    abandon_cost: NonNegativeFloat = 0.03
    """What the generator pays for each sub-goal that is abandoned, likewise."""
    practice_share: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The share of environments in which half of the sub-goals are random. Their episodes are not scored."""

    def for_task(self, task: Task) -> dict[str, object]:
        if task.kind != "view" or not task.standard_actions or task.observation_shape[0] > MAX_VIEW:
            raise UsageError(
                f"csg sets sub-goals in MiniGrid's own view, of side {MAX_VIEW} at most, with its usual actions"
            )
        if self.imitation_cost:
            raise UsageError("csg has no self-imitation. Its navigator has hindsight_cost")
        if self.explorer or self.num_input_frames > 1:
            raise UsageError("explorer and num_input_frames apply to a single policy, and csg has two")
        navigator, generator = ("mirror", "marks") if self.notes else ("embedded", "embedded")
        chosen = {"policy": navigator if self.policy in (None, *UPSTREAM) else self.policy}
        return super().for_task(task) | chosen | {"subgoal_policy": self.subgoal_policy or generator}

    def unused(self, task: Task) -> dict[str, str]:
        gan = [*(GanSettings.model_fields.keys() - BonusSettings.model_fields.keys()), "normalise_bonus"]
        groups = [
            (True, "each of csg's policies has one value", ["bonus_discounting", "bonus_episodic"]),
            (not self.intrinsic_reward_coef, "there is no GAN without intrinsic_reward_coef", gan),
            (self.no_reward, "no_reward hides the wins", ["navigator_win_reward", "mismatch_beta"]),
            (self.no_reward and self.fade, "it comes in as the bonus fades", ["subgoal_cost", "abandon_cost"]),
        ]
        return super().unused(task) | unused_where(groups)
