"""An LSTM that forgets at the start of each episode."""

from typing import Any

import torch
from torch import Tensor, nn

from torchbeast_ext.ops.lstm import lstm
from torchbeast_ext.ops.weights import derived

CoreState = tuple[Tensor, ...]


class EpisodicLSTM(nn.LSTM):
    allows_half = False  # whether its products may be in bfloat16

    def initial_state(self, batch_size: int) -> CoreState:
        return tuple(torch.zeros(self.num_layers, batch_size, self.hidden_size) for _ in range(2))

    def unroll(self, x: Tensor, rows: Tensor | None, done: Tensor, state: CoreState) -> tuple[Tensor, CoreState]:
        """[N, I] inputs -> [T·B, H] outputs and the new state. The op describes the arguments."""
        layers: Any = derived(self, lambda: self.all_weights)
        return lstm(x, rows, done, state, layers, self.allows_half)
