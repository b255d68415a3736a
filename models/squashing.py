"""tanh and the sigmoid in a form that Numba can vectorise. torch's own tanh is several times slower on AMD's cores."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from torchbeast_ext.compiling import kernel

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


@njit(inline="always")
def tanh(x: np.float32) -> np.float32:
    """Within 3e-7 of tanh and, unlike `math.tanh`, vectorised: a Padé fraction at x/4, doubled twice."""
    x = np.float32(-9) if x < np.float32(-9) else np.float32(9) if x > np.float32(9) else x
    x *= np.float32(0.25)
    square = x * x
    above = x * (np.float32(10395) + square * (np.float32(1260) + square * np.float32(21)))
    below = np.float32(10395) + square * (np.float32(4725) + square * (np.float32(210) + square))
    above, below = np.float32(2) * above * below, above * above + below * below
    return np.float32(2) * above * below / (above * above + below * below)


@njit(inline="always")
def sigmoid(x: np.float32) -> np.float32:
    return np.float32(0.5) + np.float32(0.5) * tanh(np.float32(0.5) * x)


@kernel(**OPTIONS)
def _each_tanh(values: np.ndarray) -> np.ndarray:
    out = np.empty_like(values)
    for index in range(len(values)):
        out[index] = tanh(values[index])
    return out


def _squashed(x: Tensor) -> Tensor:
    return torch.from_numpy(_each_tanh(x.numpy().ravel()).reshape(x.shape))


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(out := _squashed(x))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(grads[0], ctx.saved_tensors[0])


class Tanh(nn.Tanh):
    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return input.tanh()
        return _Tanh.apply(input) if input.requires_grad else _squashed(input)
