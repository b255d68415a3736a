"""The fade: how much of a task is still unsolved."""

from torchbeast_ext.recent import SCORE, RecentEpisodes, steps_of
from torchbeast_ext.rollout import Rollout


class Fade(RecentEpisodes):
    """1 − the mean score of the recent episodes. It starts at 1, and keeps its value while there is no sample."""

    saved = (*RecentEpisodes.saved, "value")
    value = 1.0

    def forward(self, rollout: Rollout) -> float:
        self.add(steps_of(rollout).numpy())
        if len(sample := self.sample()):
            self.value = 1 - float(sample[:, SCORE].mean())
        return self.value
