"""One actor-critic policy that learns from the reward plus an optional bonus."""

from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torchbeast_ext.agents.base import Actor, Agent, Tensors, choose
from torchbeast_ext.agents.networks import make_policy
from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.bonuses.fade import Fade
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.learners import LEARNERS, Trajectories
from torchbeast_ext.learners.imitation import SelfImitation
from torchbeast_ext.learners.optimizer import Optimizer, reduce
from torchbeast_ext.learners.scaling import RewardLimit
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.settings import Settings


def core_state(state: Tensors) -> tuple[Tensor, ...]:
    return tuple(tensor for name, tensor in state.items() if name.startswith("core_"))


def named_core_state(parts: tuple[Tensor, ...]) -> Tensors:
    return {f"core_{index}": tensor for index, tensor in enumerate(parts)}


class FlatActor(Actor):
    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def initial_state(self, batch_size: int) -> Tensors:
        return named_core_state(self.policy.initial_state(batch_size))  # type: ignore[operator]

    def act(self, inputs: Tensors, state: Tensors, generator: torch.Generator | None) -> Tensors:
        outputs, core = self.policy(inputs, core_state(state))
        state.update(named_core_state(core))
        logits = outputs["policy_logits"]
        return {"action": choose(logits, generator), "policy_logits": logits, "baseline": outputs["baseline"]}

    def recurrent_state(self, state: Tensors) -> Tensors:
        return named_core_state(core_state(state))


class FlatAgent(Agent):
    def __init__(self, task: Task, settings: Settings, bonus: Bonus | None = None, actor: Actor | None = None) -> None:
        super().__init__(task, settings)
        self.settings, self.bonus = settings, bonus
        self.actor = actor or FlatActor(make_policy(task, settings))
        self.learner = LEARNERS[settings.learner](self.actor.policy, settings)
        self.fade, self.limit, self.bonus_optimizer = Fade(), RewardLimit(settings), None
        self.imitation = SelfImitation(self.actor.policy, settings) if settings.imitation_cost else None
        self.extras = {*(bonus.extras if bonus else ()), *(["frame_key"] if self.imitation else ())}
        if bonus is not None and any(parameter.requires_grad for parameter in bonus.parameters()):
            loose = nn.ParameterList(bonus.parameters(recurse=False))
            self.bonus_optimizer = Optimizer([*bonus.children(), loose], settings)

    def assess(self, rollout: Rollout) -> None:
        reward, settings = rollout.reward, self.settings
        rollout.stats.update(mean_rewards=reward.mean().item(), fade=self.fade(rollout))
        if self.bonus is not None and isinstance(settings, BonusSettings):
            bonus, losses = self.bonus(rollout)
            faded = rollout.stats["fade"] if settings.fade and not settings.no_reward else 1
            bonus = settings.intrinsic_reward_coef * faded * bonus.detach().float()
            reward = bonus if settings.no_reward else reward + bonus
            rollout.stats.update(mean_intrinsic_rewards=bonus.mean().item(), mean_total_rewards=reward.mean().item())
            if self.bonus_optimizer and losses:
                losses = {name: reduce(loss, settings.loss_reduction) for name, loss in losses.items()}
                rollout.stats.update(self.bonus_optimizer.step(losses))
        rollout.streams["reward"] = self.limit(reward, rollout.inputs["done"][:-1])

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        batch = self.trajectories(rollout)
        if self.imitation is None:
            return self.learner.update(batch, frames)
        self.imitation.record(rollout, batch.inputs)
        weight = self.settings.imitation_cost * rollout.stats["fade"]
        return self.learner.update(batch, frames, partial(self.imitation.losses, weight))

    def trajectories(self, rollout: Rollout) -> Trajectories:
        gamma = self.settings.discounting
        return Trajectories(
            inputs={name: rollout.inputs[name] for name in getattr(self.actor.policy, "reads", rollout.inputs)},
            core_state=core_state(rollout.initial_state),
            action=rollout.action,
            policy_logits=rollout.outputs["policy_logits"],
            baseline=rollout.outputs["baseline"],
            reward=rollout.streams["reward"] + gamma * rollout.timeout_value,
            discount=gamma * ~rollout.done,
        )


class ImpalaSettings(Settings):
    tuned: ClassVar[dict[str, Any]] = {"learner": "vtrace"}


class Impala(FlatAgent):
    """The environment's reward alone. With `learner="ppo"` this is plain PPO."""

    Settings = ImpalaSettings
