"""The CSG paper's navigator and sub-goal generator, which share an architecture, and its embedding of cells."""

import math

import torch
from torch import Tensor, nn

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.codes import VOCABULARIES
from torchbeast_ext.models.layers import dense
from torchbeast_ext.models.policies import CODES, Inputs, Policy
from torchbeast_ext.ops.distinct import on_distinct
from torchbeast_ext.ops.sparse import row_sums
from torchbeast_ext.ops.symbols import cell_numbers
from torchbeast_ext.ops.weights import derived

CELL_WIDTHS = (5, 3, 3)
NUM_CODES = sum(VOCABULARIES)


def carried(views: Tensor) -> Tensor:
    """[..., V, V, 3] -> [..., 3]."""
    return codes.ahead_and_carried(views).select(-2, 1)


def one_hot_cells(frames: Tensor) -> Tensor:
    """[N, X, Y, 3] codes -> [N, NUM_CODES, X·Y], one-hot within the rows of the object, the colour and the state."""
    first_rows = torch.tensor([[0], [VOCABULARIES[0]], [sum(VOCABULARIES[:2])]]).to(frames.device)
    rows = frames.flatten(1, 2).transpose(1, 2) + first_rows
    return torch.zeros(len(frames), NUM_CODES, rows.shape[2], device=frames.device).scatter_(1, rows, 1.0)


_EVERY_CELL = one_hot_cells(torch.cartesian_prod(*map(torch.arange, VOCABULARIES))[:, None, None]).squeeze(2)


class CellEmbedding(nn.Module):
    """Frames [N, X, Y, 3] -> [N, `width`]. It also takes one-hot cells, through which a gradient can pass."""

    def __init__(self, observation_shape: tuple[int, ...], widths: tuple[int, ...] = CELL_WIDTHS) -> None:
        super().__init__()
        self.tables = nn.ParameterList(torch.randn(sizes) for sizes in zip(widths, VOCABULARIES, strict=True))
        self.every_cell = nn.Buffer(_EVERY_CELL.clone(), persistent=False)
        self.width = math.prod(observation_shape) // 3 * sum(widths)

    def forward(self, cells: Tensor) -> Tensor:
        if cells.is_floating_point():
            return (cells.transpose(1, 2) @ self._weight()).flatten(1)
        rows = cell_numbers(cells, VOCABULARIES)
        return row_sums(derived(self, lambda: self.every_cell @ self._weight()), rows).view(len(cells), -1)

    def _weight(self) -> Tensor:
        return torch.block_diag(*self.tables).t()


class SubgoalEmbedding(nn.ModuleList):
    """CSG's sub-goals [N, (object, column, row, ...)] -> [N, `width`]."""

    width = 20

    def __init__(self, observation_shape: tuple[int, ...]) -> None:
        sizes = [(codes.NUM_OBJECTS, 10), (observation_shape[0], 5), (observation_shape[1], 5)]
        super().__init__(nn.Embedding(*pair) for pair in sizes)

    def forward(self, subgoal: Tensor) -> Tensor:
        return torch.cat([table(subgoal[:, index]) for index, table in enumerate(self)], dim=1)


class EmbeddedPolicy(Policy):
    """Embedded cells, a dense layer with ReLU, then the LSTM.

    `with_subgoal` adds the sub-goal's object, column and row. As the navigator its actions are the task's, and as
    the generator they are the sub-goals.
    """

    kinds = CODES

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
        self.subgoal = SubgoalEmbedding(observation_shape) if with_subgoal else None
        self.fc = dense(self.cells.width + SubgoalEmbedding.width * with_subgoal, hidden_size)
        self.reads = ("frame", "done", "subgoal") if with_subgoal else ("frame", "done")

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        return on_distinct(self._features, *(inputs[name].flatten(0, 1) for name in self.reads if name != "done"))

    def _features(self, frames: Tensor, subgoal: Tensor | None = None) -> Tensor:
        cells = self.cells(frames)
        return self.fc(torch.cat([cells, self.subgoal(subgoal)], dim=1) if self.subgoal else cells)
