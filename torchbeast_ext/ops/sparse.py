"""Lists of active one-hot features: integers [N, K], each row ended by −1 if it is shorter."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.ops.dispatch import Op, tensor_kernel


def _ended(active: Tensor) -> Tensor:
    return (active < 0).cumsum(1) > 0


@Op
def row_sums(weight: Tensor, active: Tensor) -> Tensor:
    """[F, W], int32 [N, K] -> [N, W]: a dense layer on those features."""
    ended = _ended(active)
    return F.embedding_bag(active.masked_fill(ended, 0), weight, mode="sum", per_sample_weights=(~ended).float())


@row_sums.on_cpu
def _row_sums(weight: Tensor, active: Tensor) -> Tensor:
    return _RowSums.apply(weight, active) if torch.is_grad_enabled() else _sum_rows(weight, active)


class _RowSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, active: Tensor) -> Tensor:
        ctx.active, ctx.num_features = active, len(weight)
        return _sum_rows(weight, active)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return _spread(grads[0], ctx.active, ctx.num_features), None


@tensor_kernel(nogil=True)
def _sum_rows(weight: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Adds four rows at a time while it can, which halves the time."""
    out, length = np.zeros((len(active), weight.shape[1]), np.float32), active.shape[1]
    unsigned = active.view(np.uint32)  # spares the check for a negative index
    for n in range(len(active)):
        k = 0
        while k + 3 < length and (active[n, k] | active[n, k + 1] | active[n, k + 2] | active[n, k + 3]) >= 0:
            a, b, c, d = unsigned[n, k], unsigned[n, k + 1], unsigned[n, k + 2], unsigned[n, k + 3]
            for j in range(weight.shape[1]):
                out[n, j] = out[n, j] + weight[a, j] + weight[b, j] + weight[c, j] + weight[d, j]
            k += 4
        while k < length and active[n, k] >= 0:
            feature, k = unsigned[n, k], k + 1
            for j in range(weight.shape[1]):
                out[n, j] += weight[feature, j]
    return out


@tensor_kernel(nogil=True)
def _spread(grad: np.ndarray, active: np.ndarray, num_features: int) -> np.ndarray:
    out = np.zeros((num_features, grad.shape[1]), np.float32)
    for n in range(len(active)):
        for k in range(active.shape[1]):
            feature = active[n, k]
            if feature < 0:
                break
            for j in range(grad.shape[1]):
                out[np.uint64(feature), j] += grad[n, j]
    return out


@Op
def with_images(active: Tensor, images: Tensor) -> Tensor:
    """[N, K] -> int32 [2N, K]: each list, and then the same with each feature f replaced by `images[f]`."""
    ended = _ended(active)
    own = active.int().masked_fill(ended, -1)
    return torch.stack([own, images[own].int().masked_fill(ended, -1)], dim=1).flatten(0, 1)


@with_images.on_cpu
@tensor_kernel(nogil=True)
def _with_images(active: np.ndarray, images: np.ndarray) -> np.ndarray:
    both = np.full((2 * len(active), active.shape[1]), -1, np.int32)
    for n in range(len(active)):
        for k in range(active.shape[1]):
            if active[n, k] < 0:
                break
            both[2 * n, k], both[2 * n + 1, k] = active[n, k], images[active[n, k]]
    return both
