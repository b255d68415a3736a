"""The embedding that RIDE and OneRIDE measure change in, and the two losses that train it."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.bonuses.counts import CountSettings, EpisodicCounts
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.models.distinct import distinct
from torchbeast_ext.models.dynamics import Embedding, ForwardModel, InverseModel
from torchbeast_ext.rollout import Rollout


class ImpactSettings(CountSettings):
    forward_loss_coef: NonNegativeFloat = 10.0
    """The weight of the forward model's loss."""
    inverse_loss_coef: NonNegativeFloat = 0.1
    """The weight of the inverse model's loss."""


class ImpactBonus(Bonus):
    """A bonus made from φ(s), φ(s′) and the episode's visits to s′. A subclass supplies `formula`.

    φ learns from equations 3.3 and 3.4 of the thesis alone. As in RIDE, the forward loss also moves φ(s′).
    """

    Settings = ImpactSettings

    def __init__(self, task: Task, settings: ImpactSettings) -> None:
        super().__init__(task, settings)
        self.settings, self.extras = settings, [settings.key_name]
        self.counts = EpisodicCounts()
        self.embedding = Embedding(task.observation_shape, task.kind)
        self.forward_model = ForwardModel(self.embedding.width, task.num_actions)
        self.inverse_model = InverseModel(self.embedding.width, task.num_actions)

    @staticmethod
    def formula(embedding: Tensor, next_embedding: Tensor, next_visits: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        inputs, key = rollout.inputs, self.settings.key_name
        visits = self.counts(inputs["done"][:-1], inputs[key][:-1], rollout.successor[key])

        # Each distinct frame is embedded once, and each distinct (s, a, s′) passes through the models once.
        frames = torch.cat([inputs["frame"][:-1], rollout.successor["frame"]]).flatten(0, 1)
        kept, rows = distinct(frames)
        embedded = self.embedding(frames.index_select(0, kept))
        transitions = torch.stack([*rows.chunk(2), rollout.action.flatten()], dim=1)
        kept, steps = distinct(transitions)
        before, after, action = transitions[kept].unbind(1)
        phi, next_phi = embedded.index_select(0, before), embedded.index_select(0, after)
        forward_error = torch.linalg.vector_norm(self.forward_model(phi, action) - next_phi, dim=-1)
        inverse_error = F.cross_entropy(self.inverse_model(phi, next_phi), action, reduction="none")

        def per_step(values: Tensor) -> Tensor:
            return values.index_select(0, steps).unflatten(0, visits.shape)

        return self.formula(per_step(phi.detach()), per_step(next_phi.detach()), visits), {
            "forward_dynamics_loss": self.settings.forward_loss_coef * per_step(forward_error),
            "inverse_dynamics_loss": self.settings.inverse_loss_coef * per_step(inverse_error),
        }
