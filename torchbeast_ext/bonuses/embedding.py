"""What the bonuses that embed states share."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import nn

from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.bonuses.transitions import Transitions
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.models.construction import frame_field, make_network
from torchbeast_ext.models.fields import OnFields, Reader
from torchbeast_ext.rollout import Rollout


class EmbeddingSettings(BonusSettings):
    embedding: str = "ride"
    """The network that embeds a state."""
    embedding_size: Annotated[int, Field(ge=2, le=8192)] = 128
    """Its outputs. RIDE's has more on a frame of over 8 × 8 cells."""
    use_fullobs_intrinsic: bool = False
    """Let it read MiniGrid's whole grid."""


class EmbeddingBonus(Bonus):
    Settings = EmbeddingSettings

    def __init__(self, task: Task, settings: EmbeddingSettings) -> None:
        super().__init__(task, settings)
        self.task, self.settings, self.extras = task, settings, ["grid"] * settings.use_fullobs_intrinsic
        self.shape, self.kind = task.observation_shape, str(task.kind)  # of what the networks read
        if settings.use_fullobs_intrinsic:
            if task.kind != "view" or not task.grid_shape:
                raise UsageError("use_fullobs_intrinsic needs a MiniGrid task that shows its view")
            self.shape, self.kind = (task.grid_shape[0] + 1, *task.grid_shape[1:]), "whole"

    def network(self, name: str | Callable[..., nn.Module], **more: object) -> nn.Module:
        """One of this bonus's networks, by its registered name."""
        offered = {"observation_shape": self.shape, "kind": self.kind, "embedding_size": self.settings.embedding_size}
        return make_network(name, self.task, self.settings, **offered | more)

    def state_network(self, name: str | Callable[..., nn.Module], **more: object) -> nn.Module:
        """One that maps `Transitions.states` to [N, D]. It is written for frames; the other fields are joined in."""
        task, network = self.task, self.network(name, **more)
        is_ours = type(network).__module__.startswith("torchbeast_ext.")
        if not (task.others or (task.has_numbers and self.settings.normalise_numbers and is_ours)):
            return network
        frame, width = frame_field(task, self.shape) if is_ours else None, self.settings.hidden_size
        reader = Reader(frame, task.others, min(width, 256), self.settings.normalise_numbers)
        return OnFields(network, reader, self.width_of(network))

    @torch.no_grad()
    def width_of(self, embedding: nn.Module) -> int:
        network = embedding.network if isinstance(embedding, OnFields) else embedding
        return network(torch.from_numpy(np.zeros((2, *self.shape), self.task.frame_dtype))).shape[1]

    def transitions(self, rollout: Rollout) -> Transitions:
        return Transitions(rollout, self.settings.use_fullobs_intrinsic, [field.name for field in self.task.others])
