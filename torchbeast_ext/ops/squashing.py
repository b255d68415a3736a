"""tanh and the sigmoid in a form that Numba can vectorise. torch's own tanh is several times slower on AMD's cores."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from torchbeast_ext.ops.dispatch import Op, tensor_kernel, undocumented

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


@Op
def squash(x: Tensor) -> Tensor:
    return x.tanh()


@squash.on_cpu
def _squash(x: Tensor) -> Tensor:
    if not x.requires_grad:
        return _each_tanh(x)
    return _Tanh.apply(x) if undocumented("ops.aten.tanh_backward") else x.tanh()


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(out := _each_tanh(x))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return undocumented("ops.aten.tanh_backward")(grads[0], ctx.saved_tensors[0])


@tensor_kernel(**OPTIONS)
def _each_tanh(x: np.ndarray) -> np.ndarray:
    values, out = x.ravel(), np.empty(x.size, x.dtype)
    for index in range(x.size):
        out[index] = tanh(values[index])
    return out.reshape(x.shape)
