"""RIDE: rewarding impact-driven exploration (Raileanu and Rocktäschel, 2020)."""

import torch
from torch import Tensor

from torchbeast_ext.bonuses.dynamics import ImpactBonus


def ride_bonus(embedding: Tensor, next_embedding: Tensor, next_visits: Tensor) -> Tensor:
    """Reward a change of embedding, less with each visit:  r_t = ‖φ(s_{t+1}) − φ(s_t)‖₂ / √N_e(s_{t+1}).

    Args:
        embedding: [T, B, D] φ(s_t).
        next_embedding: [T, B, D] φ(s_{t+1}), from the same episode as s_t.
        next_visits: [T, B] N_e(s_{t+1}), this visit included.
    """
    return torch.linalg.vector_norm(next_embedding - embedding, dim=-1) / next_visits.sqrt()


class Ride(ImpactBonus):
    formula = staticmethod(ride_bonus)
