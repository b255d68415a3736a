"""Episode statistics for the log."""

import math

import numpy as np
import torch

from torchbeast_ext import replicas
from torchbeast_ext.recent import LENGTH, RETURN, SAMPLE, SCORE, RecentEpisodes, steps_of
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime.evaluation import Evaluation


class Scores(RecentEpisodes):
    saved = (*RecentEpisodes.saved, "count", "recent_return")
    count, recent_return = 0, math.nan

    def forward(self, rollout: Rollout) -> dict[str, float]:
        """Take in every learner's `rollout`. Returns the log's columns."""
        ended, sample = self.add(torch.cat(replicas.each(steps_of(rollout)), dim=1).numpy()), self.sample()
        self.count, self.recent_return = self.count + len(ended), _mean(sample[:, RETURN])
        return {
            "mean_episode_return": _mean(ended[:, RETURN]),
            "mean_episode_length": _mean(ended[:, LENGTH]),
            "episodes": self.count,
            "recent_return": self.recent_return,
            "recent_success_rate": _mean(np.sign(sample[:, SCORE])),
        }

    def final(self, evaluation: Evaluation | None) -> dict[str, float]:
        """The sample trails a policy that is changing fast. Where `evaluation` shows that, its figures stand."""
        sample = self.sample()
        figures = {"return": _mean(sample[:, RETURN]), "success_rate": _mean(np.sign(sample[:, SCORE]))}
        if evaluation:
            share = (figures["success_rate"] + evaluation.success_rate) / 2
            variances = sample[:, RETURN].var() + evaluation.std_return**2, 2 * share * (1 - share)
            fresh = {"return": evaluation.mean_return, "success_rate": evaluation.success_rate}
            errors = (abs(fresh[name] - figures[name]) for name in figures)
            if any(error > 2 * math.sqrt(variance / SAMPLE) for error, variance in zip(errors, variances, strict=True)):
                return fresh
        return figures

    def reached(self, target: float | None) -> bool:
        return target is not None and self.recent_return >= target


def _mean(values: np.ndarray) -> float:
    return math.fsum(values) / len(values) if len(values) else math.nan
