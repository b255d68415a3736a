"""NumPy's PCG64 generator inside compiled code, drawing exactly what `numpy.random.Generator` would."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

RNG_FIELDS = ["high", "low", "step_high", "step_low", "has_spare", "spare"]
Rng = Any  # a record with those fields, each a uint64

_MULTIPLIER_HIGH, _MULTIPLIER_LOW = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)
_LOW_32 = np.uint64(0xFFFFFFFF)


def seeded(seed: int) -> tuple[int, ...]:
    """The RNG_FIELDS of the generator that Gymnasium makes from `seed`."""
    state = np.random.PCG64(seed).state["state"]
    return (*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64), 0, 0)


@intrinsic
def _product_high(_context: Any, _a: Any, _b: Any) -> Any:
    """The upper half of the 128-bit product of two uint64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


@njit
def _next_32(rng: Rng) -> np.uint64:
    """32 random bits. Each 64-bit output serves two calls, low half first."""
    if rng.has_spare:
        rng.has_spare = 0
        return rng.spare
    high = _product_high(rng.low, _MULTIPLIER_LOW) + rng.low * _MULTIPLIER_HIGH + rng.high * _MULTIPLIER_LOW
    rng.low = rng.low * _MULTIPLIER_LOW + rng.step_low
    rng.high = high + rng.step_high + np.uint64(rng.low < rng.step_low)
    mixed, turn = rng.high ^ rng.low, rng.high >> np.uint64(58)
    bits = (mixed >> turn) | (mixed << ((np.uint64(64) - turn) & np.uint64(63)))
    rng.has_spare, rng.spare = 1, bits >> np.uint64(32)
    return bits & _LOW_32


@njit
def integer(rng: Rng, low: int, high: int) -> int:
    """`Generator.integers(low, high)`, by Lemire's method. A single choice draws nothing."""
    if high - low == 1:
        return low
    span = np.uint64(high - low)
    scaled = _next_32(rng) * span
    while (scaled & _LOW_32) < span and (scaled & _LOW_32) < np.uint64(2**32) % span:
        scaled = _next_32(rng) * span
    return low + int(np.int64(scaled >> np.uint64(32)))


@njit
def shuffle(rng: Rng, items: np.ndarray) -> None:
    """`Generator.shuffle(items)`, which draws by masking and rejection."""
    for last in range(len(items) - 1, 0, -1):
        mask = 1
        while mask < last:
            mask = 2 * mask + 1
        other = last + 1
        while other > last:
            other = int(np.int64(_next_32(rng))) & mask
        items[last], items[other] = items[other], items[last]
