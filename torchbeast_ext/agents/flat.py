"""One actor-critic policy that learns from the reward plus an optional bonus."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import torch

from torchbeast_ext.agents.base import Actor, Agent, Tensors, choose, core_state, named_core_state
from torchbeast_ext.agents.explorer import Guided
from torchbeast_ext.agents.rewards import Rewards
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.task import Task
from torchbeast_ext.learners import LEARNERS, Trajectories
from torchbeast_ext.learners.base import log_probability
from torchbeast_ext.learners.critic import Critic
from torchbeast_ext.learners.imitation import SelfImitation
from torchbeast_ext.learners.scaling import RewardLimit
from torchbeast_ext.models.construction import inputs_read_by, make_policy
from torchbeast_ext.rollout import Rollout


class FlatActor(Actor):
    """With `num_input_frames` above 1 the policy's `frame` is a stack, the latest last, which a new episode fills."""

    def __init__(self, task: Task, settings: Settings, **offered: Any) -> None:
        super().__init__()
        self.depth, self.axis = settings.num_input_frames, -3 if task.kind == "image" else -1
        shape = list(task.observation_shape)
        shape[self.axis] *= self.depth
        self.frame_shape = tuple(shape)
        network = make_policy(task, settings, observation_shape=self.frame_shape, **offered)
        self.policy = Guided(network) if settings.explorer else network

    def initial_state(self, batch_size: int) -> Tensors:
        return named_core_state(self.policy.initial_state(batch_size))  # type: ignore[operator]

    def observe(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        if self.depth == 1:
            return {}
        frame = inputs["frame"]
        fresh = torch.cat([frame] * self.depth, self.axis)
        earlier = state.get("stack", fresh).chunk(self.depth, self.axis)[1:]
        starts = inputs["done"].view(1, -1, *[1] * (frame.dim() - 2))
        state["stack"] = torch.where(starts, fresh, torch.cat([*earlier, frame], self.axis))
        return {"stack": state["stack"]}

    def policy_inputs(self, inputs: Tensors) -> Tensors:
        return inputs_read_by(self.policy, inputs | {"frame": inputs["stack"]} if self.depth > 1 else inputs)

    def act(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        outputs, core = self.run(self.policy, self.policy_inputs(inputs), core_state(state))
        state.update(named_core_state(core))
        logits = outputs["policy_logits"]
        return {"action": choose(logits, rng), "policy_logits": logits, "baseline": outputs["baseline"]}

    def recurrent_state(self, state: Tensors) -> Tensors:
        return named_core_state(core_state(state))


class FlatAgent(Agent):
    actor: FlatActor

    def __init__(self, task: Task, settings: Settings, bonus: Bonus | None = None, actor: FlatActor | None = None):
        super().__init__(task, settings)
        self.settings, self.rewards = settings, Rewards(settings, bonus)
        self.actor = actor or FlatActor(task, settings)
        self.learner = LEARNERS[settings.learner](self.actor.policy, settings)
        self.limit = RewardLimit(settings)
        self.imitation = SelfImitation(self.actor.policy, settings) if settings.imitation_cost else None
        self.bonus_discounting = getattr(settings, "bonus_discounting", None)
        self.critic = None if self.bonus_discounting is None else Critic(self.actor.policy, settings)
        self.extras = {*(bonus.extras if bonus else ()), *(["frame_key"] if self.imitation else ())}

    def begin(self) -> None:
        for network in self.actor.modules():
            if isinstance(network, Guided) and self.settings.explorer:
                network.take_explorer_from(self.settings.explorer)

    def assess(self, rollout: Rollout) -> None:
        extrinsic, intrinsic = self.rewards(rollout)
        rollout.streams["reward"] = self.limit(extrinsic + intrinsic * (not self.critic), rollout.inputs["done"][:-1])
        if self.critic:
            rollout.streams["bonus"] = intrinsic

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        batch, losses = self.trajectories(rollout), dict[str, float]()
        if self.critic and "bonus" in rollout.streams:
            goes_on = ~(rollout.done & getattr(self.settings, "bonus_episodic", True))
            stream = replace(
                batch, reward=rollout.streams["bonus"], discount=goes_on * float(self.bonus_discounting or 0)
            )
            batch.advantage_bonus, losses = self.critic.advantages(stream, frames)
        if self.imitation is None:
            return self.learner.update(batch, frames) | losses
        self.imitation.record(rollout, self.actor.policy_inputs(rollout.inputs))
        weight = self.settings.imitation_cost * rollout.stats["fade"]
        return self.learner.update(batch, frames, partial(self.imitation.losses, weight)) | losses

    def trajectories(self, rollout: Rollout) -> Trajectories:
        gamma = self.settings.discounting
        return Trajectories(
            inputs=self.actor.policy_inputs(rollout.on_device.inputs),
            core_state=core_state(rollout.initial_state),
            action=rollout.action,
            log_prob=log_probability(rollout.outputs["policy_logits"].log_softmax(-1), rollout.action),
            baseline=rollout.outputs["baseline"],
            reward=rollout.streams["reward"] + gamma * rollout.timeout_value,
            discount=gamma * ~rollout.done,
            advantage_bonus=rollout.streams.get("advantage_bonus"),
            target_bonus=rollout.streams.get("target_bonus"),
        )


class ImpalaSettings(Settings):
    learner: Literal["ppo", "vtrace"] = "vtrace"


class Impala(FlatAgent):
    """The environment's reward alone. With `learner="ppo"` this is plain PPO."""

    Settings = ImpalaSettings
    defaults: ClassVar[dict[str, Any]] = {"fade": True}  # for any self-imitation
