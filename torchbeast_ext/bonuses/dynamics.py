"""The embedding φ that ICM, RIDE and OneRIDE measure in, and the two losses that train it."""

from typing import NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.bonuses.counts import CountSettings, EpisodicCounts
from torchbeast_ext.bonuses.embedding import EmbeddingBonus, EmbeddingSettings
from torchbeast_ext.bonuses.transitions import Transitions
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout


class InverseSettings(EmbeddingSettings):
    inverse_model: str = "inverse"
    """The network that guesses the action from φ(s) and φ(s′)."""
    inverse_loss_coef: NonNegativeFloat = 0.1
    """The weight of the inverse model's loss."""


class DynamicsSettings(InverseSettings):
    forward_model: str = "forward"
    """The network that guesses φ(s′) from φ(s) and the action."""
    forward_loss_coef: NonNegativeFloat = 10.0
    """The weight of the forward model's loss."""


def impact(embedding: Tensor, next_embedding: Tensor) -> Tensor:
    """‖φ(s_{t+1}) − φ(s_t)‖₂. [T, B, D] -> [T, B]."""
    return torch.linalg.vector_norm(next_embedding - embedding, dim=-1)


class Dynamics(NamedTuple):
    """The first three are [T, B, D], and carry no gradient."""

    embedding: Tensor  # φ(s_t)
    next_embedding: Tensor  # φ(s_{t+1})
    prediction: Tensor  # f(φ(s_t), a_t)
    losses: dict[str, Tensor]


class DynamicsBonus(EmbeddingBonus):
    """φ learns from equations 3.3 and 3.4 of the thesis alone. As in RIDE, the forward loss also moves φ(s′)."""

    Settings = DynamicsSettings

    def __init__(self, task: Task, settings: DynamicsSettings) -> None:
        super().__init__(task, settings)
        self.weights = settings.forward_loss_coef, settings.inverse_loss_coef
        self.embedding = self.state_network(settings.embedding)
        width = self.width_of(self.embedding)
        self.forward_model = self.network(settings.forward_model, embedding_size=width)
        self.inverse_model = self.network(settings.inverse_model, embedding_size=width)

    def dynamics(self, steps: Transitions) -> Dynamics:
        embedded = self.embedding(steps.states)
        phi, next_phi = embedded.index_select(0, steps.before), embedded.index_select(0, steps.after)
        prediction = self.forward_model(phi, steps.action)
        forward_error = torch.linalg.vector_norm(prediction - next_phi, dim=-1)
        inverse_error = F.cross_entropy(self.inverse_model(phi, next_phi), steps.action, reduction="none")
        losses = {
            "forward_dynamics_loss": self.weights[0] * steps.per_step(forward_error),
            "inverse_dynamics_loss": self.weights[1] * steps.per_step(inverse_error),
        }
        before, after, guess = (steps.per_step(values.detach()) for values in (phi, next_phi, prediction))
        return Dynamics(before, after, guess, losses)


class ImpactSettings(DynamicsSettings, CountSettings):
    pass


class ImpactBonus(DynamicsBonus):
    """A bonus made from φ(s), φ(s′) and the episode's visits to s′. A subclass supplies `formula`."""

    Settings = ImpactSettings

    def __init__(self, task: Task, settings: ImpactSettings) -> None:
        super().__init__(task, settings)
        self.key, self.counts = settings.key_name, EpisodicCounts()
        self.extras = [*self.extras, self.key]

    @staticmethod
    def formula(embedding: Tensor, next_embedding: Tensor, next_visits: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        visits, found = self.counts(*rollout.keys(self.key)), self.dynamics(self.transitions(rollout))
        return self.formula(found.embedding, found.next_embedding, visits), found.losses
