"""Convolutional encoders for grids and for pixels."""

import functools
import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.models.layers import derived, derived_weights, orthogonal, product


class GridConvolutions(nn.Sequential):
    """3×3 convolutions of stride 2, each followed by ELU. [N, X, Y, C] -> [N, `width`].

    The kernels are indexed [y, x], as in RIDE's checkpoints.
    """

    LARGEST_UNROLLED = 49  # cells

    def __init__(self, shape: tuple[int, ...], channels: tuple[int, ...]) -> None:
        layers = [nn.Conv2d(*sizes, kernel_size=3, stride=2, padding=1) for sizes in pairwise((shape[2], *channels))]
        super().__init__(*(part for layer in layers for part in (orthogonal(layer), nn.ELU())))
        self._convolutions, self._channels = layers, channels
        self.width = channels[-1] * math.prod(math.ceil(side / 2 ** len(channels)) for side in shape[:2])

    def forward(self, input: Tensor) -> Tensor:
        if derived_weights.get() is None or not input.is_cpu or math.prod(input.shape[1:3]) > self.LARGEST_UNROLLED:
            return super().forward(input.transpose(1, 3)).flatten(1)
        x = input.flatten(1)
        for weight, bias in derived(self, lambda: self._as_matrices(input.shape[1:])):
            x = F.elu_(product(x, weight, bias))
        return x

    def _as_matrices(self, shape: torch.Size) -> list[tuple[Tensor, Tensor]]:
        """Each convolution as one dense layer. On a small grid and batch, that is faster."""
        layers = []
        for conv, (places, taps, size) in zip(self._convolutions, _unrolled(shape, self._channels), strict=True):
            weight = torch.zeros(size).put_(places, conv.weight.take(taps))
            layers.append((weight, conv.get_parameter("bias").repeat_interleave(size[0] // conv.out_channels)))
        return layers


@functools.cache
def _unrolled(shape: tuple[int, ...], channels: tuple[int, ...]) -> list[tuple[Tensor, Tensor, torch.Size]]:
    """For each layer's matrix: its nonzero places, the kernel entry that goes in each, and its size.

    They are found by convolving each one-hot input with a kernel that holds its own indices.
    """
    layers, inputs = [], torch.eye(math.prod(shape)).view(-1, *shape).transpose(1, 3)
    for width in channels:
        numbers = torch.arange(1.0, 1 + width * inputs.shape[1] * 9).view(width, -1, 3, 3)
        outputs = F.conv2d(inputs.double(), numbers.double(), stride=2, padding=1)
        matrix = outputs.flatten(1).t().long()
        places = matrix.flatten().nonzero().flatten()
        layers.append((places, matrix.take(places) - 1, matrix.shape))
        inputs = torch.eye(len(matrix)).view(-1, *outputs.shape[1:])
    return layers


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
