"""Layers that the networks share."""

import math
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from torchbeast_ext.ops.dense import linear
from torchbeast_ext.ops.normalised import norm_dense_norm
from torchbeast_ext.ops.sparse import row_sums
from torchbeast_ext.ops.squashing import squash
from torchbeast_ext.ops.weights import derived

RELU_GAIN = math.sqrt(2)
Layer = TypeVar("Layer", bound=nn.Module)


class Linear(nn.Linear):
    """`nn.Linear` on [N, I], with orthogonal weights and zero biases at the start. With no gain, it has torch's."""

    def __init__(self, inputs: int, outputs: int, gain: float | None = RELU_GAIN) -> None:
        super().__init__(inputs, outputs)
        if gain is not None:
            orthogonal(self, gain)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, False)


class SparseLinear(nn.Module):
    """int32 [N, K] lists of active one-hot features, each ended by −1 if shorter -> [N, width] sums of their rows."""

    def __init__(self, num_features: int, width: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(num_features, width))

    def forward(self, active: Tensor) -> Tensor:
        return row_sums(self.weight, active)


class Normalised(nn.Sequential):
    """`first`, which gives [N, width], and a dense layer, each followed by LayerNorm and ReLU."""

    def __init__(self, first: nn.Module, width: int) -> None:
        super().__init__(first, nn.LayerNorm(width), nn.ReLU(), Linear(width, width), nn.LayerNorm(width), nn.ReLU())

    def forward(self, input: Tensor) -> Tensor:
        first, weights = derived(self, self._parts)
        return norm_dense_norm(first(input), weights)

    def _parts(self) -> tuple[nn.Module, list[Any]]:
        first, norm, _, dense, last, _ = self
        return first, [norm.weight, norm.bias, dense.weight, dense.bias, last.weight, last.bias]


class Tanh(nn.Tanh):
    def forward(self, input: Tensor) -> Tensor:
        return squash(input)


def orthogonal(layer: Layer, gain: float = RELU_GAIN) -> Layer:
    nn.init.orthogonal_(layer.get_parameter("weight"), gain)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer


def dense(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Dense layers from one width to the next, each followed by the activation."""
    return nn.Sequential(*(part for sizes in pairwise(widths) for part in (Linear(*sizes), activation())))
