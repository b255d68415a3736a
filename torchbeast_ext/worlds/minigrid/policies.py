"""Small networks on one-hot features of MiniGrid's cells."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.fields import Field
from torchbeast_ext.errors import UsageError
from torchbeast_ext.models.dynamics import Embedding
from torchbeast_ext.models.layers import Linear, Normalised, SparseLinear
from torchbeast_ext.models.policies import CODES, Inputs, Policy
from torchbeast_ext.ops.sparse import with_images
from torchbeast_ext.ops.symbols import cell_features, centred_features

FEATURES_PER_CELL = codes.NUM_OBJECTS * codes.NUM_STATES + codes.NUM_COLOURS
REACH = 4  # of the window around the agent
CENTRED_FEATURES = (2 * REACH + 1) ** 2 * (FEATURES_PER_CELL + 1) + codes.NUM_OBJECTS  # of cells and goal


def feature_table(*ignored: int) -> Tensor:
    """[*VOCABULARIES, 2] a cell's features: its object and state, and a thing's colour. `ignored` objects have none."""
    kind, colour, state = torch.meshgrid(*map(torch.arange, codes.VOCABULARIES), indexing="ij")
    table = torch.stack([codes.NUM_COLOURS + kind * codes.NUM_STATES + state, colour.where(kind > codes.WALL, -1)], 3)
    table[list(ignored)] = -1
    return table.int()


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
        self.table = nn.Buffer(feature_table(codes.UNSEEN), persistent=False)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        action = last_action(inputs, self.num_actions)
        return self.encoder(cell_features(inputs["frame"], action, self.table, FEATURES_PER_CELL)), None


def last_action(inputs: Inputs, num_actions: int) -> Tensor:
    """[T, B], with `num_actions` at the start of an episode."""
    return inputs["last_action"].masked_fill(inputs["done"], num_actions)


class MarksPolicy(Policy):
    """Reads `inputs["marks"]`, int16 [T, B, K]: the numbers of the active features, ended by −1."""

    reads = ("marks", "done")

    def __init__(
        self, num_actions: int, hidden_size: int, lstm_layers: int, marks_shape: tuple[int, int] | None = None
    ):
        super().__init__(hidden_size, num_actions, lstm_layers, policy_gain=0.01)
        self.encoder = sparse_encoder(math.prod(_shape(marks_shape)), hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        return self.encoder(inputs["marks"].flatten(0, 1).int()), None


def _shape(marks_shape: tuple[int, int] | None) -> tuple[int, int]:
    if marks_shape is None:
        raise UsageError("this policy reads the notes that only scout and csg take")
    return marks_shape


class MirrorPolicy(Policy):
    """Reads `inputs["marks"]` and its mirror image with the same weights, so what holds left also holds right.

    A mark is one of `marks_shape` = (columns, kinds of mark), numbered in that order. Columns run from left to right.
    """

    reads = ("marks", "done")

    def __init__(
        self, num_actions: int, hidden_size: int, lstm_layers: int, marks_shape: tuple[int, int] | None = None
    ):
        super().__init__(2 * hidden_size, num_actions, lstm_layers)
        count = math.prod(_shape(marks_shape))
        self.encoder = sparse_encoder(count, hidden_size)
        del self.policy, self.baseline
        self.head = Linear(hidden_size, num_actions + 1, gain=0.01)  # the logits, then the value
        self.mirrored = nn.Buffer(torch.arange(count).view(_shape(marks_shape)).flip(0).flatten(), persistent=False)
        outputs = torch.eye(num_actions + 1)
        tally = torch.cat([outputs, outputs[[codes.RIGHT, codes.LEFT, *range(2, num_actions + 1)]]]) / 2**0.5
        self.tally = nn.Buffer(tally, persistent=False)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        marks = inputs["marks"].flatten(0, 1)
        return self.encoder(with_images(marks, self.mirrored)).view(len(marks), -1), None

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mirror image's half of the features votes with left and right exchanged."""
        votes = self.head(features.view(2 * len(features), -1)).view(len(features), -1) @ self.tally
        logits, value = votes.split_with_sizes((self.num_actions, 1), dim=1)
        return logits, value


class CentredPolicy(Policy):
    """Reads the grid turned to face as the agent does. Walls count within 4 cells; further things lie on that rim."""

    kinds = ("view",)

    def __init__(self, num_actions: int, hidden_size: int, lstm_layers: int, with_goal: bool = False) -> None:
        super().__init__(hidden_size, num_actions, lstm_layers, policy_gain=0.01)
        self.encoder = sparse_encoder(CENTRED_FEATURES + num_actions + 1, hidden_size)
        tables = feature_table(), feature_table(codes.EMPTY), feature_table(codes.EMPTY, codes.WALL)
        self.tables = nn.Buffer(torch.stack(tables), persistent=False)
        self.reads = ("grid", "frame", "done", "last_action", *["goal"] * with_goal)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        grids, action = inputs["grid"], last_action(inputs, self.num_actions)
        carried = codes.ahead_and_carried(inputs["frame"]).select(-2, 1)
        goals = inputs["goal"] if "goal" in self.reads else torch.full_like(action, -1)
        active = centred_features(grids, carried, goals, action, self.tables, FEATURES_PER_CELL, codes.AGENT, REACH)
        return self.encoder(active), None


class NormalisedEmbedding(nn.Module):
    """[N, *observation_shape] -> [N, D], of norm 1: it can neither shrink to nothing nor grow, so one β suits it."""

    def __init__(self, observation_shape: tuple[int, ...], kind: str, embedding_size: int, frame_field: Field) -> None:
        super().__init__()
        self.reads_codes = kind in ("view", "cells", "whole")
        self.first: nn.Module
        if self.reads_codes:
            self.table = nn.Buffer(feature_table(codes.UNSEEN), persistent=False)
            count = math.prod(observation_shape) // 3 * FEATURES_PER_CELL + 1
            self.first, width = SparseLinear(count, embedding_size, std=0.1), embedding_size
        else:
            self.first = Embedding(observation_shape, kind, embedding_size, frame_field)
            width = self.first(torch.from_numpy(np.zeros((1, *observation_shape), frame_field.dtype))).shape[1]
        self.rest = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), Linear(width, embedding_size))

    def forward(self, frames: Tensor) -> Tensor:
        if self.reads_codes:
            constant = frames.new_zeros(len(frames), dtype=torch.int64)
            frames = cell_features(frames, constant, self.table, FEATURES_PER_CELL)
        x = self.rest(self.first(frames))
        return F.layer_norm(x, x.shape[1:]) / math.sqrt(x.shape[1])
