"""A fair sample of a policy's latest episodes.

The latest episodes to end are no such sample: short episodes end first, and environments that start together time out
together. So the sample is the latest episodes to start. One that is still running after k steps is replaced by the
latest earlier episode, not yet taken, that lasted more than k steps. For a fixed policy, this is the same as drawing
independent episodes, whatever their lengths and however many environments there are.
"""

from typing import ClassVar

import numpy as np
import torch

from torchbeast_ext.compiling import kernel
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.stateful import Stateful

SAMPLE = 100  # episodes
ORDER, LENGTH, ENDED, RETURN, SCORE = range(5)  # the columns of an episode


def steps_of(rollout: Rollout) -> torch.Tensor:
    """[T, B, 5] for `RecentEpisodes.add`: whether each step counts, and its episode's columns so far."""
    counts = ~rollout.inputs["practice"][:-1] if "practice" in rollout.inputs else torch.ones_like(rollout.done)
    return torch.stack([counts, rollout.episode_step, rollout.done, rollout.episode_return, rollout.score], dim=-1)


class RecentEpisodes(Stateful):
    saved: ClassVar[tuple[str, ...]] = ("episodes", "clock")

    def __init__(self) -> None:
        super().__init__()
        self.episodes = np.empty((0, 5))  # those that a sample may still take, the latest to start first
        self.clock = 0  # steps of each environment so far

    def add(self, steps: np.ndarray) -> np.ndarray:
        """Take in the next rollout's `steps_of`. Returns the episodes that ended in it."""
        wanted = steps[..., ENDED] > 0
        wanted[-1] = True
        times, copies = (wanted & (steps[..., 0] > 0)).nonzero()
        new = steps[times, copies]
        new[:, ORDER] = (self.clock + times + 1 - new[:, LENGTH]) * steps.shape[1] + copies
        known = np.concatenate([new[new[:, ORDER] >= 0], self.episodes])
        _, newest = np.unique(-known[:, ORDER], return_index=True)  # a running episode has an older entry
        self.episodes, self.clock = _within_reach(known[newest], SAMPLE), self.clock + len(steps)
        return new[new[:, ENDED] > 0]

    def sample(self) -> np.ndarray:
        """[SAMPLE, 5] episodes that have ended, or none while too few have."""
        return _sample(self.episodes, SAMPLE)


@kernel()
def _sample(episodes: np.ndarray, size: int) -> np.ndarray:
    taken, count = np.empty((size, 5)), 0
    lasted, shortest = np.zeros(size), 0  # for each place in the sample, the steps that its episode must outlast
    for index in range(len(episodes)):
        if episodes[index, LENGTH] > lasted[shortest]:
            lasted[shortest] = np.inf if episodes[index, ENDED] else episodes[index, LENGTH]
            shortest = int(lasted.argmin())
            if episodes[index, ENDED]:
                taken[count] = episodes[index]
                count += 1
    return taken[: size * (count == size)]


@kernel()
def _within_reach(episodes: np.ndarray, size: int) -> np.ndarray:
    """Leaves out each episode that `size` later ones have lasted as long as: no sample would come to it."""
    kept, longest, shortest = np.zeros(len(episodes), np.bool_), np.zeros(size), 0
    for index in range(len(episodes)):
        kept[index] = episodes[index, LENGTH] > longest[shortest]
        if kept[index] and episodes[index, ENDED]:
            longest[shortest] = episodes[index, LENGTH]
            shortest = int(longest.argmin())
    return episodes[kept]
