"""RND: random network distillation (Burda et al., 2018), in the form that RIDE's baseline has."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from torchbeast_ext.bonuses.embedding import EmbeddingBonus, EmbeddingSettings
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout


def rnd_bonus(prediction: Tensor, target: Tensor) -> Tensor:
    """r_t = ‖predictor(s_{t+1}) − target(s_{t+1})‖₂. The paper squares and normalises it. Both are [..., D]."""
    return torch.linalg.vector_norm(prediction - target, dim=-1)


class RndSettings(EmbeddingSettings):
    rnd_loss_coef: NonNegativeFloat = 0.1
    """The weight of the predictor's loss."""


class Rnd(EmbeddingBonus):
    Settings = RndSettings

    def __init__(self, task: Task, settings: RndSettings) -> None:
        super().__init__(task, settings)
        self.weight = settings.rnd_loss_coef
        self.predictor = self.state_network(settings.embedding)
        self.target = self.state_network(settings.embedding).requires_grad_(False)

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        steps = self.transitions(rollout)
        error = steps.per_step(rnd_bonus(self.predictor(steps.states), self.target(steps.states))[steps.after])
        return error.detach(), {"rnd_loss": self.weight * error}
