"""Convolutional encoders for grids and for pixels."""

import functools
import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.compiling import kernel
from torchbeast_ext.models.layers import derived, derived_weights, orthogonal, product


class GridConvolutions(nn.Sequential):
    """3×3 convolutions of stride 2, each followed by ELU. [N, X, Y, C] -> [N, `width`].

    The kernels are indexed [y, x], as in RIDE's checkpoints.
    """

    def __init__(self, shape: tuple[int, ...], channels: tuple[int, ...]) -> None:
        layers = [nn.Conv2d(*sizes, kernel_size=3, stride=2, padding=1) for sizes in pairwise((shape[2], *channels))]
        super().__init__(*(part for layer in layers for part in (orthogonal(layer), nn.ELU())))
        self._convolutions = layers
        self.width = channels[-1] * math.prod(math.ceil(side / 2 ** len(channels)) for side in shape[:2])

    def forward(self, input: Tensor) -> Tensor:
        if derived_weights.get() is None or not input.is_cpu:
            return super().forward(input.transpose(1, 3)).flatten(1)
        x = np.ascontiguousarray(input.numpy())  # in acting's small batches, products on patches are faster
        for weight, bias in derived(self, self._as_matrices):
            patches = _patches(x)
            flat = torch.from_numpy(patches.reshape(-1, weight.shape[1]))
            x = F.elu_(product(flat, weight, bias)).numpy().reshape(*patches.shape[:3], -1)
        return torch.from_numpy(x.swapaxes(1, 3).reshape(len(x), -1))

    def _as_matrices(self) -> list[tuple[Tensor, Tensor | None]]:
        return [(conv.weight.transpose(1, 3).flatten(1), conv.bias) for conv in self._convolutions]


@kernel()
def _patches(cells: np.ndarray) -> np.ndarray:
    """[N, X, Y, C] -> [N, ⌈X/2⌉, ⌈Y/2⌉, 3, 3·C]: the cells around every second one, with zeros beyond the edge."""
    count, width, height, depth = cells.shape
    patches = np.zeros((count, (width + 1) // 2, (height + 1) // 2, 3, 3 * depth), np.float32)
    source, target = cells.ravel(), patches.ravel()
    for n in range(count):
        for x in range(0, width, 2):
            for y in range(0, height, 2):
                first, end = max(y - 1, 0), min(y + 2, height)
                patch = (n * patches.shape[1] + x // 2) * patches.shape[2] + y // 2
                for near in range(max(x - 1, 0), min(x + 2, width)):
                    start = np.uint64(((n * width + near) * height + first) * depth)
                    place = np.uint64((patch * 9 + (near - x + 1) * 3 + first - y + 1) * depth)
                    for offset in range(np.uint64((end - first) * depth)):
                        target[place + offset] = source[start + offset]
    return patches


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
