"""The interface of an intrinsic reward."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from torchbeast_ext.config.settings import Fraction, Settings, unused_where
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.saving.stateful import Stateful

Losses = dict[str, Tensor]

# A bonus of deviation 1 lets one β suit them all. The search for each method's own defaults starts from these.
RECOMMENDED_DEFAULTS = SEARCH_START = {
    "normalise_bonus": True,
    "intrinsic_reward_coef": 0.005,
    "fade": True,
    "discounting": 0.95,
}


class BonusSettings(Settings):
    intrinsic_reward_coef: NonNegativeFloat = 0.1
    """β, the scale of the bonus."""
    normalise_bonus: bool = False
    """Divide the bonus by its standard deviation so far, before β."""
    bonus_optimizer: Literal["adam", "rmsprop"] | None = None
    """The optimiser of the bonus's networks, with torch's own ε. The default is the policy's."""
    bonus_learning_rate: PositiveFloat | None = None
    """Their learning rate. The default is the policy's at the start."""
    no_reward: bool = False
    """Learn from the bonus alone."""
    bonus_discounting: Fraction | None = None
    """Give the bonus this discount, and a value network of its own. The default adds it to the reward."""
    bonus_episodic: bool = True
    """With bonus_discounting, end the bonus's return with each episode. RND's paper does not."""

    def unused(self, task: Task) -> dict[str, str]:
        reasons, own_value = super().unused(task), self.bonus_discounting is not None
        for name in ("fade", *["gae_lambda"] * own_value, *["alpha", "momentum"] * (self.bonus_optimizer == "rmsprop")):
            reasons.pop(name, None)
        groups = [
            (self.no_reward, "no_reward hides the wins", ["fade", "imitation_cost"]),
            (not own_value, "it needs --bonus_discounting", ["bonus_episodic"]),
        ]
        return reasons | unused_where(groups)


class Bonus(Stateful):
    """Owns its counts and networks. Each child module is one network, whose gradient is clipped on its own."""

    Settings: ClassVar[type[BonusSettings]] = BonusSettings
    defaults: ClassVar[dict[str, Any]] = {}  # settings to train with, unless a preset or the user says otherwise
    extras: Collection[str] = ()  # what it needs of the environment beside `frame`: fields, and their keys

    def __init__(self, task: Task, settings: BonusSettings) -> None:
        super().__init__()

    def forward(self, rollout: Rollout) -> tuple[Tensor, Losses]:
        """The bonus [T, B], before β, and by name the weighted losses [T, B] of one gradient step for its networks.

        It is called once for each rollout, in order.
        """
        raise NotImplementedError

    def updates(self, rollout: Rollout) -> Iterator[Losses]:
        """The losses of each further gradient step, such as epochs over `rollout` or draws from a replay."""
        return iter(())
