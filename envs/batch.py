"""The interface between training and any source of experience."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchbeast_ext.envs.task import Observations, Task
from torchbeast_ext.errors import UsageError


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
    success: np.ndarray  # [B] float64, what `World.success` says of the step, with nan for None
    infos: Sequence[dict[str, float]] = ()  # the numbers in `info`, for each episode that ended with any
    unscaled: Sequence[float] = ()  # [B] the rewards that returns count, where a wrapper has normalised `reward`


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

    extras: Collection[str] = ()  # fields and keys, beside the frame and the task's `others`
    levels: Levels | None = None
    max_steps: int | None = None  # cuts off the episodes of a Gymnasium task, which may have no limit of its own
    ignore_wins: bool = False  # a win does not end its episode, and only the first is paid
    frozen: bool = False  # wrappers keep their statistics as they are


class EnvBatch(ABC):
    """B copies of a task that step together."""

    num_envs: int
    saves_episodes = False  # whether `state_dict` holds the episodes in progress

    @abstractmethod
    def reset(self, seed: int) -> Observations:
        """Start copy i from `seed + i`."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Take [B] int64 actions."""

    def state_dict(self) -> dict[str, Any] | None:
        """The episodes in progress, or else under `wrappers` what each copy's wrappers have learned. None if lost."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Unless it `saves_episodes`, `reset` must follow, and the state may be of another number of copies."""

    def close(self) -> None:  # noqa: B027
        """Release processes and windows."""


class EnvSource(ABC):
    """Makes batches of one task."""

    task: Task
    engine: str
    code = ""  # a digest of the task's code, where that is known
    episodic_life = False  # whether it is Atari, with an episode for each life
    render_mode: str | None = None
    takes_seeds = True  # so that it can be asked for fresh levels
    remote = True  # whether other processes step the batches

    @abstractmethod
    def batch(self, num_envs: int, request: Request) -> EnvBatch: ...

    def check(self, request: Request) -> None:
        """Refuse what these environments cannot give."""
        if missing := sorted(name for name in request.extras if not self.task.offers(name)):
            lacking = " and ".join(name.removesuffix("_key") for name in missing)
            raise UsageError(f"the method needs the {lacking}, and this task has only {', '.join(self.task.fields)}")
        if not self.task.is_minigrid and request.ignore_wins:
            raise UsageError("only a MiniGrid episode can go on after a win")
