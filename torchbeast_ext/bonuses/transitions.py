"""A rollout's distinct frames and transitions, so that a bonus's networks see each only once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchbeast_ext.models.whole_grid import with_carried
from torchbeast_ext.ops.distinct import distinct, hash_rows
from torchbeast_ext.rollout import Rollout


class Transitions:
    """Transition i goes from state `before[i]`, by `action[i]`, to state `after[i]`.

    `frames` has each state's frame, or if `whole` its grid. With `others`, `states` is a dict that adds those fields.
    """

    def __init__(self, rollout: Rollout, whole: bool = False, others: Sequence[str] = ()) -> None:
        def both(name: str) -> Tensor:
            return torch.cat([rollout.inputs[name][:-1], rollout.successor[name]]).flatten(0, 1)

        seen = {"frame": with_carried(both("grid"), both("frame")) if whole else both("frame")}
        seen |= {name: both(name) for name in others}
        kept, rows = distinct(torch.stack(list(map(hash_rows, seen.values())), dim=1) if others else seen["frame"])
        seen = {name: tensor.index_select(0, kept) for name, tensor in seen.items()}
        self.frames, self.states = seen["frame"], seen if others else seen["frame"]
        steps = torch.stack([*rows.chunk(2), rollout.action.flatten()], dim=1)
        kept, self.of_step = distinct(steps)
        self.before, self.after, self.action = steps[kept].unbind(1)
        self._shape = rollout.action.shape

    def per_step(self, values: Tensor) -> Tensor:
        """A value for each transition, [N, ...] -> [T, B, ...]."""
        return values.index_select(0, self.of_step).unflatten(0, self._shape)
