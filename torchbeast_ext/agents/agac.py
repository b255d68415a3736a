"""AGAC: adversarially guided actor-critic (Flet-Berliac et al., 2021)."""

from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from torchbeast_ext.agents.base import Tensors
from torchbeast_ext.agents.flat import FlatAgent
from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS, Bonus
from torchbeast_ext.bonuses.counts import CountSettings, EpisodicCounts
from torchbeast_ext.envs.task import Task
from torchbeast_ext.learners.base import log_probability
from torchbeast_ext.learners.optimizer import Optimizer
from torchbeast_ext.models.construction import make_policy
from torchbeast_ext.ops.sequences import discounted_sums
from torchbeast_ext.rollout import Rollout


def divergence(log_policy: Tensor, log_adversary: Tensor) -> Tensor:
    """KL(π ‖ π_adv). [..., A] -> [...]."""
    return (log_policy.exp() * (log_policy - log_adversary)).sum(-1)


def agac_bonuses(log_policy: Tensor, log_adversary: Tensor, action: Tensor, c: float) -> tuple[Tensor, Tensor]:
    """For the advantage,  c (log π(a|s) − log π_adv(a|s)),  and for the value target,  c KL(π ‖ π_adv).

    The log probabilities are [T, B, A]. `action` and the results are [T, B].
    """
    return c * log_probability(log_policy - log_adversary, action), c * divergence(log_policy, log_adversary)


class AgacSettings(CountSettings):
    authors_key: ClassVar[str] = "position"

    adversary: str | None = None
    """The policy network that imitates the actor. The default is the actor's, without an LSTM."""
    adversary_coef: NonNegativeFloat = 4e-4
    """c, at the start."""
    adversary_horizon: PositiveInt = 200_000_000
    """Frames over which c falls to zero."""
    adversary_loss_coef: NonNegativeFloat = 4e-5
    """The weight of the adversary's loss."""
    count_scope: Literal["episode", "rollout"] = "episode"
    """When the counts are cleared. The authors clear them after each rollout, and a later port after each episode."""

    def unused(self, task: Task) -> dict[str, str]:
        reasons = {name: why for name, why in super().unused(task).items() if name not in ("gae_lambda", "minibatches")}
        return reasons | dict.fromkeys(["bonus_discounting", "bonus_episodic"], "agac's bonus has no value")


class FirstVisits(Bonus):
    """The count reward of the authors' MiniGrid code, 1[N(s_{t+1}) = 1]: they round 1/√N down."""

    def __init__(self, task: Task, settings: AgacSettings) -> None:
        super().__init__(task, settings)
        self.key, self.extras, self.counts = settings.key_name, [settings.key_name], EpisodicCounts()
        self.per_rollout = settings.count_scope == "rollout"

    def forward(self, rollout: Rollout) -> tuple[Tensor, Tensors]:
        starts, keys, next_keys = rollout.keys(self.key)
        if self.per_rollout:
            starts = (torch.arange(len(starts), device=starts.device) == 0)[:, None].expand_as(starts)
        return self.counts(starts, keys, next_keys) == 1, {}


class Agac(FlatAgent):
    """Neither bonus is a reward that the critic learns. The count reward, scaled by β, enters the advantages alone."""

    Settings = AgacSettings
    defaults = RECOMMENDED_DEFAULTS | {"intrinsic_reward_coef": 0.015, "discounting": 0.99, "epochs": 4}
    settings: AgacSettings

    def __init__(self, task: Task, settings: AgacSettings) -> None:
        super().__init__(task, settings.model_copy(update={"bonus_discounting": None}), FirstVisits(task, settings))
        memoryless = settings.model_copy(update={"use_lstm": False})
        self.adversary = make_policy(task, memoryless, settings.adversary, observation_shape=self.actor.frame_shape)
        self.adversary_optimizer = Optimizer([self.adversary], settings)

    def assess(self, rollout: Rollout) -> None:
        extrinsic, count_reward = self.rewards(rollout)
        rollout.streams.update(reward=self.limit(extrinsic, rollout.inputs["done"][:-1]), count_reward=count_reward)

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        settings, steps = self.settings, rollout.on_device
        log_policy = steps.outputs["policy_logits"].log_softmax(-1)
        inputs = {name: tensor[:-1] for name, tensor in self.actor.policy_inputs(steps.inputs).items()}
        with torch.no_grad():
            c = settings.adversary_coef * max(1 - frames / settings.adversary_horizon, 0)
            advantage, target = agac_bonuses(log_policy, self._log_adversary(inputs), steps.action, c)
        decay = settings.discounting * settings.gae_lambda * ~rollout.done
        counted = discounted_sums(rollout.streams["count_reward"], decay)  # its share of GAE, which is linear
        rollout.streams.update(advantage_bonus=advantage + counted.to(rollout.device), target_bonus=target)
        return super().learn(rollout, frames) | self._imitate(inputs, log_policy)

    def _imitate(self, inputs: Tensors, log_policy: Tensor) -> dict[str, float]:
        """Train the adversary towards the policy that acted, with as many steps as PPO takes."""
        steps, width = log_policy.shape[:2]
        for chosen in self.learner.minibatches(steps * width, width, self.settings.minibatches):
            some = {name: tensor.flatten(0, 1)[None, chosen] for name, tensor in inputs.items()}
            error = divergence(log_policy.flatten(0, 1)[None, chosen], self._log_adversary(some)).mean()
            self.adversary_optimizer.step({"adversary_loss": self.settings.adversary_loss_coef * error})
        return self.adversary_optimizer.mean_losses()

    def _log_adversary(self, inputs: Tensors) -> Tensor:
        return self.adversary(inputs, ())[0]["policy_logits"].log_softmax(-1)
