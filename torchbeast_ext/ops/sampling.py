"""Turns uniform draws into choices."""

import numpy as np
from torch import Tensor

from torchbeast_ext.ops.dispatch import Op, tensor_kernel

HALF_STEP = 2.0**-25  # between one float32 draw and the next; adding it keeps a draw off both ends


@Op
def at_quantiles(odds: Tensor, draws: Tensor) -> Tensor:
    """[..., A], [...] in [0, 1) -> [...]: the index at which the running sum of the odds passes that share of all."""
    sums = odds.double().cumsum(-1)
    return (sums[..., :-1] <= sums[..., -1:] * (draws.double().unsqueeze(-1) + HALF_STEP)).sum(-1)


@at_quantiles.on_cpu
@tensor_kernel()
def _at_quantiles(odds: np.ndarray, draws: np.ndarray) -> np.ndarray:
    rows, chosen = odds.reshape(-1, odds.shape[-1]), np.zeros(draws.size, np.int64)
    for n, draw in enumerate(draws.flat):
        total = 0.0
        for index in range(rows.shape[1]):
            total += rows[n, index]
        left = total * (np.float64(draw) + HALF_STEP)
        while chosen[n] < rows.shape[1] - 1 and left >= rows[n, chosen[n]]:
            left -= rows[n, chosen[n]]
            chosen[n] += 1
    return chosen.reshape(draws.shape)
