"""The interface between training and any source of experience."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Observations = dict[str, np.ndarray]
"""[B, ...] arrays: always `frame`, and on request the extras below."""

Extra = Literal["grid", "grid_key", "frame_key"]
"""`grid` is MiniGrid's whole map, [W, H, 3], with the agent drawn in. A key is an int64 hash of its namesake."""

FrameKind = Literal["view", "cells", "image", "planes", "vector"]
"""What a frame holds:

- view: MiniGrid's egocentric view, uint8 [x, y, (object, colour, state)].
- cells: the same codes in another arrangement, such as the whole grid.
- image: uint8 pixels, [C, H, W].
- planes: any other grid, float32 [H, W, C].
- vector: float32 [D].
"""


@dataclass(frozen=True)
class Task:
    """What an agent needs to know of its environment."""

    observation_shape: tuple[int, ...]
    num_actions: int
    kind: FrameKind
    is_minigrid: bool = False


class Step(NamedTuple):
    """One step of B environments. Those whose episode ended have been reset already."""

    observation: Observations  # what to act on next: after an end, the start of a new episode
    reward: np.ndarray  # [B] float64
    terminated: np.ndarray  # [B] bool
    truncated: np.ndarray  # [B] bool
    successor: Observations  # what the action led to, always in the action's own episode


@dataclass(frozen=True)
class Levels:
    """A fixed set of levels: each episode starts from one of `count` seeds, counted from `first`."""

    first: int
    count: int

    def seed(self, copy_seed: int, episode: int) -> int:
        """The level of the given episode of the copy that was reset with `copy_seed`."""
        return self.first + int(np.random.SeedSequence([copy_seed, episode]).generate_state(1)[0]) % self.count


class EnvBatch(ABC):
    """B copies of a task that step together."""

    num_envs: int

    @abstractmethod
    def reset(self, seed: int) -> Observations:
        """Start copy i from `seed + i`."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Take [B] int64 actions."""

    def state_dict(self) -> dict[str, Any] | None:
        """The episodes in progress, as plain values, or None where they cannot be saved."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release processes and windows."""
