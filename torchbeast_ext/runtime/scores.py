"""Episode statistics for the log."""

import math
import re
from statistics import fmean

import numpy as np
import torch

from torchbeast_ext.recent import LENGTH, RETURN, SAMPLE, SCORE, RecentEpisodes, mean_score, steps_of
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime.evaluation import Evaluation
from torchbeast_ext.system import replicas


class Scores(RecentEpisodes):
    saved = (*RecentEpisodes.saved, "ended", "recent_return")
    ended, recent_return = 0, math.nan

    def forward(self, rollout: Rollout) -> dict[str, float]:
        """Take in every learner's `rollout`. Returns the log's columns."""
        ended, sample = self.add(torch.cat(replicas.each(steps_of(rollout)), dim=1).numpy()), self.sample()
        self.ended, self.recent_return = self.ended + len(ended), _mean(sample[:, RETURN])
        return {
            "mean_episode_return": _mean(ended[:, RETURN]),
            "mean_episode_length": _mean(ended[:, LENGTH]),
            "episodes": self.ended,
            "recent_return": self.recent_return,
            "recent_success_rate": mean_score(np.sign(sample[:, SCORE])),
        }

    def final(self, evaluation: Evaluation | None) -> dict[str, float]:
        """The sample trails a policy that is changing fast. Where `evaluation` shows that, its figures stand."""
        sample = self.sample()
        figures = {"return": _mean(sample[:, RETURN]), "success_rate": mean_score(np.sign(sample[:, SCORE]))}
        if evaluation:
            rate = math.nan if evaluation.success_rate is None else evaluation.success_rate
            fresh, share = (
                {"return": evaluation.mean_return, "success_rate": rate},
                (figures["success_rate"] + rate) / 2,
            )
            variances = sample[:, RETURN].var() + evaluation.std_return**2, 2 * share * (1 - share)
            gaps = (abs(fresh[name] - figures[name]) for name in figures)
            if any(gap > 2 * math.sqrt(variance / SAMPLE) for gap, variance in zip(gaps, variances, strict=True)):
                return fresh
        return figures

    def reached(self, target: float | None) -> bool:
        return target is not None and self.recent_return >= target


def info_columns(infos: list[dict[str, float]]) -> dict[str, float]:
    """Each number's mean, over the episodes that have it."""
    names = dict.fromkeys(name for info in infos for name in info)
    return {re.sub(r"\W+", "_", f"info_{name}"): fmean(info[name] for info in infos if name in info) for name in names}


def _mean(values: np.ndarray) -> float:
    return math.fsum(values) / len(values) if len(values) else math.nan
