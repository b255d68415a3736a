"""Convolutional encoders for grids and for pixels."""

import functools
import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.models.layers import orthogonal
from torchbeast_ext.ops.convolutions import halving_convolutions
from torchbeast_ext.ops.weights import derived


class GridConvolutions(nn.Sequential):
    """3×3 convolutions of stride 2, each followed by ELU. [N, X, Y, C] -> [N, `width`].

    The kernels are indexed [y, x], as in RIDE's checkpoints.
    """

    def __init__(self, shape: tuple[int, ...], channels: tuple[int, ...]) -> None:
        layers = [nn.Conv2d(*sizes, kernel_size=3, stride=2, padding=1) for sizes in pairwise((shape[2], *channels))]
        super().__init__(*(part for layer in layers for part in (orthogonal(layer), nn.ELU())))
        self._convolutions: list[Any] = layers
        self.width = channels[-1] * math.prod(math.ceil(side / 2 ** len(channels)) for side in shape[:2])

    def forward(self, input: Tensor) -> Tensor:
        layers = derived(self, lambda: [[layer.weight, layer.bias] for layer in self._convolutions])
        return halving_convolutions(input, layers)


class PixelConvolutions(nn.Sequential):
    """The convolutions of the Atari network. uint8 [N, C, H, W] -> [N, `width`]."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        layers = [nn.Conv2d(shape[0], 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)]
        super().__init__(*(part for layer in layers for part in (layer, nn.ReLU())))
        self.width = self.forward(torch.zeros(1, *shape)).shape[1]

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.contiguous(memory_format=torch.channels_last) / 255).flatten(1)


class ResidualConvolutions(nn.Module):
    """IMPALA's deep network: three times a convolution, a pool and two residual blocks. Shapes as above."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        convolution = functools.partial(nn.Conv2d, kernel_size=3, padding=1)
        self.entries = nn.ModuleList(convolution(*sizes) for sizes in pairwise((shape[0], 16, 32, 32)))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.ReLU(), convolution(width, width), nn.ReLU(), convolution(width, width))
            for width in (16, 16, 32, 32, 32, 32)
        )
        self.width = 32 * math.prod(math.ceil(side / 8) for side in shape[1:])

    def forward(self, images: Tensor) -> Tensor:
        x = images.contiguous(memory_format=torch.channels_last) / 255
        for stage, entry in enumerate(self.entries):
            x = F.max_pool2d(entry(x), 3, stride=2, padding=1)
            for index in (2 * stage, 2 * stage + 1):
                x = x + self.blocks[index](x)
        return x.relu().flatten(1)
