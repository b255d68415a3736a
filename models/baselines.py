"""The networks that only one surveyed method has."""

import math
from itertools import pairwise

from torch import Tensor, nn

from torchbeast_ext.envs.fields import Field
from torchbeast_ext.models.convolutions import GridConvolutions
from torchbeast_ext.models.dynamics import Embedding
from torchbeast_ext.models.layers import Linear, Tanh, dense, orthogonal
from torchbeast_ext.models.policies import CODES, Inputs, Policy, TwinPolicy
from torchbeast_ext.ops.distinct import on_distinct


class NovelDTrunk(nn.Sequential):
    """Three convolutions on the raw codes and two dense layers. [N, X, Y, C] -> [N, hidden_size]."""

    def __init__(self, observation_shape: tuple[int, ...], hidden_size: int) -> None:
        sizes = zip(pairwise((observation_shape[2], 32, 128, 512)), (1, 2, 2), strict=True)
        layers = (orthogonal(nn.Conv2d(*channels, 3, stride, padding=1)) for channels, stride in sizes)
        width = 512 * math.prod(math.ceil(side / 4) for side in observation_shape[:2])
        parts = (part for layer in layers for part in (layer, nn.ELU()))
        super().__init__(*parts, nn.Flatten(), dense(width, hidden_size, hidden_size))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.transpose(1, 3).float())


class NovelDPolicy(Policy):
    kinds = (*CODES, "symbols", "planes")

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        super().__init__(hidden_size, num_actions, lstm_layers)
        self.trunk = NovelDTrunk(observation_shape, hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        return on_distinct(self.trunk, inputs["frame"].flatten(0, 1))


def relu_layers(widths: tuple[int, ...]) -> nn.Sequential:
    """NovelD's predictor and target: torch's own initial weights, and no ReLU at the end."""
    return nn.Sequential(*[part for sizes in pairwise(widths) for part in (Linear(*sizes, gain=None), nn.ReLU())][:-1])


def _agac_tower(observation_shape: tuple[int, ...], *widths: int) -> nn.Module:
    convolutions = GridConvolutions(observation_shape, (32, 32, 32))
    return nn.Sequential(convolutions, dense(convolutions.width, *widths))


class AgacPolicy(TwinPolicy):
    kinds = CODES

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        super().__init__(lambda: _agac_tower(observation_shape, hidden_size), hidden_size, num_actions, lstm_layers)

    def prepare(self, frames: Tensor) -> Tensor:
        return frames / 255


class AgacAdversary(Policy):
    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int) -> None:
        super().__init__(128, num_actions, lstm_layers=0, policy_gain=0.01)
        self.tower = _agac_tower(observation_shape, hidden_size, 128)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        return self.tower(inputs["frame"].flatten(0, 1) / 255), None


class TanhPolicy(TwinPolicy):
    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        widths = math.prod(observation_shape), hidden_size, hidden_size
        super().__init__(lambda: dense(*widths, activation=Tanh), hidden_size, num_actions, lstm_layers)


class VisitClassifier(nn.Module):
    """OneAdversarialRIDE's. s [N, ...] -> logits [N, 2] of whether s′ will be a revisit or a first visit."""

    def __init__(self, observation_shape: tuple[int, ...], kind: str, frame_field: Field) -> None:
        super().__init__()
        self.encoder: nn.Module
        self.is_grid = kind in (*CODES, "planes", "whole")
        if not self.is_grid:
            self.encoder, width = Embedding(observation_shape, kind, 128, frame_field), 128
        else:
            self.encoder = GridConvolutions(observation_shape, (32, 32, 32))
            width = self.encoder.width
        self.layers = nn.Sequential(dense(width, 128), Linear(128, 2, gain=1.0))

    def forward(self, frames: Tensor) -> Tensor:
        return self.layers(self.encoder(frames.float() if self.is_grid else frames))
