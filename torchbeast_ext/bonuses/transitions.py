"""A rollout's distinct frames and transitions, so that a bonus's networks see each only once."""

import torch
from torch import Tensor

from torchbeast_ext.models.whole_grid import with_carried
from torchbeast_ext.ops.distinct import distinct
from torchbeast_ext.rollout import Rollout


class Transitions:
    """Transition i goes from `frames[before[i]]`, by `action[i]`, to `frames[after[i]]`. `whole`: they are grids."""

    def __init__(self, rollout: Rollout, whole: bool = False) -> None:
        def both(name: str) -> Tensor:
            return torch.cat([rollout.inputs[name][:-1], rollout.successor[name]]).flatten(0, 1)

        frames = with_carried(both("grid"), both("frame")) if whole else both("frame")
        kept, rows = distinct(frames)
        self.frames = frames.index_select(0, kept)
        steps = torch.stack([*rows.chunk(2), rollout.action.flatten()], dim=1)
        kept, self.of_step = distinct(steps)
        self.before, self.after, self.action = steps[kept].unbind(1)
        self._shape = rollout.action.shape

    def per_step(self, values: Tensor) -> Tensor:
        """A value for each transition, [N, ...] -> [T, B, ...]."""
        return values.index_select(0, self.of_step).unflatten(0, self._shape)
