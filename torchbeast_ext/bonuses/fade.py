"""The fade: how much of a task is still unsolved."""

from collections import deque
from statistics import fmean

from torchbeast_ext.rollout import Rollout
from torchbeast_ext.stateful import Stateful

EPISODES = 200


class Fade(Stateful):
    """1 − the mean of the last 200 returns, each clipped to [0, 1]. It starts at 1.

    Where rewards are dense and positive it is 0 from the first episode on, so whatever it scales is switched off.
    """

    saved = ("returns",)

    def __init__(self) -> None:
        super().__init__()
        self.returns: deque[float] = deque(maxlen=EPISODES)

    def forward(self, rollout: Rollout) -> float:
        self.returns.extend(rollout.episode_return[rollout.scored].clamp(0, 1).tolist())
        return 1 - fmean(self.returns or [0])
