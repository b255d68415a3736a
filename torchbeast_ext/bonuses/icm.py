"""ICM: curiosity as a forward model's error (Pathak et al., 2017), in the form that RIDE's baseline has."""

import torch
from torch import Tensor

from torchbeast_ext.bonuses.dynamics import DynamicsBonus
from torchbeast_ext.rollout import Rollout


def icm_bonus(prediction: Tensor, next_embedding: Tensor) -> Tensor:
    """r_t = ‖f(φ(s_t), a_t) − φ(s_{t+1})‖₂. The paper squares it. Both are [T, B, D]."""
    return torch.linalg.vector_norm(prediction - next_embedding, dim=-1)


class Icm(DynamicsBonus):
    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        found = self.dynamics(self.transitions(rollout))
        return icm_bonus(found.prediction, found.next_embedding), found.losses
