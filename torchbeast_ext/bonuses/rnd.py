"""RND: random network distillation (Burda et al., 2018), in the form that RIDE's baseline has."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.bonuses.transitions import Transitions
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.models.dynamics import Embedding
from torchbeast_ext.rollout import Rollout


def rnd_bonus(prediction: Tensor, target: Tensor) -> Tensor:
    """r_t = ‖predictor(s_{t+1}) − target(s_{t+1})‖₂. The paper squares and normalises it. Both are [..., D]."""
    return torch.linalg.vector_norm(prediction - target, dim=-1)


class RndSettings(BonusSettings):
    rnd_loss_coef: NonNegativeFloat = 0.1
    """The weight of the predictor's loss."""


class Rnd(Bonus):
    Settings = RndSettings

    def __init__(self, task: Task, settings: RndSettings) -> None:
        super().__init__(task, settings)
        self.weight = settings.rnd_loss_coef
        self.predictor = Embedding(task.observation_shape, task.kind)
        self.target = Embedding(task.observation_shape, task.kind).requires_grad_(False)

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        steps = Transitions(rollout)
        error = steps.per_step(rnd_bonus(self.predictor(steps.frames), self.target(steps.frames))[steps.after])
        return error.detach(), {"rnd_loss": self.weight * error}
