"""Actor-critic networks with TorchBeast's calling convention."""

import math
from collections.abc import Callable
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.envs.batch import FrameKind
from torchbeast_ext.models.convolutions import GridConvolutions, PixelConvolutions, ResidualConvolutions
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
        features, rows = self.encode(inputs)
        if self.core:
            (features, core_state), rows = self.core.unroll(features, rows, done, core_state), None
        logits, baseline = self.heads(features)
        if rows is not None:
            logits, baseline = logits.index_select(0, rows), baseline.index_select(0, rows)
        return {"policy_logits": logits.view(*done.shape, -1), "baseline": baseline.view_as(done)}, core_state


class GridPolicy(Policy):
    """RIDE's policy: three convolutions on the raw codes, and two dense layers. It has RIDE's parameter names."""

    kinds = (*CODES, "planes")

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int):
        super().__init__(hidden_size, num_actions, lstm_layers)
        self.feat_extract = GridConvolutions(observation_shape, (32, 32, 32))
        self.fc = dense(self.feat_extract.width, hidden_size, hidden_size)

    def encode(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        return on_distinct(lambda frames: self.fc(self.feat_extract(frames.float())), inputs["frame"].flatten(0, 1))


class PixelPolicy(Policy):
    """MonoBeast's Atari policy: the features of the image, joined by the last reward and action."""

    kinds = ("image",)

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, lstm_layers: int) -> None:
        super().__init__(512 + 1 + num_actions, num_actions, lstm_layers, policy_gain=0.01)
        self.feat_extract = PixelConvolutions(observation_shape)
        self.fc = dense(self.feat_extract.width, 512)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        seen = self.fc(self.feat_extract(inputs["frame"].flatten(0, 1)))
        action = F.one_hot(inputs["last_action"].flatten(), self.num_actions).float()
        return torch.cat([seen, inputs["reward"].reshape(-1, 1).clamp(-1, 1), action], dim=1), None


class ResidualPolicy(Policy):
    """PolyBeast's Atari policy: the features of the image, joined by the last reward."""

    kinds = ("image",)

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, lstm_layers: int) -> None:
        super().__init__(256 if lstm_layers else 256 + 1, num_actions, lstm_layers, policy_gain=0.01)
        self.core = EpisodicLSTM(256 + 1, 256, lstm_layers) if lstm_layers else None
        self.feat_extract = ResidualConvolutions(observation_shape)
        self.fc = dense(self.feat_extract.width, 256)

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
