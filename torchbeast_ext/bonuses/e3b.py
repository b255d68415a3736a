"""E3B: exploration by elliptical episodic bonuses (Henaff et al., 2022)."""

from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.bonuses.base import SEARCH_START
from torchbeast_ext.bonuses.dynamics import InverseSettings
from torchbeast_ext.bonuses.embedding import EmbeddingBonus
from torchbeast_ext.compiling import kernel
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.rollout import Rollout

MAX_VALUES = 2**28  # in the matrices of all environments


@kernel(nogil=True, fastmath=True)
def elliptical_bonus(embedding: np.ndarray, starts: np.ndarray, inverses: np.ndarray, ridge: float) -> np.ndarray:
    """r_t = φ(s_t)ᵀ C⁻¹ φ(s_t), with C = λI + Σ φφᵀ over the episode's earlier states, and 0 at its first.

    As in the authors' code, that is the state before the action.

    Args:
        embedding: [T, B, D] φ(s_t).
        starts: [T, B] bool, whether the step is its episode's first.
        inverses: [B, D, D] C⁻¹, which is kept up to date by the Sherman-Morrison formula.
        ridge: λ.
    """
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


class E3BSettings(InverseSettings):
    tuned: ClassVar[dict[str, Any]] = {"inverse_loss_coef": 1.0, "normalise_bonus": True}

    ridge: PositiveFloat = 0.1
    """λ."""


class E3B(EmbeddingBonus):
    """φ learns from the inverse model alone."""

    Settings = E3BSettings
    searched = SEARCH_START | {
        "embedding": "normalised",
        "embedding_size": 64,
        "bonus_learning_rate": 0.0002,
        "epochs": 4,
    }
    saved = ("inverses",)

    def __init__(self, task: Task, settings: E3BSettings) -> None:
        super().__init__(task, settings)
        self.ridge, self.weight = settings.ridge, settings.inverse_loss_coef
        _check_size(settings.num_envs, settings.embedding_size)  # before a network of that size is made
        self.embedding = self.network(settings.embedding)
        _check_size(settings.num_envs, width := self.width_of(self.embedding))
        self.inverse_model = self.network(settings.inverse_model, embedding_size=width)
        self.inverses = np.zeros((settings.num_envs, width, width), np.float32)

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        steps = self.transitions(rollout)
        embedded = self.embedding(steps.frames)
        phi, next_phi = embedded.index_select(0, steps.before), embedded.index_select(0, steps.after)
        error = F.cross_entropy(self.inverse_model(phi, next_phi), steps.action, reduction="none")
        starts = rollout.inputs["done"][:-1].numpy()
        bonus = elliptical_bonus(steps.per_step(phi.detach()).numpy(), starts, self.inverses, self.ridge)
        return torch.from_numpy(bonus), {"inverse_dynamics_loss": self.weight * steps.per_step(error)}


def _check_size(num_envs: int, width: int) -> None:
    if num_envs * width**2 > MAX_VALUES:
        raise UsageError(f"num_envs × the embedding's width² is more than e3b's limit of {MAX_VALUES:,}")
