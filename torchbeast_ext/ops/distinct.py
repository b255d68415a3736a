"""Most rows of a grid-world batch are repeats, so an encoder need only see the distinct ones."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.ops.dispatch import Op
from torchbeast_ext.system import hashing
from torchbeast_ext.system.compiling import kernel

SMALLEST_BATCH = 256  # below this the search costs more than it saves


def on_distinct(encode: Callable[..., Tensor], *parts: Tensor) -> tuple[Tensor, Tensor | None]:
    """`encode` of the distinct rows of `parts`, each [N, ...], and the result's row for each (None: in order)."""
    if len(parts[0]) < SMALLEST_BATCH or not parts[0].is_cpu:  # another device would wait for the count
        return encode(*parts), None
    kept, rows = distinct(parts[0] if len(parts) == 1 else torch.cat(list(map(_bytes, parts)), dim=1))
    return encode(*(part.index_select(0, kept) for part in parts)), rows


def _bytes(rows: Tensor) -> Tensor:
    return rows.reshape(len(rows), -1).contiguous().view(torch.uint8)


@Op
def hash_rows(rows: Tensor) -> Tensor:
    """[N, ...] of any dtype -> [N] int64, equal to `hashing.hash_rows` of the same array."""
    data = _bytes(rows)
    words = F.pad(data, (0, 8 - data.shape[1] % 8)).view(torch.int64)
    return _mix(words ^ _mix(1 + torch.arange(words.shape[1], device=rows.device))).sum(1)


def _mix(value: Tensor) -> Tensor:
    """The finaliser of SplitMix64, in signed integers."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1):
        value = (value ^ ((value >> shift) & (2 ** (64 - shift) - 1))) * factor
    return value


hash_rows.on_cpu(lambda rows: torch.from_numpy(hashing.hash_rows(rows.numpy())))


@Op
def distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Indices `kept` [M] and `inverse` [N] such that `rows[kept][inverse]` equals `rows` [N, ...]."""
    hashes, order = hash_rows(rows).sort(stable=True)
    kept, inverse = order[torch.searchsorted(hashes, hashes)].unique(return_inverse=True)
    return _padded(kept, len(rows)), inverse[order.argsort()]


@distinct.on_cpu
def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    kept, inverse = map(torch.from_numpy, _group(hashing.hash_rows(rows.numpy())))
    return _padded(kept, len(rows)), inverse


def _padded(kept: Tensor, most: int) -> Tensor:
    """To one of a few lengths, as oneDNN compiles and stores a kernel for each shape it meets."""
    multiple = max(32, 1 << max(len(kept).bit_length() - 4, 0))
    length = min(-(-len(kept) // multiple) * multiple, most)
    return kept.repeat(-(-length // len(kept)))[:length]


@kernel(nogil=True)
def _group(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kept, inverse, count = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int64), 0
    slots = np.full(2 * len(hashes) + 1, -1)  # an open-addressed table of places in `kept`
    for row, value in enumerate(hashes):
        slot = value % len(slots)
        while slots[slot] >= 0 and hashes[kept[slots[slot]]] != value:
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot], kept[count] = count, row
            count += 1
        inverse[row] = slots[slot]
    return kept[:count], inverse
