"""Fast 64-bit hashes of the rows of an array, the same in every process."""

import math

import numpy as np
from numba import njit

from torchbeast_ext.system.compiling import kernel


def hash_rows(array: np.ndarray) -> np.ndarray:
    """[N, ...] of any dtype -> [N] int64. Two different rows share a hash with odds of about 2^-64."""
    rows = np.ascontiguousarray(array).reshape(len(array), math.prod(array.shape[1:]))
    return _hash_bytes(rows.view(np.uint8))


@njit(inline="always")
def _mix(value: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@kernel()
def _hash_bytes(rows: np.ndarray) -> np.ndarray:
    count, length = rows.shape
    words = np.zeros(length // 8 + 1, np.uint64)
    padded = words.view(np.uint8)
    hashes = np.empty(count, np.int64)
    for row in range(count):
        for index in range(length):
            padded[index] = rows[row, index]
        total = np.uint64(0)
        for index in range(len(words)):
            total += _mix(words[index] ^ _mix(np.uint64(index + 1)))
        hashes[row] = total
    return hashes
