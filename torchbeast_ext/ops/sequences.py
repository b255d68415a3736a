"""Recursions over the steps of a rollout."""

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.ops.dispatch import Op, tensor_kernel


@Op
def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """x_t = terms_t + discounts_t · x_{t+1}, with x_T = 0. All [T, B], without gradients."""
    sums = terms.detach().clone()
    for t in reversed(range(len(sums) - 1)):
        sums[t] += discounts[t].detach() * sums[t + 1]
    return sums


@discounted_sums.on_cpu
@tensor_kernel()
def _discounted_sums(terms: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    sums = terms.copy()
    for t in range(len(sums) - 2, -1, -1):
        for b in range(sums.shape[1]):
            sums[t, b] += discounts[t, b] * sums[t + 1, b]
    return sums


@Op
def elliptical_bonus(embedding: Tensor, starts: Tensor, inverses: Tensor, ridge: float) -> Tensor:
    """r_t = φ_tᵀ C⁻¹ φ_t, with C = λI + Σ φφᵀ over the episode's earlier steps, and 0 at its first.

    Args:
        embedding: [T, B, D] φ_t.
        starts: [T, B] bool, whether the step is its episode's first.
        inverses: [B, D, D] C⁻¹, contiguous, which is kept up to date by the Sherman-Morrison formula.
        ridge: λ.
    """
    fresh, values = torch.eye(embedding.shape[2], device=embedding.device) / ridge, []
    for phi, start in zip(embedding.detach().unsqueeze(3), starts[..., None, None], strict=True):
        inverse = torch.where(start, fresh, inverses)
        u = inverse @ phi
        values.append((phi.mT @ u).clamp(min=0))
        inverses.copy_(inverse - u @ u.mT / (1 + values[-1]))
    return torch.stack(values).view(starts.shape).masked_fill(starts, 0)


@elliptical_bonus.on_cpu
@tensor_kernel(nogil=True, fastmath=True)
def _elliptical_bonus(embedding: np.ndarray, starts: np.ndarray, inverses: np.ndarray, ridge: float) -> np.ndarray:
    bonus, size = np.zeros(starts.shape, np.float32), embedding.shape[2]
    u = np.empty(size, np.float32)
    for b in range(starts.shape[1]):
        inverse = inverses[b]
        for t in range(len(starts)):
            phi = embedding[t, b]
            if starts[t, b]:
                inverse[:] = np.eye(size) / ridge
            for i in range(size):
                total = np.float32(0)
                for j in range(size):
                    total += inverse[i, j] * phi[j]
                u[i] = total
            value = max((u * phi).sum(), np.float32(0))
            for i in range(size):
                scaled = u[i] / (np.float32(1) + value)
                for j in range(size):
                    inverse[i, j] -= scaled * u[j]
            bonus[t, b] = 0 if starts[t, b] else value
    return bonus
