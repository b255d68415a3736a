"""The CSG paper's navigator and sub-goal generator, which share an architecture, and its embedding of cells."""

import numpy as np
import torch
from torch import Tensor, nn

from torchbeast_ext.envs import codes
from torchbeast_ext.models.distinct import SMALLEST_BATCH, distinct
from torchbeast_ext.models.layers import dense, derived
from torchbeast_ext.models.policies import Inputs, Policy
from torchbeast_ext.models.sparse import row_sums

VOCABULARIES = (codes.NUM_OBJECTS, codes.NUM_COLOURS, codes.NUM_STATES)
CELL_WIDTHS = (5, 3, 3)
NUM_CODES = sum(VOCABULARIES)


def one_hot_cells(frames: Tensor) -> Tensor:
    """[N, X, Y, 3] codes -> [N, NUM_CODES, X·Y], one-hot within the rows of the object, the colour and the state."""
    rows = (
        frames.flatten(1, 2).transpose(1, 2).long() + torch.tensor([0, VOCABULARIES[0], sum(VOCABULARIES[:2])])[:, None]
    )
    return torch.zeros(len(frames), NUM_CODES, rows.shape[2]).scatter_(1, rows, 1.0)


_EVERY_CELL = one_hot_cells(torch.cartesian_prod(*map(torch.arange, VOCABULARIES))[:, None, None]).squeeze(2)


class CellEmbedding(nn.Module):
    """Frames [N, X, Y, 3] -> [N, `width`]. It also takes one-hot cells, through which a gradient can pass."""

    def __init__(self, observation_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.tables = nn.ParameterList(torch.randn(sizes) for sizes in zip(CELL_WIDTHS, VOCABULARIES, strict=True))
        self.width = observation_shape[0] * observation_shape[1] * sum(CELL_WIDTHS)

    def forward(self, cells: Tensor) -> Tensor:
        if cells.is_floating_point():
            return (cells.transpose(1, 2) @ self._weight()).flatten(1)
        kind, colour, state = cells.numpy().reshape(-1, 3).T
        rows = (kind.astype(np.int32) * VOCABULARIES[1] + colour) * VOCABULARIES[2] + state
        return row_sums(derived(self, lambda: _EVERY_CELL @ self._weight()), rows[:, None]).view(len(cells), -1)

    def _weight(self) -> Tensor:
        return torch.block_diag(*self.tables).t()


class EmbeddedPolicy(Policy):
    """Embedded cells, a dense layer with ReLU, then the LSTM.

    `with_subgoal` adds the sub-goal's object, column and row. As the navigator its actions are the task's, and as
    the generator they are the sub-goals.
    """

    def __init__(
        self,
        observation_shape: tuple[int, ...],
        num_actions: int,
        hidden_size: int,
        lstm_layers: int,
        with_subgoal: bool = False,
    ) -> None:
        super().__init__(hidden_size, num_actions, lstm_layers)
        self.cells = CellEmbedding(observation_shape)
        parts = [(codes.NUM_OBJECTS, 10), (observation_shape[0], 5), (observation_shape[1], 5)] if with_subgoal else []
        self.subgoal = nn.ModuleList(nn.Embedding(*sizes) for sizes in parts)
        self.fc = dense(self.cells.width + sum(width for _, width in parts), hidden_size)
        self.reads = ("frame", "done", "subgoal") if with_subgoal else ("frame", "done")

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        frames, rows = inputs["frame"].flatten(0, 1), None
        subgoal = inputs["subgoal"].flatten(0, 1) if self.subgoal else torch.zeros(len(frames), 0)
        if len(frames) >= SMALLEST_BATCH:
            kept, rows = distinct(torch.cat([frames.flatten(1), subgoal.byte()], dim=1))
            frames, subgoal = frames[kept], subgoal[kept]
        parts = [table(subgoal[:, index]) for index, table in enumerate(self.subgoal)]
        return self.fc(torch.cat([self.cells(frames), *parts], dim=1)), rows
