"""An encoder for each kind of field. Each maps [N, *shape] to [N, width]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from torchbeast_ext.envs.fields import Field
from torchbeast_ext.models.convolutions import GridConvolutions, PixelConvolutions
from torchbeast_ext.models.layers import Linear, SparseLinear
from torchbeast_ext.ops.weights import derived
from torchbeast_ext.system import replicas

LARGEST_DENSE = 256  # cells; a larger grid goes through convolutions
FEWEST_SYMBOLS, MOST_ROWS = 256, 2**14  # of a table. Beyond it, symbols share rows
SYMBOL_SIZE, WORD_SIZE, WORD_ROWS = 16, 32, 2**12
CLIP = 5.0  # deviations


class Symbols(nn.Module):
    """A cell, or a choice, is the sum of a learned vector for the value in each of its channels."""

    def __init__(self, field: Field, width: int) -> None:
        super().__init__()
        *area, self.depth = field.shape or (1,)
        self.rows = min(self.depth * max(FEWEST_SYMBOLS, *field.counts), MOST_ROWS)
        self.shape = (*area, SYMBOL_SIZE if area else width)
        self.table = SparseLinear(self.rows, self.shape[-1], std=1.0)
        if area:  # the first value is the commonest, as in one-hot planes
            nn.init.zeros_(self.table.weight[: self.depth])
        self.starts = nn.Buffer(torch.tensor(field.starts or (0,), dtype=torch.int32), persistent=False)
        self.rest = _grid_encoder(self.shape, width) if area else nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        cells = values.reshape(-1, self.depth).int() - self.starts
        rows = (cells * self.depth + torch.arange(self.depth, dtype=torch.int32, device=cells.device)) % self.rows
        return self.rest(self.table(rows).view(len(values), *self.shape))


class Words(nn.Module):
    """Each word is the sum of two rows that its hash picks, so that few words share both. Its place gates that."""

    def __init__(self, field: Field, width: int) -> None:
        super().__init__()
        self.table, self.places = nn.Embedding(WORD_ROWS, WORD_SIZE), nn.Embedding(field.shape[0], WORD_SIZE)
        self.rest = Linear(2 * WORD_SIZE, width)

    def forward(self, hashes: Tensor) -> Tensor:
        texts, inverse = hashes.unique(dim=0, return_inverse=True)
        present = (texts > 0)[..., None]
        words = (self.table(texts % WORD_ROWS) + self.table(texts // WORD_ROWS % WORD_ROWS)) * present
        sums = torch.cat([words.sum(1), (words * self.places.weight).sum(1)], dim=1)
        return self.rest(sums * (2 * present.sum(1)).clamp(min=1).rsqrt())[inverse]


def _grid_encoder(shape: tuple[int, ...], width: int) -> nn.Module:
    if math.prod(shape[:-1]) <= LARGEST_DENSE:
        return nn.Sequential(nn.Flatten(), Linear(math.prod(shape), width))
    convolutions = GridConvolutions(shape, (32, 32, 32))
    return nn.Sequential(convolutions, Linear(convolutions.width, width))


def encoder_of(field: Field, width: int) -> nn.Module:
    if field.kind == "pixels":
        return nn.Sequential(convolutions := PixelConvolutions(field.shape), Linear(convolutions.width, width))
    if field.kind == "numbers":
        return _grid_encoder(field.shape, width)
    return Words(field, width) if field.kind == "words" else Symbols(field, width)


class Standardise(nn.Module):
    """Brings each entry of the last axis to mean 0 and deviation 1, over all that it has been trained on."""

    sums: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, size, dtype=torch.float64))  # of the powers 0, 1 and 2

    def forward(self, values: Tensor) -> Tensor:
        if self.training and torch.is_grad_enabled():
            rows = values.flatten(0, -2).double()
            self.sums += replicas.total(torch.stack([torch.ones_like(rows), rows, rows.square()]).sum(1))
        mean, deviation = derived(self, self._moments)
        return ((values - mean) / deviation).float().clamp(-CLIP, CLIP)

    def _moments(self) -> tuple[Tensor, Tensor]:
        seen, mean, square = self.sums / self.sums[0].clamp(min=1)
        return mean, ((square - mean.square()).clamp(min=0) + 1e-12 * (1 + square) + 1 - seen).sqrt()


class Reader(nn.Module):
    """What a network of the frame alone needs to read a whole observation: standard numbers, and the other fields."""

    def __init__(self, frame: Field | None, others: Sequence[Field], width: int, standardises: bool) -> None:
        super().__init__()
        numbers = [field for field in (frame, *others) if field and field.kind == "numbers" and standardises]
        self.numbers, self.others, self.width = [field.name for field in numbers], others, width * len(others)
        self.scales = nn.ModuleList(Standardise(field.shape[-1]) for field in numbers)
        self.encoders = nn.ModuleList(
            nn.Sequential(encoder_of(field, width), nn.LayerNorm(width), nn.ReLU()) for field in others
        )

    def forward(self, inputs: dict[str, Tensor], count: int) -> tuple[dict[str, Tensor], list[Tensor]]:
        """`inputs` with standard numbers, and [count, width] for each of the other fields."""
        inputs = inputs | {name: scale(inputs[name]) for name, scale in zip(self.numbers, self.scales, strict=True)}
        pairs = zip(self.others, self.encoders, strict=True)
        return inputs, [encode(inputs[field.name].reshape(count, *field.shape)) for field, encode in pairs]


class OnFields(nn.Module):
    """A network of frames [N, ...] -> [N, size], made to take a dict of fields. The others add to its output."""

    def __init__(self, network: nn.Module, reader: Reader, size: int) -> None:
        super().__init__()
        self.network, self.reader = network, reader
        self.join = Linear(reader.width, size, gain=0.1) if reader.width else None

    def forward(self, states: Tensor | dict[str, Tensor]) -> Tensor:
        states = states if isinstance(states, dict) else {"frame": states}
        states, others = self.reader(states, len(states["frame"]))
        output = self.network(states["frame"])
        return output + self.join(torch.cat(others, dim=1)) if self.join else output
