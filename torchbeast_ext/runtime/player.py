"""Drives an actor one step at a time, for training, evaluation and users' own loops alike."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.agents.base import Actor, Tensors
from torchbeast_ext.envs.batch import EnvBatch, Step
from torchbeast_ext.envs.task import Observations
from torchbeast_ext.recent import Tally


class Player:
    """Holds an actor's state for B environments. After `start`, call `act` and `advance` in turn, without gradients."""

    def __init__(
        self, actor: Actor, num_envs: int, rng: torch.Generator | None, success_return: float | None = None
    ) -> None:
        self.actor, self.rng, self.tally = actor, rng, Tally(num_envs, success_return)
        self.state = actor.initial_state(num_envs)
        self.inputs: Tensors = {}
        self.last_action = torch.zeros(1, num_envs, dtype=torch.int64)

    def start(self, observation: Observations) -> Tensors:
        """See the first observation of an episode in every environment."""
        count = len(observation["frame"])
        self.tally.restart(np.ones(count, bool))
        return self.see(observation, np.zeros(count), np.ones(count, bool))

    def see(self, observation: Observations, reward: np.ndarray, done: np.ndarray) -> Tensors:
        """Take in [B, ...] arrays. `done` marks the observations that start an episode. Returns the actor's inputs."""
        arrays = observation | {"reward": reward.astype(np.float32), "done": done}
        self.inputs = {name: torch.from_numpy(array[None]) for name, array in arrays.items()}
        self.inputs["last_action"] = self.last_action
        self.inputs |= self.actor.observe(self.inputs, self.state, self.rng)
        return self.inputs

    def act(self) -> Tensors:
        outputs = self.actor.act(self.inputs, self.state, self.rng)
        self.last_action = outputs["action"]
        return outputs

    def advance(self, envs: EnvBatch, timeout_value: Tensor | None = None) -> tuple[Step, np.ndarray]:
        """Take the last action, and see what follows. Returns the step, and `Tally.add` of it.

        Where the step times out, `timeout_value` [B] gets the value of going on.
        """
        step = envs.step(self.last_action.numpy()[0])
        if timeout_value is not None and (cut_off := step.truncated & ~step.terminated).any():
            timeout_value[:] = self._value_if_continued(step) * torch.from_numpy(cut_off)
        self.see(step.observation, step.reward, done := step.terminated | step.truncated)
        return step, self.tally.add(np.array(step.unscaled) if step.unscaled else step.reward, done, step.success)

    def _value_if_continued(self, step: Step) -> Tensor:
        twin = copy.copy(self)
        twin.state, twin.rng = {name: tensor.clone() for name, tensor in self.state.items()}, None
        twin.see(step.successor, step.reward, np.zeros(len(step.reward), bool))
        return twin.act()["baseline"][0]

    def state_dict(self) -> dict[str, Any]:
        assert self.rng is not None
        own = {"state": self.state, "inputs": self.inputs, "totals": torch.from_numpy(self.tally.totals)}
        return own | {"rng": self.rng.get_state()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        assert self.rng is not None
        self.state, self.inputs, self.tally.totals[:] = saved["state"], saved["inputs"], saved["totals"].numpy()
        self.rng.set_state(saved["rng"])
