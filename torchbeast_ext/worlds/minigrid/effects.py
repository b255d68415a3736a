"""What lies at hand in MiniGrid's view, and what an action did to it."""

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.envs import codes
from torchbeast_ext.system.compiling import kernel

NUM_SITUATIONS = codes.NUM_OBJECTS * codes.NUM_STATES * codes.NUM_OBJECTS * 2
NO_EFFECT = 0


@kernel()
def situations(near: np.ndarray) -> np.ndarray:
    """[N, 2, 3] -> [N]: what is ahead and its state, what is carried, and whether their colours match."""
    numbers = np.empty(len(near), np.int64)
    for n in range(len(near)):
        ahead, carried = near[n, 0, 0] * codes.NUM_STATES + near[n, 0, 2], near[n, 1, 0]
        match = carried != codes.EMPTY and near[n, 0, 1] == near[n, 1, 1]
        numbers[n] = (ahead * codes.NUM_OBJECTS + carried) * 2 + match
    return numbers


def situations_of(frames: Tensor) -> np.ndarray:
    return situations(codes.ahead_and_carried(frames.numpy()).reshape(-1, 2, 3)).reshape(frames.shape[:2])


def effect_keys(views: Tensor, action: Tensor, place: Tensor | None) -> Tensor:
    """A key for what each interaction did, or NO_EFFECT. A change of colour alone is no effect.

    Moving a thing is the same effect anywhere, so that dropping it cannot be farmed. Opening one is tied to its place.

    Args:
        views: [T + 1, B, V, V, 3].
        action: [T, B].
        place: [T, B] below 2^31, where the action was taken. Without it, the colour ahead stands for the place.
    """
    objects, colours, states = codes.ahead_and_carried(views).long().unbind(-1)  # each of the cell ahead, then in hand
    place = colours[:-1, :, 0] if place is None else place
    kinds = objects * codes.NUM_STATES + states
    changed = (kinds[1:] != kinds[:-1]) & (action >= codes.PICKUP)[..., None]
    both = (cells := kinds * 8 + colours)[..., 0] * 512 + cells[..., 1]
    moved = both[:-1] << 18 | both[1:]
    opened = -(place << 12 | kinds[:-1, :, 0] << 6 | kinds[1:, :, 0])
    return torch.where(changed[..., 1], moved, opened * changed[..., 0])
