"""An encoder that reads only what it attends to, so that its weights show what a decision rested on."""

import math

import torch
from torch import Tensor, nn

from torchbeast_ext.models.embedded import CellEmbedding, SubgoalEmbedding, carried
from torchbeast_ext.models.layers import Linear, Normalised
from torchbeast_ext.models.policies import CODES, Inputs, Policy
from torchbeast_ext.ops.distinct import on_distinct

HEADS, TOKEN_SIZE = 8, 32
PATCH = 8  # pixels


class AttentionEncoder(nn.Module):
    """Each cell, or patch of an image, is a token. Each head takes a weighted mean of the tokens.

    A head's query is learned, and moved by a context of the caller's choosing. `watch` draws the weights.
    """

    def __init__(self, observation_shape: tuple[int, ...], kind: str, context_size: int = 0) -> None:
        super().__init__()
        self.kind, self.width = kind, HEADS * TOKEN_SIZE
        self.cells = CellEmbedding(observation_shape) if kind in CODES else None
        if kind == "image":
            self.layout = observation_shape[1] // PATCH, observation_shape[2] // PATCH
            depth = observation_shape[0] * PATCH**2
        else:
            self.layout = observation_shape[0], observation_shape[1]
            depth = self.cells.width // math.prod(self.layout) if self.cells else observation_shape[2]
        self.content = Linear(depth, TOKEN_SIZE, gain=1.0)
        self.places = nn.Parameter(torch.randn(math.prod(self.layout), TOKEN_SIZE) / 2)
        self.queries = nn.Parameter(torch.randn(HEADS, TOKEN_SIZE))
        self.steer = Linear(context_size, self.width, gain=1.0) if context_size else None

    def forward(self, frames: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Frames [N, ...] and context [N, context_size] -> features [N, `width`] and weights [N, HEADS, *`layout`]."""
        if self.kind == "image":
            frames = frames.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH).movedim(1, 3) / 255
        cells = (self.cells(frames) if self.cells else frames.float()).reshape(len(frames) * len(self.places), -1)
        tokens = (self.content(cells).view(len(frames), *self.places.shape) + self.places).relu()
        queries = self.queries + (self.steer(context).view(-1, *self.queries.shape) if self.steer else 0)
        weights = (queries @ tokens.transpose(1, 2)).softmax(-1)
        return (weights @ tokens).flatten(1), weights.unflatten(-1, self.layout)


class AttentionPolicy(Policy):
    """Two dense layers on the attention encoder. The context is the carried object, and CSG's sub-goal."""

    kinds = (*CODES, "symbols", "planes", "image")

    def __init__(
        self,
        observation_shape: tuple[int, ...],
        kind: str,
        num_actions: int,
        hidden_size: int,
        lstm_layers: int,
        with_subgoal: bool = False,
    ) -> None:
        super().__init__(hidden_size, num_actions, lstm_layers, policy_gain=0.01)
        self.carried = CellEmbedding(observation_shape[2:]) if kind == "view" else None
        self.subgoal = SubgoalEmbedding(observation_shape) if with_subgoal else None
        context_size = sum(part.width for part in (self.carried, self.subgoal) if part)
        self.attention = AttentionEncoder(observation_shape, kind, context_size)
        self.fc = Normalised(Linear(self.attention.width + context_size, hidden_size), hidden_size)
        self.reads = ("frame", "done", *["subgoal"] * with_subgoal)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        return on_distinct(self._features, *(inputs[name].flatten(0, 1) for name in self.reads if name != "done"))

    def _features(self, frames: Tensor, subgoal: Tensor | None = None) -> Tensor:
        parts = [self.carried(carried(frames))] if self.carried else []
        parts += [self.subgoal(subgoal)] if self.subgoal else []
        seen, _ = self.attention(frames, torch.cat(parts, dim=1) if parts else None)
        return self.fc(torch.cat([seen, *parts], dim=1))
