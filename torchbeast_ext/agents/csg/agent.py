"""How CSG learns: equations 2 to 4, and a learner for each of its two policies."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchbeast_ext.agents.base import Agent, Tensors, core_state
from torchbeast_ext.agents.csg.actor import GENERATOR_CORE, CsgActor
from torchbeast_ext.agents.csg.hindsight import relabel
from torchbeast_ext.agents.csg.settings import CsgSettings
from torchbeast_ext.agents.rewards import Rewards
from torchbeast_ext.agents.scout.firsts import Firsts
from torchbeast_ext.agents.scout.futility import FutilityMask
from torchbeast_ext.bonuses.gan_curiosity import GanCuriosity
from torchbeast_ext.envs.task import Task
from torchbeast_ext.learners import LEARNERS, Trajectories
from torchbeast_ext.learners.base import log_probability
from torchbeast_ext.learners.cloning import cloning_loss
from torchbeast_ext.learners.scaling import RewardLimit
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.saving.stateful import spawn_rng
from torchbeast_ext.worlds.minigrid.subgoals import NOTHING_DONE, OBJECT, interaction, tally

HINDSIGHT_STEPS = 192  # cloned in each gradient step


def goal_reward(reached: Tensor, r: float) -> Tensor:
    """Equation 2:  r^g_t = r if v(s_t, g_t) = 1, else 0."""
    return r * reached


def navigator_reward(goal: Tensor, curiosity: Tensor) -> Tensor:
    """The term that equation 3 discounts and sums:  r^g_t + r^c_t."""
    return goal + curiosity


def generator_reward(curiosity: Tensor, extrinsic: Tensor, reached: Tensor, beta: float) -> Tensor:
    """The term that equation 4 discounts and sums:  r^c_t + (v(s_t, g_t) + β) / (1 + β) · r^e_t."""
    return curiosity + (reached + beta) / (1 + beta) * extrinsic


class Csg(Agent):
    Settings = CsgSettings
    defaults: ClassVar[dict[str, Any]] = {
        "reward_clipping": "none",
        "num_envs": 64,
        "unroll_length": 16,
        "batch_size": 32,
        "policy_lag": 1,
    }
    actor: CsgActor
    saved = ("rng",)

    def __init__(self, task: Task, settings: CsgSettings) -> None:
        super().__init__(task, settings)
        self.settings, self.extras, self.rng = settings, ["frame_key"], spawn_rng()
        self.actor = CsgActor(task, settings)
        self.rewards = Rewards(settings, GanCuriosity(task, settings) if settings.intrinsic_reward_coef else None)
        self.firsts = Firsts(task, settings)
        self.limits = torch.nn.ModuleList(RewardLimit(settings) for _ in range(2))
        learner = LEARNERS[settings.learner]
        self.navigator_learner = learner(self.actor.policy, settings)
        own_entropy = settings.model_copy(update={"entropy_cost": settings.generator_entropy_cost})
        self.generator_learner = learner(self.actor.generator, own_entropy)

    def assess(self, rollout: Rollout) -> None:
        settings, space, inputs, subgoal = self.settings, self.actor.space, rollout.inputs, rollout.outputs["subgoal"]
        extrinsic, curiosity = self.rewards(rollout)
        won = rollout.won & rollout.terminated
        reached = space.reached(subgoal, rollout.action, rollout.successor["frame"], won)
        ended = inputs["decides"][1:]
        worked_on = interaction(inputs["frame"][:-1], rollout.action, rollout.successor["frame"])
        announced = reached & ((worked_on == torch.from_numpy(space.zone)[subgoal]) | (subgoal == space.main))

        navigator = navigator_reward(goal_reward(reached, settings.subgoal_reward), curiosity)
        forfeited = (worked_on != NOTHING_DONE) & ~announced & (settings.side_effect_cost > 0)
        navigator = torch.where(forfeited, -settings.side_effect_cost, navigator)
        navigator += settings.navigator_win_reward * won
        generator = generator_reward(curiosity, extrinsic, reached, settings.mismatch_beta)
        costs = settings.subgoal_cost * inputs["decides"][:-1] + settings.abandon_cost * (ended & ~reached)
        fade = rollout.stats["fade"]
        generator += fade * self.firsts(rollout)[0] - (1 - fade if settings.fade else 1) * costs
        rollout.streams.update(
            navigator=self.limits[0](navigator, inputs["decides"][:-1]),
            generator=self.limits[1](generator, inputs["done"][:-1]),
            worked_on=worked_on,
            won=won,
            goes_on=~(ended | forfeited),
        )
        counted = ended & ~inputs["practice"][:-1]
        rollout.stats.update(tally(self.actor.table[subgoal[counted], OBJECT], reached[counted]))

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        navigator = self._navigator_trajectories(rollout)
        extra = partial(self._hindsight_loss, self._hindsight(rollout)) if self.settings.hindsight_cost else dict
        losses = self.navigator_learner.update(navigator, frames, extra)
        generator_losses = self.generator_learner.update(self._generator_trajectories(rollout), frames)
        self.actor.generator.note(rollout.successor["frame"])
        if isinstance(self.actor.policy, FutilityMask):
            self.actor.policy.update(rollout)
        return losses | {f"generator_{name}": value for name, value in generator_losses.items()}

    def _navigator_trajectories(self, rollout: Rollout) -> Trajectories:
        """The navigator's return ends with its sub-goal."""
        outputs = rollout.outputs
        subgoals = torch.cat([outputs["subgoal"], rollout.inputs["pursued"][-1:]])
        return Trajectories(
            inputs=self.actor.navigator_inputs(rollout.inputs, subgoals),
            core_state=core_state(rollout.initial_state),
            action=rollout.action,
            log_prob=log_probability(outputs["policy_logits"].log_softmax(-1), rollout.action),
            baseline=outputs["navigator_baseline"],
            reward=rollout.streams["navigator"],
            discount=self.settings.navigator_discounting * rollout.streams["goes_on"],
        )

    def _generator_trajectories(self, rollout: Rollout) -> Trajectories:
        """The generator's policy learns only where it chose, and not in practice."""
        gamma, decides = self.settings.discounting, (rollout.inputs["decides"] & ~rollout.inputs["practice"])[:-1]
        return Trajectories(
            inputs=self.actor.generator_inputs(rollout.inputs),
            core_state=core_state(rollout.initial_state, GENERATOR_CORE),
            action=rollout.outputs["subgoal"],
            log_prob=rollout.outputs["subgoal_log_prob"] * decides,
            baseline=rollout.outputs["baseline"],
            reward=rollout.streams["generator"] + gamma * rollout.timeout_value,
            discount=gamma * ~rollout.done,
            decides=decides,
        )

    def _hindsight(self, rollout: Rollout) -> Tensors:
        """The navigator's inputs and `action`, each [N, ...], for the steps that can be relabelled."""
        inputs = {name: tensor[:-1] for name, tensor in rollout.inputs.items()}
        if "futile" in inputs:  # an action that was urged is cloned as if it had been chosen
            inputs["ruled_out"] = inputs["futile"]
        subgoal = relabel(rollout, self.actor.space, self.actor.generator.possible(), self.rng)
        steps = self.actor.navigator_inputs(inputs, subgoal) | {"action": rollout.action}
        return {name: tensor[subgoal >= 0] for name, tensor in steps.items()}

    def _hindsight_loss(self, steps: Tensors) -> Tensors:
        if not len(steps["action"]):
            return {"hindsight_loss": torch.zeros((), requires_grad=True)}
        chosen = torch.randint(len(steps["action"]), (HINDSIGHT_STEPS,), generator=self.rng)
        sample = {name: tensor.index_select(0, chosen)[None] for name, tensor in steps.items()}
        return {"hindsight_loss": self.settings.hindsight_cost * cloning_loss(self.actor.policy, sample)}
