"""The totals of episodes, and a fair sample of a policy's latest ones.

The latest episodes to end are no such sample: short episodes end first, and environments that start together time out
together. So the sample is the latest episodes to start. One that is still running after k steps is replaced by the
latest earlier episode, not yet taken, that lasted more than k steps. For a fixed policy, this is the same as drawing
independent episodes, whatever their lengths and however many environments there are.
"""

from typing import ClassVar

import numpy as np
import torch

from torchbeast_ext.rollout import Rollout
from torchbeast_ext.saving.stateful import Stateful
from torchbeast_ext.system.compiling import kernel

SAMPLE = 100  # episodes
ORDER, LENGTH, ENDED, RETURN, SCORE = range(5)  # the columns of an episode


class Tally:
    """The return, length and score of the episode that each of B environments is in.

    The score is the best success of its steps, or nan if the task tells of none. With `success_return` it is whether
    the episode ends with that return.
    """

    def __init__(self, num_envs: int, success_return: float | None = None) -> None:
        self.totals, self._threshold = np.empty((num_envs, 3)), np.nan if success_return is None else success_return
        self.restart(np.ones(num_envs, bool))

    def restart(self, copies: np.ndarray) -> None:
        self.totals[copies] = 0, 0, np.nan

    def add(self, reward: np.ndarray, done: np.ndarray, success: np.ndarray) -> np.ndarray:
        """Each [B] -> [B, 3], the totals up to and with this step."""
        return _add(self.totals, reward, done, success, float(self._threshold))


@kernel()
def _add(totals: np.ndarray, reward: np.ndarray, done: np.ndarray, success: np.ndarray, threshold: float) -> np.ndarray:
    now = np.empty_like(totals)
    for b in range(len(totals)):
        total, score = totals[b, 0] + reward[b], np.fmax(totals[b, 2], np.minimum(np.maximum(success[b], 0), 1))
        now[b, 0], now[b, 1] = total, totals[b, 1] + 1
        now[b, 2] = score if np.isnan(threshold) else done[b] and total >= threshold
        for column, start in enumerate((0.0, 0.0, np.nan)):
            totals[b, column] = start if done[b] else now[b, column]
    return now


def mean_score(scores: np.ndarray) -> float:
    """nan if no episode has one. A task may tell only of its wins, so beside those the others count as 0."""
    return np.nan if np.isnan(scores).all() else float(np.nansum(scores)) / len(scores)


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
        new = _latest(steps, self.clock)
        known = np.concatenate([new[new[:, ORDER] >= 0], self.episodes])
        known = known[np.argsort(-known[:, ORDER], kind="stable")]
        self.episodes, self.clock = _within_reach(known, SAMPLE), self.clock + len(steps)
        return new[new[:, ENDED] > 0]

    def sample(self) -> np.ndarray:
        """[SAMPLE, 5] episodes that have ended, or none while too few have."""
        return _sample(self.episodes, SAMPLE)


@kernel()
def _latest(steps: np.ndarray, clock: int) -> np.ndarray:
    """[N, 5] the episodes that end in `steps`, and those that are running after them."""
    found, count = np.empty((steps.size // 5, 5)), 0
    for t, b in np.ndindex(steps.shape[:2]):
        if steps[t, b, 0] and (steps[t, b, ENDED] or t == len(steps) - 1):
            for column in range(5):
                found[count, column] = steps[t, b, column]
            found[count, ORDER] = (clock + t + 1 - steps[t, b, LENGTH]) * steps.shape[1] + b
            count += 1
    return found[:count]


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
    """Leaves out each episode that `size` later ones have lasted as long as, and a running one's older entry."""
    kept, longest, shortest = np.zeros(len(episodes), np.bool_), np.zeros(size), 0
    for index in range(len(episodes)):
        is_newest = index == 0 or episodes[index, ORDER] != episodes[index - 1, ORDER]
        kept[index] = is_newest and episodes[index, LENGTH] > longest[shortest]
        if kept[index] and episodes[index, ENDED]:
            longest[shortest] = episodes[index, LENGTH]
            shortest = int(longest.argmin())
    return episodes[kept]
