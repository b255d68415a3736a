"""What the bonuses that embed states share."""

from typing import Annotated

import torch
from pydantic import Field
from torch import nn

from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.bonuses.transitions import Transitions
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.networks import make_network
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

    def network(self, name: str, **more: object) -> nn.Module:
        """One of this bonus's networks, by its registered name."""
        offered = {"observation_shape": self.shape, "kind": self.kind, "embedding_size": self.settings.embedding_size}
        return make_network(name, self.task, self.settings, **offered | more)

    @torch.no_grad()
    def width_of(self, embedding: nn.Module) -> int:
        dtype = torch.float32 if self.kind in ("planes", "vector") else torch.uint8
        return embedding(torch.zeros(2, *self.shape, dtype=dtype)).shape[1]

    def transitions(self, rollout: Rollout) -> Transitions:
        return Transitions(rollout, self.settings.use_fullobs_intrinsic)
