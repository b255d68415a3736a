"""The small networks' two layers, with LayerNorm and ReLU fused for the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.ops.dense import product, weight_gradient
from torchbeast_ext.ops.dispatch import Op
from torchbeast_ext.ops.weights import derived
from torchbeast_ext.system.compiling import kernel

Pass = tuple[np.ndarray, ...]  # a norm's output and input [N, W], and each row's mean and inverse deviation [N, 2]

EPSILON = np.float32(1e-5)  # `F.layer_norm`'s
_ZERO = np.float32(0)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}


@Op
def norm_dense_norm(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """[N, W] -> [N, W]. `weights` has the weight and bias of each of the three layers. A ReLU follows each norm."""
    x = F.layer_norm(x, x.shape[1:], weights[0], weights[1]).relu()
    return F.layer_norm(F.linear(x, weights[2], weights[3]), x.shape[1:], weights[4], weights[5]).relu()


@norm_dense_norm.on_cpu
def _norm_dense_norm(x: Tensor, weights: Sequence[Tensor]) -> Tensor:
    arrays = derived(weights[0], lambda: [weight.detach().numpy() for weight in weights])
    if torch.is_grad_enabled():
        return _Fused.apply(x, arrays, *weights)
    return torch.from_numpy(_passes(x, weights, arrays)[1][0])


def _passes(x: Tensor, weights: Sequence[Tensor], arrays: list[np.ndarray]) -> tuple[Pass, Pass]:
    one = _pass(x, arrays[0], arrays[1])
    return one, _pass(product(torch.from_numpy(one[0]), weights[2], weights[3]), arrays[4], arrays[5])


def _pass(x: Tensor, gain: np.ndarray, bias: np.ndarray) -> Pass:
    values = x.numpy()
    made = np.empty(values.shape, np.float32), values, np.empty((len(values), 2), np.float32)
    _norm_relu(gain, bias, *made)
    return made


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, arrays: list[np.ndarray], *weights: Tensor) -> Tensor:
        ctx.arrays, ctx.passes = arrays, _passes(x, weights, arrays)
        ctx.save_for_backward(weights[2])
        return torch.from_numpy(ctx.passes[1][0])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        one, two = ctx.passes
        grad = grads[0].contiguous().numpy()
        to_sums, *to_last, to_bias = map(torch.from_numpy, _gradient(grad, ctx.arrays[4], *two))
        to_hidden = product(to_sums, ctx.saved_tensors[0].t()).numpy()
        to_x, *to_norm, _ = map(torch.from_numpy, _gradient(to_hidden, ctx.arrays[0], *one))
        return to_x, None, *to_norm, weight_gradient(to_sums, torch.from_numpy(one[0])), to_bias, *to_last


@kernel(**_OPTIONS)
def _norm_relu(gain: np.ndarray, bias: np.ndarray, out: np.ndarray, x: np.ndarray, moments: np.ndarray) -> None:
    share = np.float32(1 / x.shape[1])
    for n in range(len(x)):
        total, squares = _ZERO, _ZERO
        for j in range(x.shape[1]):
            total += x[n, j]
        mean = total * share
        for j in range(x.shape[1]):
            squares += (x[n, j] - mean) * (x[n, j] - mean)
        scale = np.float32(1) / np.sqrt(squares * share + EPSILON)
        moments[n, 0], moments[n, 1] = mean, scale
        for j in range(x.shape[1]):
            value = (x[n, j] - mean) * scale * gain[j] + bias[j]
            out[n, j] = _ZERO if value < _ZERO else value  # nan passes


@kernel(**_OPTIONS)
def _gradient(
    grad: np.ndarray, gain: np.ndarray, out: np.ndarray, x: np.ndarray, moments: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """To `x`, the gain and the bias, and to a bias that was added to `x`."""
    to_x, share = np.empty_like(x), np.float32(1 / x.shape[1])
    to_gain, to_bias, to_shift = np.zeros_like(gain), np.zeros_like(gain), np.zeros_like(gain)
    for n in range(len(x)):
        mean, scale, total, along = moments[n, 0], moments[n, 1], _ZERO, _ZERO
        for j in range(x.shape[1]):
            passed, standard = grad[n, j] * np.float32(out[n, j] > _ZERO), (x[n, j] - mean) * scale
            to_gain[j] += passed * standard
            to_bias[j] += passed
            to_x[n, j] = scaled = passed * gain[j]
            total += scaled
            along += scaled * standard
        for j in range(x.shape[1]):
            to_x[n, j] = scale * (to_x[n, j] - share * (total + along * (x[n, j] - mean) * scale))
            to_shift[j] += to_x[n, j]
    return to_x, to_gain, to_bias, to_shift
