"""Dense layers, by the fastest route that the CPU has."""

import math
import platform
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

RELU_GAIN = math.sqrt(2)
Layer = TypeVar("Layer", bound=nn.Module)
Made = TypeVar("Made")

# torch sends float32 products to MKL, which runs at half of oneDNN's speed on AMD's AVX-512 cores.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")
HAS_BFLOAT16 = _HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported()
_onednn_linear: Any = torch.ops.mkldnn._linear_pointwise.default if _HAS_ONEDNN else None
_SMALLEST_ONEDNN_PRODUCT = 2_000_000  # multiplications; below this its call costs more than it saves


derived_weights: ContextVar[dict[Any, Any] | None] = ContextVar("derived", default=None)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """`torch.no_grad`, and a promise that no weight changes, so that each may be rearranged once for many calls."""
    token = derived_weights.set({})
    try:
        with torch.no_grad():
            yield
    finally:
        derived_weights.reset(token)


def derived(key: Hashable, make: Callable[[], Made]) -> Made:
    """`make()`, a function of some weights. Under `fixed_weights` it is made once for each key."""
    if (cache := derived_weights.get()) is None:
        return make()
    if key not in cache:
        cache[key] = make()
    return cache[key]


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    large = x.numel() * weight.shape[0] >= _SMALLEST_ONEDNN_PRODUCT
    return large and _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, half: bool = False) -> Tensor:
    """`F.linear` by the fastest route, outside autograd. x: [N, I], weight: [O, I] -> [N, O].

    `half` allows the operands and the result to be rounded to bfloat16, where the CPU is faster at that.
    """
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    dtype = torch.bfloat16 if half and HAS_BFLOAT16 else torch.float32
    if derived_weights.get() is None:
        weight = weight.to(dtype)
    else:
        weight = derived((weight, dtype), lambda: torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), len(x)))
    if dtype == torch.float32:
        return _onednn_linear(x, weight, bias, "none", [], "")
    return _onednn_linear(x.bfloat16(), weight, bias, "none", [], "").float()


def weight_gradient(grad: Tensor, x: Tensor, half: bool = False) -> Tensor:
    """gradᵀ x. [N, O], [N, I] -> [O, I]. oneDNN copies its left operand, so that is the narrower one."""
    if grad.shape[1] <= x.shape[1]:
        return product(grad.t(), x.t(), None, half)
    return product(x.t(), grad.t(), None, half).t()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, half: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.half = half
        return product(x, weight, bias, half)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        (x, weight), grad = ctx.saved_tensors, grads[0].contiguous()
        to_x = product(grad, weight.t(), None, ctx.half) if ctx.needs_input_grad[0] else None
        return to_x, weight_gradient(grad, x, ctx.half), grad.sum(0), None


def linear(x: Tensor, weight: Tensor, bias: Tensor, half: bool = False) -> Tensor:
    """`F.linear` by the fastest route. x: [N, I]."""
    if not torch.is_grad_enabled():
        return product(x, weight, bias, half)
    return _Linear.apply(x, weight, bias, half) if _suits_onednn(x, weight) else F.linear(x, weight, bias)


class Linear(nn.Linear):
    """`nn.Linear` on [N, I], with orthogonal weights and zero biases at the start. With no gain, it has torch's."""

    def __init__(self, inputs: int, outputs: int, gain: float | None = RELU_GAIN) -> None:
        super().__init__(inputs, outputs)
        if gain is not None:
            orthogonal(self, gain)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def orthogonal(layer: Layer, gain: float = RELU_GAIN) -> Layer:
    nn.init.orthogonal_(layer.get_parameter("weight"), gain)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def dense(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Dense layers from one width to the next, each followed by the activation."""
    return nn.Sequential(*(part for sizes in pairwise(widths) for part in (Linear(*sizes), activation())))
