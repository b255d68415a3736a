"""Matrix products. torch sends them to MKL, which runs at half of oneDNN's speed on AMD's AVX-512 cores."""

import platform
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.ops.dispatch import Op, undocumented
from torchbeast_ext.ops.weights import derived, weights_are_fixed

SMALLEST_ONEDNN_PRODUCT = 2_000_000  # multiplications; below this its call costs more than it saves
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


@Op
def linear(x: Tensor, weight: Tensor, bias: Tensor, half: bool) -> Tensor:
    """[N, I], [O, I], [O] -> [N, O]. `half` allows rounding to bfloat16, where that is faster."""
    return F.linear(x, weight, bias)


@linear.on_cpu
def _linear(x: Tensor, weight: Tensor, bias: Tensor, half: bool) -> Tensor:
    return _Product.apply(x, weight, bias, half) if _onednn_for(x, weight) else F.linear(x, weight, bias)


def precision(half: bool) -> torch.dtype:
    has_bfloat16 = undocumented("cpu._is_avx512_bf16_supported")
    return torch.bfloat16 if half and has_bfloat16 and has_bfloat16() else torch.float32


def _onednn_for(x: Tensor, weight: Tensor) -> Any:
    """oneDNN's product, if torch has it and it suits these operands."""
    suits = x.numel() * weight.shape[0] >= SMALLEST_ONEDNN_PRODUCT and x.dtype == torch.float32 and _IS_X86
    return suits and undocumented("ops.mkldnn._linear_pointwise.default")


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, half: bool = False) -> Tensor:
    """`linear` on the CPU, outside autograd."""
    if not (multiply := _onednn_for(x, weight)):
        return F.linear(x, weight, bias)
    dtype = precision(half)
    if weights_are_fixed() and (pack := undocumented("ops.mkldnn._reorder_linear_weight")):
        weight = derived((weight, dtype), lambda: pack(weight.to(dtype), len(x)))
    return multiply(x.to(dtype), weight.to(dtype), bias, "none", [], "").float()


def weight_gradient(grad: Tensor, x: Tensor, half: bool = False) -> Tensor:
    """gradᵀ x. [N, O], [N, I] -> [O, I]. oneDNN copies its left operand, so that is the narrower one."""
    if grad.shape[1] <= x.shape[1]:
        return product(grad.t(), x.t(), None, half)
    return product(x.t(), grad.t(), None, half).t()


class _Product(torch.autograd.Function):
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
