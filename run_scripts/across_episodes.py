"""RIDE with upstream's slip at episode ends, to measure what that changes."""

from dataclasses import replace

from torchbeast_ext.bonuses.ride import Ride


class RideAcrossEpisodes(Ride):
    """An episode's last step is paired with the next episode's first observation."""

    def forward(self, rollout):
        return super().forward(
            replace(rollout, successor={name: rollout.inputs[name][1:] for name in rollout.successor})
        )
