"""Drives an actor one step at a time, for training, evaluation and users' own loops alike."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.agents.base import Actor, Tensors
from torchbeast_ext.envs.batch import Observations


class Player:
    """Holds an actor's state for B environments. Call `see`, then `act`, in turn, under `torch.no_grad`."""

    def __init__(self, actor: Actor, num_envs: int, generator: torch.Generator | None) -> None:
        self.actor, self.generator = actor, generator
        self.state = actor.initial_state(num_envs)
        self.inputs: Tensors = {}
        self.last_action = torch.zeros(1, num_envs, dtype=torch.int64)

    def start(self, observation: Observations) -> Tensors:
        """See the first observation of an episode in every environment."""
        count = len(observation["frame"])
        return self.see(observation, np.zeros(count), np.ones(count, bool))

    def see(self, observation: Observations, reward: np.ndarray, done: np.ndarray) -> Tensors:
        """Take in [B, ...] arrays. `done` marks the observations that start an episode. Returns the actor's inputs."""
        arrays = observation | {"reward": reward.astype(np.float32), "done": done}
        self.inputs = {name: torch.from_numpy(array[None]) for name, array in arrays.items()}
        self.inputs["last_action"] = self.last_action
        self.inputs |= self.actor.observe(self.inputs, self.state, self.generator)
        return self.inputs

    def act(self) -> Tensors:
        outputs = self.actor.act(self.inputs, self.state, self.generator)
        self.last_action = outputs["action"]
        return outputs

    def value_if_continued(self, observation: Observations, reward: np.ndarray) -> Tensor:
        """[B] values of `observation`, were the episodes to go on. This player's state does not change."""
        twin = copy.copy(self)
        twin.state, twin.generator = {name: tensor.clone() for name, tensor in self.state.items()}, None
        twin.see(observation, reward, np.zeros(len(reward), bool))
        return twin.act()["baseline"][0]

    def state_dict(self) -> dict[str, Any]:
        assert self.generator is not None
        return {"state": self.state, "inputs": self.inputs, "generator": self.generator.get_state()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        assert self.generator is not None
        self.state, self.inputs = saved["state"], saved["inputs"]
        self.generator.set_state(saved["generator"])
