"""The convolutions of a grid's encoder."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.ops.dense import product
from torchbeast_ext.ops.dispatch import Op
from torchbeast_ext.ops.weights import derived, weights_are_fixed
from torchbeast_ext.system.compiling import kernel


@Op
def halving_convolutions(grids: Tensor, layers: list[list[Tensor]]) -> Tensor:
    """[N, X, Y, C] -> [N, D], by a 3×3 convolution of stride 2 and an ELU for each weight and bias in `layers`."""
    x = grids.transpose(1, 3)
    for weight, bias in layers:
        x = F.elu(F.conv2d(x, weight, bias, stride=2, padding=1))
    return x.flatten(1)


@halving_convolutions.on_cpu
def _on_patches(grids: Tensor, layers: list[list[Tensor]]) -> Tensor:
    """In acting's small batches, products on patches are faster."""
    if not weights_are_fixed():
        return halving_convolutions.plain(grids, layers)
    x = np.ascontiguousarray(grids.numpy())
    for weight, bias in derived(layers[0][0], lambda: [(w.transpose(1, 3).flatten(1), b) for w, b in layers]):
        patches = _patches(x)
        flat = torch.from_numpy(patches.reshape(-1, weight.shape[1]))
        x = F.elu_(product(flat, weight, bias)).numpy().reshape(*patches.shape[:3], -1)
    return torch.from_numpy(x.swapaxes(1, 3).reshape(len(x), -1))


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
