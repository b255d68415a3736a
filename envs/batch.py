"""The interface between training and any source of experience."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from torchbeast_ext.errors import UsageError

Observations = dict[str, np.ndarray]
"""[B, ...] arrays: always `frame`, and on request the extras below."""

Extra = Literal["grid", "panorama", "frame_key", "grid_key", "position_key"]
"""All but `frame_key` need MiniGrid.

- grid: the whole map, [W, H, 3], with the agent drawn in.
- panorama: the views to the east, south, west and north, [4, V, V, 3].
- a key: an int64 that stands for its namesake. The position is the agent's cell.
"""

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
    # MiniGrid's alone. An agent that reads only the view can play tasks that differ in these.
    grid_shape: tuple[int, ...] | None = field(default=None, compare=False, repr=False)
    max_steps: int | None = field(default=None, compare=False, repr=False)


def with_rows(seen: Observations, copies: np.ndarray, rows: Observations) -> Observations:
    """A copy of `seen`, with `rows` in the place of those of `copies`."""
    changed = {name: array.copy() for name, array in seen.items()}
    for name, array in rows.items():
        changed[name][copies] = array
    return changed


class Step(NamedTuple):
    """One step of B environments. Those whose episode ended have been reset already."""

    observation: Observations  # what to act on next: after an end, the start of a new episode
    reward: np.ndarray  # [B] float64
    terminated: np.ndarray  # [B] bool
    truncated: np.ndarray  # [B] bool
    successor: Observations  # what the action led to, always in the action's own episode
    # A source that lacks some successors adds `real` [B] to them, false for those. No bonus is paid or trained there.


@dataclass(frozen=True)
class Levels:
    """A fixed set of levels: each episode starts from one of `count` seeds, counted from `first`."""

    first: int
    count: int

    def seed(self, copy_seed: int, episode: int) -> int:
        """The level of the given episode of the copy that was reset with `copy_seed`."""
        return self.first + int(np.random.SeedSequence([copy_seed, episode]).generate_state(1)[0]) % self.count


@dataclass(frozen=True)
class Request:
    """What a batch is to show and do, beyond the task's own rules."""

    extras: Collection[str] = ()
    levels: Levels | None = None
    max_steps: int | None = None  # cuts off the episodes of a Gymnasium task, which may have no limit of its own
    ignore_wins: bool = False  # a win does not end its episode, and only the first is paid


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


class EnvSource(ABC):
    """Makes batches of one task."""

    task: Task
    engine: str
    code = ""  # a digest of the task's code, where that is known
    ignores_mission = False  # whether the task has a mission text, which frames leave out
    episodic_life = False  # whether it is Atari, with an episode for each life
    render_mode: str | None = None
    remote = True  # whether other processes step the batches

    @abstractmethod
    def batch(self, num_envs: int, request: Request, num_workers: int = 0) -> EnvBatch: ...

    def check(self, request: Request) -> None:
        """Refuse what these environments cannot give."""
        if not self.task.is_minigrid and (missing := set(request.extras) - {"frame_key"}):
            raise UsageError(f"the method needs the {' and '.join(sorted(missing))}, which only a MiniGrid task has")
        if not self.task.is_minigrid and request.ignore_wins:
            raise UsageError("only a MiniGrid episode can go on after a win")
