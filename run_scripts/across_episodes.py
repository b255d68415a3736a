"""RIDE with upstream's slip at episode ends, to measure what that changes."""

from dataclasses import replace
from typing import Any

from torchbeast_ext.bonuses.ride import Ride
from torchbeast_ext.rollout import Rollout


class RideAcrossEpisodes(Ride):
    """An episode's last step is paired with the next episode's first observation."""

    def forward(self, rollout: Rollout) -> Any:
        successor = {name: rollout.inputs[name][1:] for name in rollout.successor}
        return super().forward(replace(rollout, successor=successor))
