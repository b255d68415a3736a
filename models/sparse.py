"""A dense layer on a few active one-hot features."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.compiling import kernel


class SparseLinear(nn.Module):
    """int32 [N, K] lists of active features, each ended by −1 if shorter -> [N, width] sums of their rows.

    It is `nn.EmbeddingBag` with mode "sum", without the sort in its backward pass.
    """

    def __init__(self, num_features: int, width: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(num_features, width))

    def forward(self, active: np.ndarray) -> Tensor:
        return row_sums(self.weight, active)


def row_sums(weight: Tensor, active: np.ndarray) -> Tensor:
    if not weight.is_cpu:
        ended = np.maximum.accumulate(active < 0, axis=1)
        rows, present = (torch.from_numpy(array).to(weight.device) for array in (np.where(ended, 0, active), ~ended))
        return F.embedding_bag(rows, weight, mode="sum", per_sample_weights=present.float())
    if torch.is_grad_enabled():
        return _RowSums.apply(weight, active)
    return torch.from_numpy(_sum_rows(weight.detach().numpy(), active))


class _RowSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, active: np.ndarray) -> Tensor:
        ctx.active, ctx.num_features = active, len(weight)
        return torch.from_numpy(_sum_rows(weight.detach().numpy(), active))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(_spread(grads[0].contiguous().numpy(), ctx.active, ctx.num_features)), None


@kernel(nogil=True)
def _sum_rows(weight: np.ndarray, active: np.ndarray) -> np.ndarray:
    out = np.zeros((len(active), weight.shape[1]), np.float32)
    for n in range(len(active)):
        for k in range(active.shape[1]):
            feature = active[n, k]
            if feature < 0:
                break
            for j in range(weight.shape[1]):
                out[n, j] += weight[np.uint64(feature), j]
    return out


@kernel(nogil=True)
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
