"""An LSTM that forgets at the start of each episode."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from torchbeast_ext.models.layers import HAS_BFLOAT16, derived, linear, product
from torchbeast_ext.models.recurrence import advance, recur

CoreState = tuple[Tensor, ...]
WIDEST_IN_ONE_CALL = 256  # torch adds up the weight gradient at every step, which is slow once that outgrows the cache

# What two extra inputs add to the input, forget, candidate and output gates: one wipes the cell, and one holds it.
_OVERRIDES = 1e20 * torch.tensor([[-1.0, -1.0], [-1.0, 1.0], [0.0, 0.0], [0.0, 0.0]])


class EpisodicLSTM(nn.LSTM):
    """`nn.LSTM`'s parameters and arithmetic."""

    allows_half = False  # whether its products may be in bfloat16

    def initial_state(self, batch_size: int) -> CoreState:
        return tuple(torch.zeros(self.num_layers, batch_size, self.hidden_size) for _ in range(2))

    def unroll(self, x: Tensor, rows: Tensor | None, done: Tensor, state: CoreState) -> tuple[Tensor, CoreState]:
        """Run T steps, zeroing the state before each step that has `done`.

        Args:
            x: [N, I] inputs.
            rows: [T·B] the row of `x` for each step, or None if they are in order.
            done: [T, B] bool.
            state: h and c, each [layers, B, H].

        Returns:
            [T·B, H] outputs, and the new state. No gradient passes through a state, in or out.
        """
        if not x.is_cpu:
            return self.step_by_step(x if rows is None else x[rows], done, state)
        if len(done) == 1 and not torch.is_grad_enabled():
            return self._one_step(x if rows is None else x[rows], done, state)
        if self.hidden_size <= WIDEST_IN_ONE_CALL:
            return self._in_one_call(x, np.arange(len(x)) if rows is None else rows.numpy(), done.numpy(), state)
        (h, c), half = (part.numpy().copy() for part in state), self.allows_half
        for layer, (input_weight, hidden_weight, input_bias, hidden_bias) in enumerate(self.all_weights):
            drive = linear(x, input_weight, input_bias + hidden_bias, half)
            x, rows = recur(drive, rows, hidden_weight, done, h[layer], c[layer], half), None
        return x, (torch.from_numpy(h), torch.from_numpy(c))

    def _in_one_call(self, x: Tensor, rows: np.ndarray, done: np.ndarray, state: CoreState) -> tuple[Tensor, CoreState]:
        """torch's own LSTM, which leaves Python to the other threads but cannot forget.

        So a step that wipes the cell goes before each episode, and steps that hold it fill up the shorter columns.
        """
        dtype = torch.bfloat16 if self.allows_half and HAS_BFLOAT16 else torch.float32
        width = done.shape[1]
        times = np.arange(len(done))[:, None] + done.cumsum(0) - done[0]  # [T, B] of each real step
        places, length = (times * width + np.arange(width)).ravel(), times.max() + 1
        overrides = np.tile([0, 1], length * width).reshape(-1, 2)
        overrides[places], overrides[places[width:][done[1:].ravel()] - width] = 0, (1, 0)
        sources = np.zeros(length * width, np.int64)
        sources[places] = rows
        extra, kept = torch.from_numpy(overrides).to(dtype), torch.from_numpy(~done[:1, :, None])

        x, last = x.to(dtype).index_select(0, torch.from_numpy(sources)), []
        for (input_weight, *others), h, c in zip(self.all_weights, *state, strict=True):
            weights = torch.cat([input_weight, _OVERRIDES.repeat_interleave(self.hidden_size, 0)], dim=1), *others
            steps, start = torch.cat([x, extra], dim=1).view(length, width, -1), ((h * kept).to(dtype), c * kept)
            x, _, c = torch.lstm(steps, start, [w.to(dtype) for w in weights], True, 1, 0.0, False, False, False)
            x = x.flatten(0, 1)
            last.append((x.detach()[places[-width:]].float(), c.detach()[0].float()))
        return x.index_select(0, torch.from_numpy(places)).float(), tuple(map(torch.stack, zip(*last, strict=True)))

    def _one_step(self, x: Tensor, done: Tensor, state: CoreState) -> tuple[Tensor, CoreState]:
        """For acting: one product a layer, with weights that are packed once."""
        (h, c), below, starting = (part.numpy().copy() for part in state), x.numpy(), done.numpy()[0].nonzero()[0]
        if len(starting):
            h[:, starting] = c[:, starting] = 0
        for layer in range(self.num_layers):
            weight, bias = derived((self, layer), partial(self._joined, layer))
            gates = product(torch.from_numpy(np.concatenate([below, h[layer]], axis=1)), weight, bias, self.allows_half)
            advance(gates.numpy(), below := h[layer], c[layer])
        return torch.from_numpy(below), (torch.from_numpy(h), torch.from_numpy(c))

    def _joined(self, layer: int) -> tuple[Tensor, Tensor]:
        input_weight, hidden_weight, input_bias, hidden_bias = self.all_weights[layer]
        return torch.cat([input_weight, hidden_weight], dim=1), input_bias + hidden_bias

    def step_by_step(self, x: Tensor, done: Tensor, state: CoreState) -> tuple[Tensor, CoreState]:
        """`unroll` in torch's own operations, for any device."""
        keep, last = (~done).float().unsqueeze(-1), []
        for weights, h, c in zip(self.all_weights, *state, strict=True):
            outputs = []
            for step, kept in zip(x.unflatten(0, done.shape), keep, strict=True):
                h, c = torch.lstm_cell(step, (h * kept, c * kept), *weights)
                outputs.append(h)
            x = torch.cat(outputs)
            last.append((h.detach(), c.detach()))
        return x, tuple(map(torch.stack, zip(*last, strict=True)))
