"""E3B: exploration by elliptical episodic bonuses (Henaff et al., 2022)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS
from torchbeast_ext.bonuses.dynamics import InverseSettings
from torchbeast_ext.bonuses.embedding import EmbeddingBonus
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.ops.sequences import elliptical_bonus
from torchbeast_ext.rollout import Rollout

MAX_VALUES = 2**28  # in the matrices of all environments


class E3BSettings(InverseSettings):
    inverse_loss_coef: NonNegativeFloat = 1.0
    normalise_bonus: bool = True

    ridge: PositiveFloat = 0.1
    """λ."""


class E3B(EmbeddingBonus):
    """r_t = φ(s_t)ᵀ C⁻¹ φ(s_t), with C = λI + Σ φφᵀ over the episode's earlier states, and 0 at its first.

    As in the authors' code, that is the state before the action. φ learns from the inverse model alone.
    """

    Settings = E3BSettings
    defaults = RECOMMENDED_DEFAULTS | {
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
        self.embedding = self.state_network(settings.embedding)
        _check_size(settings.num_envs, width := self.width_of(self.embedding))
        self.inverse_model = self.network(settings.inverse_model, embedding_size=width)
        self.inverses = torch.zeros(settings.num_envs, width, width)

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        steps = self.transitions(rollout)
        embedded = self.embedding(steps.states)
        phi, next_phi = embedded.index_select(0, steps.before), embedded.index_select(0, steps.after)
        error = F.cross_entropy(self.inverse_model(phi, next_phi), steps.action, reduction="none")
        bonus = elliptical_bonus(steps.per_step(phi.detach()), rollout.inputs["done"][:-1], self.inverses, self.ridge)
        return bonus, {"inverse_dynamics_loss": self.weight * steps.per_step(error)}


def _check_size(num_envs: int, width: int) -> None:
    if num_envs * width**2 > MAX_VALUES:
        raise UsageError(f"num_envs × the embedding's width² is more than e3b's limit of {MAX_VALUES:,}")
