"""Grids whose cells hold a symbol in each of C channels.

A `table`, int32 [V₁, ..., V_C, K], lists the one-hot features of each possible cell, with −1 for none.
The lists that are made from it are those of `sparse.py`.
"""

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.ops.dispatch import Op, tensor_kernel

Array = np.ndarray


def _listed(features: Tensor, length: int) -> Tensor:
    """[N, M] with −1 anywhere -> int32 [N, length] with −1 only at the end."""
    in_front = features.gather(1, (features < 0).int().argsort(dim=1, stable=True))
    return F.pad(in_front, (0, length - features.shape[1]), value=-1).int()


@Op
def cell_numbers(grids: Tensor, vocabularies: tuple[int, ...]) -> Tensor:
    """[..., C] -> int32 [cells, 1]: each cell's place among all possible cells, the last channel counting fastest."""
    cells = grids.reshape(-1, len(vocabularies)).int()
    numbers = torch.zeros_like(cells[:, :1])
    for symbols, size in zip(cells.split(1, dim=1), vocabularies, strict=True):
        numbers = numbers * size + symbols
    return numbers


@cell_numbers.on_cpu
@tensor_kernel(nogil=True)
def _cell_numbers(grids: Array, vocabularies: tuple[int, ...]) -> Array:
    return _numbers(grids, vocabularies).reshape(-1, 1)


@njit
def _numbers(grids: Array, vocabularies: tuple[int, ...]) -> Array:
    symbols, numbers = grids.ravel(), np.zeros(grids.size // len(vocabularies), np.int32)
    for cell in range(len(numbers)):
        number = 0
        for channel in range(len(vocabularies)):
            number = number * vocabularies[channel] + symbols[cell * len(vocabularies) + channel]
        numbers[cell] = number
    return numbers


@Op
def cell_features(grids: Tensor, extra: Tensor, table: Tensor, stride: int) -> Tensor:
    """Lists for each grid its entry in `extra` [...] and the features of its M cells. `grids` is [..., X, Y, C].

    Those of cell m are numbered from m·stride, and those of `extra` from M·stride.
    """
    found = table[grids.long().reshape(extra.numel(), -1, table.dim() - 1).unbind(2)]
    starts = stride * torch.arange(found.shape[1], device=grids.device)[:, None]
    features = (starts + found).masked_fill(found < 0, -1).flatten(1)
    return _listed(torch.cat([stride * len(starts) + extra.reshape(-1, 1), features], dim=1), 1 + features.shape[1])


@cell_features.on_cpu
@tensor_kernel(nogil=True)
def _cell_features(grids: Array, extra: Array, table: Array, stride: int) -> Array:
    rows, cells = table.reshape(-1, table.shape[-1]), _numbers(grids, table.shape[:-1]).reshape(extra.size, -1)
    active = np.full((len(cells), 1 + cells.shape[1] * rows.shape[1]), -1, np.int32)
    for n, first in enumerate(extra.ravel()):
        active[n, 0], count = cells.shape[1] * stride + first, 1
        for cell in range(cells.shape[1]):
            for k in range(rows.shape[1]):
                feature = rows[np.uint64(cells[n, cell]), k]
                if feature < 0:
                    break
                active[n, np.uint64(count)] = cell * stride + feature
                count += 1
    return active


@Op
def centred_features(
    grids: Tensor, own: Tensor, goals: Tensor, extra: Tensor, tables: Tensor, stride: int, agent: int, reach: int
) -> Tensor:
    """Lists the features of each cell at its place in a window that turns with the agent. Far cells lie on the rim.

    They are numbered by place and feature, then by the goal's first symbol, the goal's place, and `extra`.

    Args:
        grids: [..., X, Y, C]. One cell has `agent` in its first channel, and quarter turns from +x to +y in its last.
        own: [..., C] what is read in place of that cell.
        goals: [...] a cell, x·Y + y, or −1 for none.
        extra: [...] one more feature.
        tables: [3, V₁, ..., V_C, K] for the agent's cell, for those within `reach` of it, and for the rest.
        stride: the number of features of one place.

    Returns:
        [N, 3·places] for the N grids. Features that do not fit are left out.
    """
    goal, height, side = goals.reshape(-1, 1), grids.shape[-2], 2 * reach + 1
    cells = grids.reshape(len(goal), -1, grids.shape[-1]).long()
    index, me = torch.arange(cells.shape[1], device=cells.device), (cells[..., 0] == agent).int().argmax(1, True)
    x, y, turns = index // height - me // height, index % height - me % height, cells[..., -1].gather(1, me)
    dx, dy = (1 - turns) * (1 - turns % 2), (2 - turns) * (turns % 2)
    places = ((dx * y - dy * x).clamp(-reach, reach) + reach) * side + (dx * x + dy * y).clamp(-reach, reach) + reach
    ring = (index != me).long() + (torch.maximum(x.abs(), y.abs()) > reach)
    found = tables[ring, *torch.where((index == me).unsqueeze(2), own.reshape(len(goal), 1, -1), cells).unbind(2)]
    features = (places.unsqueeze(2) * stride + found).masked_fill(found < 0, -1).flatten(1)
    of_goal = torch.cat([part.gather(1, goal.clamp(min=0)) for part in (tables.shape[1] + places, cells[..., 0])], 1)
    first = side**2 * (stride + 1) + tables.shape[1] + extra.reshape(-1, 1)
    return _listed(torch.cat([first, (side**2 * stride + of_goal).masked_fill(goal < 0, -1), features], 1), 3 * side**2)


@centred_features.on_cpu
@tensor_kernel(nogil=True)
def _centred_features(
    grids: Array, own: Array, goals: Array, extra: Array, tables: Array, stride: int, agent: int, reach: int
) -> Array:
    (width, height, channels), places, vocabularies = grids.shape[-3:], (2 * reach + 1) ** 2, tables.shape[1:-1]
    rows, active = tables.reshape(3, -1, tables.shape[-1]), np.full((goals.size, 3 * places), -1, np.int32)
    cells, extras = grids.reshape(goals.size, -1, channels), extra.ravel()
    numbers, owns = _numbers(grids, vocabularies).reshape(goals.size, width, height), _numbers(own, vocabularies)
    for n, goal in enumerate(goals.ravel()):
        active[n, 0], count, me = places * (stride + 1) + vocabularies[0] + extras[n], 1, 0
        while me < width * height - 1 and cells[n, me, 0] != agent:
            me += 1
        my_x, my_y, turns = me // height, me % height, cells[n, me, -1]
        dx, dy, numbers[n, my_x, my_y] = (1, 0, -1, 0)[turns], (0, 1, 0, -1)[turns], owns[n]
        if goal >= 0:
            place = _place(goal // height - my_x, goal % height - my_y, dx, dy, reach)
            active[n, 1] = places * stride + vocabularies[0] + place
            active[n, 2], count = places * stride + cells[n, goal, 0], 3
        for x in range(width):
            for y in range(height):
                distance = max(abs(x - my_x), abs(y - my_y))
                for k in range(rows.shape[2]):
                    feature = rows[(distance > 0) + (distance > reach), np.uint64(numbers[n, x, y]), k]
                    if feature < 0 or count == active.shape[1]:
                        break
                    active[n, np.uint64(count)] = _place(x - my_x, y - my_y, dx, dy, reach) * stride + feature
                    count += 1
    return active


@njit(inline="always")
def _place(x: int, y: int, dx: int, dy: int, reach: int) -> int:
    """In the window, of a cell at (x, y) from an agent that faces (dx, dy)."""
    right, ahead = min(max(dx * y - dy * x, -reach), reach), min(max(dx * x + dy * y, -reach), reach)
    return (right + reach) * (2 * reach + 1) + ahead + reach


@Op
def best_symbols(scores: Tensor, vocabularies: tuple[int, ...]) -> Tensor:
    """Scores [N, V₁ + ... + V_C, M] of each channel's symbols in each of M cells -> int32 [N, M, C]."""
    return torch.stack([part.max(1).indices for part in scores.split(list(vocabularies), dim=1)], dim=2).int()


@best_symbols.on_cpu
@tensor_kernel(nogil=True)
def _best_symbols(scores: Array, vocabularies: tuple[int, ...]) -> Array:
    count, _, cells = scores.shape
    best, top = np.zeros((count, len(vocabularies), cells), np.int32), np.empty(cells, np.float32)
    for n in range(count):
        row = 0
        for channel, size in enumerate(vocabularies):
            top[:] = -np.inf
            for symbol in range(size):
                for cell in range(cells):
                    better = scores[n, row, cell] > top[cell]
                    top[cell] = scores[n, row, cell] if better else top[cell]
                    best[n, channel, cell] = symbol if better else best[n, channel, cell]
                row += 1
    return best.transpose(0, 2, 1).copy()
