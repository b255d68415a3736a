"""Small policies on one-hot features of MiniGrid's cells."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from torchbeast_ext.compiling import kernel
from torchbeast_ext.envs import codes
from torchbeast_ext.errors import UsageError
from torchbeast_ext.models.layers import Linear
from torchbeast_ext.models.normalised import Normalised
from torchbeast_ext.models.policies import CODES, Inputs, Policy
from torchbeast_ext.models.sparse import SparseLinear

FEATURES_PER_CELL = codes.NUM_OBJECTS * codes.NUM_STATES + codes.NUM_COLOURS


def sparse_encoder(num_features: int, width: int) -> nn.Sequential:
    """int32 [N, K] active features -> [N, width]."""
    return Normalised(SparseLinear(num_features, width, std=0.03), width)


class CellPolicy(Policy):
    """Reads each visible cell's object, state and colour, and the last action."""

    kinds = CODES

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        super().__init__(hidden_size, num_actions, lstm_layers, policy_gain=0.01)
        cells = math.prod(observation_shape) // 3
        self.encoder = sparse_encoder(cells * FEATURES_PER_CELL + num_actions + 1, hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        return self.encoder(cell_features(inputs["frame"], last_action(inputs, self.num_actions))), None


def last_action(inputs: Inputs, num_actions: int) -> np.ndarray:
    """[T·B], with `num_actions` at the start of an episode."""
    return np.where(inputs["done"].numpy(force=True), num_actions, inputs["last_action"].numpy(force=True)).ravel()


def cell_features(frames: Tensor, extra: np.ndarray) -> np.ndarray:
    """The active features [N, K] of N frames. Those in `extra` [N] are numbered after the cells'."""
    return _cell_features(frames.numpy(force=True).reshape(len(extra), -1, 3), extra)


@kernel(nogil=True)
def _cell_features(cells: np.ndarray, action: np.ndarray) -> np.ndarray:
    active = np.full((len(cells), 2 * cells.shape[1] + 1), -1, np.int32)
    for n in range(len(cells)):
        active[n, 0], count = cells.shape[1] * FEATURES_PER_CELL + action[n], 1
        for cell in range(cells.shape[1]):
            kind, colour, state = cells[n, cell, 0], cells[n, cell, 1], cells[n, cell, 2]
            first = cell * FEATURES_PER_CELL
            if kind != codes.UNSEEN:
                active[n, count] = first + codes.NUM_COLOURS + kind * codes.NUM_STATES + state
                count += 1
            if kind > codes.WALL:
                active[n, count] = first + colour
                count += 1
    return active


class MarksPolicy(Policy):
    """Reads `inputs["marks"]`, int16 [T, B, K]: the numbers of the active features, ended by −1."""

    reads = ("marks", "done")

    def __init__(
        self, num_actions: int, hidden_size: int, lstm_layers: int, marks_shape: tuple[int, int] | None = None
    ):
        super().__init__(hidden_size, num_actions, lstm_layers, policy_gain=0.01)
        self.encoder = sparse_encoder(_count(marks_shape), hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        return self.encoder(inputs["marks"].flatten(0, 1).int().numpy(force=True)), None


def _count(marks_shape: tuple[int, int] | None) -> int:
    if marks_shape is None:
        raise UsageError("this policy reads the notes that only scout and csg take")
    return marks_shape[0] * marks_shape[1]


class MirrorPolicy(Policy):
    """Reads `inputs["marks"]` and its mirror image with the same weights, so what holds left also holds right.

    A mark is one of `marks_shape` = (columns, kinds of mark), numbered in that order. Columns run from left to right.
    """

    reads = ("marks", "done")

    def __init__(
        self, num_actions: int, hidden_size: int, lstm_layers: int, marks_shape: tuple[int, int] | None = None
    ):
        super().__init__(2 * hidden_size, num_actions, lstm_layers)
        count = _count(marks_shape)
        self.encoder = sparse_encoder(count, hidden_size)
        del self.policy, self.baseline
        self.head = Linear(hidden_size, num_actions + 1, gain=0.01)  # the logits, then the value
        self.mirrored = np.append(np.arange(count).reshape(marks_shape)[::-1], -1)  # the last entry ends a list
        outputs = torch.eye(num_actions + 1)
        tally = torch.cat([outputs, outputs[[codes.RIGHT, codes.LEFT, *range(2, num_actions + 1)]]]) / 2**0.5
        self.tally = nn.Buffer(tally, persistent=False)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        marks = inputs["marks"].flatten(0, 1).numpy(force=True)
        return self.encoder(_with_mirror_images(marks, self.mirrored)).view(len(marks), -1), None

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mirror image's half of the features votes with left and right exchanged."""
        votes = self.head(features.view(2 * len(features), -1)).view(len(features), -1) @ self.tally
        logits, value = votes.split_with_sizes((self.num_actions, 1), dim=1)
        return logits, value


@kernel(nogil=True)
def _with_mirror_images(marks: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """[N, K] -> [2N, K], each row followed by its mirror image."""
    both = np.empty((2 * len(marks), marks.shape[1]), np.int32)
    for n in range(len(marks)):
        for k in range(marks.shape[1]):
            both[2 * n, k], both[2 * n + 1, k] = marks[n, k], mirrored[marks[n, k]]
            if marks[n, k] < 0:
                break
    return both
