"""The fade: how much of a task is still unsolved."""

import math

from torchbeast_ext.recent import SCORE, RecentEpisodes, mean_score, steps_of
from torchbeast_ext.rollout import Rollout


class Fade(RecentEpisodes):
    """1 − the mean score of the recent episodes. It starts at 1, and keeps its value while there is no score."""

    saved = (*RecentEpisodes.saved, "value")
    value = 1.0

    def forward(self, rollout: Rollout) -> float:
        self.add(steps_of(rollout).numpy())
        if not math.isnan(score := mean_score(self.sample()[:, SCORE])):
            self.value = 1 - score
        return self.value
