"""Actor-critic networks with TorchBeast's calling convention."""

import math
from collections.abc import Callable
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.envs.fields import Field
from torchbeast_ext.envs.task import FrameKind
from torchbeast_ext.models.convolutions import GridConvolutions, PixelConvolutions, ResidualConvolutions
from torchbeast_ext.models.fields import Reader, encoder_of
from torchbeast_ext.models.layers import Linear, Normalised, dense
from torchbeast_ext.models.lstm import CoreState, EpisodicLSTM
from torchbeast_ext.ops.distinct import on_distinct

Inputs = dict[str, Tensor]
"""[T, B, ...] tensors: `frame`, `reward`, `last_action`, `done` (this row starts an episode) and any extras."""

CODES = ("view", "cells")


class Policy(nn.Module):
    """An encoder, an optional LSTM and two heads. A subclass supplies `encode`."""

    kinds: tuple[str, ...] = get_args(FrameKind)  # of frame that it can read
    reads: tuple[str, ...] = ("frame", "done", "last_action", "reward")  # learners copy only these inputs

    def __init__(self, features: int, num_actions: int, lstm_layers: int, policy_gain: float = 1.0) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.core = EpisodicLSTM(features, features, lstm_layers) if lstm_layers else None
        self.policy = Linear(features, num_actions, policy_gain)
        self.baseline = Linear(features, 1, gain=1.0)
        self.num_features = features
        self.reader: Reader | None = None

    def also_read(self, reader: Reader) -> None:
        """Two more layers then mix the other fields into the encoder's features."""
        width = self.core.input_size if self.core else self.num_features
        self.reader, self.reads = reader, (*self.reads, *(field.name for field in reader.others))
        self.join = Normalised(Linear(width + reader.width, width), width) if reader.others else nn.Identity()

    def initial_state(self, batch_size: int) -> CoreState:
        return self.core.initial_state(batch_size) if self.core else ()

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """[N, features], and the row of it for each of the T·B steps (None if they are in order)."""
        raise NotImplementedError

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.policy(features), self.baseline(features)

    def forward(self, inputs: Inputs, core_state: CoreState = ()) -> tuple[dict[str, Tensor], CoreState]:
        """Returns `policy_logits` [T, B, A] and `baseline` [T, B], and the new state. The actor does the sampling."""
        done = inputs["done"]
        inputs, others = self.reader(inputs, done.numel()) if self.reader else (inputs, [])
        features, rows = self.encode(inputs)
        if others:
            features, rows = self.join(torch.cat([features if rows is None else features[rows], *others], dim=1)), None
        if self.core:
            (features, core_state), rows = self.core.unroll(features, rows, done, core_state), None
        logits, baseline = self.heads(features)
        if rows is not None:
            logits, baseline = logits.index_select(0, rows), baseline.index_select(0, rows)
        return {"policy_logits": logits.view(*done.shape, -1), "baseline": baseline.view_as(done)}, core_state


class FieldsPolicy(Policy):
    def __init__(self, frame_field: Field, num_actions: int, hidden_size: int, lstm_layers: int) -> None:
        super().__init__(hidden_size, num_actions, lstm_layers, policy_gain=0.01)
        self.encoder = Normalised(encoder_of(frame_field, hidden_size), hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        return on_distinct(self.encoder, inputs["frame"].flatten(0, 1))


class GridPolicy(Policy):
    """RIDE's policy: three convolutions on the raw codes, and two dense layers. It has RIDE's parameter names."""

    kinds = (*CODES, "symbols", "planes")

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        super().__init__(hidden_size, num_actions, lstm_layers)
        self.feat_extract = GridConvolutions(observation_shape, (32, 32, 32))
        self.fc = dense(self.feat_extract.width, hidden_size, hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        return on_distinct(lambda frames: self.fc(self.feat_extract(frames.float())), inputs["frame"].flatten(0, 1))


class PixelPolicy(Policy):
    """MonoBeast's Atari policy: the features of the image, joined by the last reward and action."""

    kinds, default_width = ("image",), 512

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        super().__init__(hidden_size + 1 + num_actions, num_actions, lstm_layers, policy_gain=0.01)
        self.feat_extract = PixelConvolutions(observation_shape)
        self.fc = dense(self.feat_extract.width, hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        seen = self.fc(self.feat_extract(inputs["frame"].flatten(0, 1)))
        action = F.one_hot(inputs["last_action"].flatten(), self.num_actions).float()
        return torch.cat([seen, inputs["reward"].reshape(-1, 1).clamp(-1, 1), action], dim=1), None


class ResidualPolicy(Policy):
    """PolyBeast's Atari policy: the features of the image, joined by the last reward."""

    kinds, default_width = ("image",), 256

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        super().__init__(hidden_size if lstm_layers else hidden_size + 1, num_actions, lstm_layers, policy_gain=0.01)
        self.core = EpisodicLSTM(hidden_size + 1, hidden_size, lstm_layers) if lstm_layers else None
        self.feat_extract = ResidualConvolutions(observation_shape)
        self.fc = dense(self.feat_extract.width, hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        seen = self.fc(self.feat_extract(inputs["frame"].flatten(0, 1)))
        return torch.cat([seen, inputs["reward"].reshape(-1, 1).clamp(-1, 1)], dim=1), None


class TwinPolicy(Policy):
    """One encoder for the policy and one for the value. `tower` makes each: prepared frames -> [N, width]."""

    def __init__(self, tower: Callable[[], nn.Module], width: int, num_actions: int, lstm_layers: int) -> None:
        super().__init__(2 * width, num_actions, lstm_layers)
        self.towers = nn.ModuleList(tower() for _ in range(2))
        self.policy, self.baseline = Linear(width, num_actions, gain=0.01), Linear(width, 1, gain=1.0)

    def prepare(self, frames: Tensor) -> Tensor:
        return frames.flatten(1).float()

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        frames = self.prepare(inputs["frame"].flatten(0, 1))
        return torch.cat([tower(frames) for tower in self.towers], dim=1), None

    def heads(self, features: Tensor) -> tuple[Tensor, Tensor]:
        for_policy, for_value = features.chunk(2, dim=1)
        return self.policy(for_policy), self.baseline(for_value)


class VectorPolicy(TwinPolicy):
    """Two layers for the policy and two for the value, so that large returns do not swamp the policy's."""

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        def tower() -> nn.Module:
            return Normalised(nn.Linear(math.prod(observation_shape), hidden_size), hidden_size)

        super().__init__(tower, hidden_size, num_actions, lstm_layers)
