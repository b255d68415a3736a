"""Episode statistics for the log."""

import math
from collections import deque
from statistics import fmean

import torch

from torchbeast_ext import replicas
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.stateful import Stateful

WINDOW = 100  # episodes


class Scores(Stateful):
    saved = ("recent", "episodes")

    def __init__(self) -> None:
        super().__init__()
        self.recent: deque[float] = deque(maxlen=WINDOW)
        self.episodes = 0

    def add(self, rollout: Rollout) -> dict[str, float]:
        """Take in the episodes that ended in every learner's `rollout`, in order. Returns the log's columns."""
        own = torch.stack([rollout.episode_return, rollout.episode_step, rollout.scored], dim=-1)
        steps = torch.cat(replicas.each(own), dim=1).numpy()
        returns, lengths, _ = steps[steps[..., 2] > 0].T.tolist()
        self.recent.extend(returns)
        self.episodes += len(returns)
        return {
            "mean_episode_return": _mean(returns),
            "mean_episode_length": _mean(lengths),
            "episodes": self.episodes,
            "recent_return": self.recent_return,
            "recent_success_rate": _mean([value > 0 for value in self.recent]),
        }

    @property
    def recent_return(self) -> float:
        return _mean(list(self.recent))

    def reached(self, target: float | None) -> bool:
        return target is not None and len(self.recent) == WINDOW and self.recent_return >= target


def _mean(values: list[float]) -> float:
    return fmean(values) if values else math.nan
