"""Most rows of a grid-world batch are repeats, so an encoder need only see the distinct ones."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.compiling import kernel
from torchbeast_ext.hashing import hash_rows

SMALLEST_BATCH = 256  # below this the search costs more than it saves


def on_distinct(encode: Callable[..., Tensor], *parts: Tensor) -> tuple[Tensor, Tensor | None]:
    """`encode` of the distinct rows of `parts`, each [N, ...], and the result's row for each (None: in order)."""
    if len(parts[0]) < SMALLEST_BATCH or not parts[0].is_cpu:
        return encode(*parts), None
    joined = parts[0] if len(parts) == 1 else torch.cat([p.reshape(len(p), -1).view(torch.uint8) for p in parts], dim=1)
    kept, rows = distinct(joined)
    return encode(*(part.index_select(0, kept) for part in parts)), rows


def distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Indices `kept` [M] and `inverse` [N] such that `rows[kept][inverse]` equals `rows` [N, ...].

    `kept` is padded to one of a few lengths, as oneDNN compiles and stores a kernel for each shape it meets.
    """
    kept, inverse = _group(hash_rows(rows.numpy()))
    multiple = max(32, 1 << max(len(kept).bit_length() - 4, 0))
    padded = np.resize(kept, min(-(-len(kept) // multiple) * multiple, len(rows)))
    return torch.from_numpy(padded), torch.from_numpy(inverse)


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
