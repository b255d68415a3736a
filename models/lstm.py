"""An LSTM that forgets at the start of each episode, fused for the CPU.

Only the recurrent product runs once a step. The input product runs once for each distinct input, and the weight
gradients once for the whole rollout.
"""

from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from torchbeast_ext.models.layers import derived, fixed_weights, linear, product, weight_gradient

CoreState = tuple[Tensor, ...]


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
        (h, c), half = (part.numpy().copy() for part in state), self.allows_half
        for layer, (input_weight, hidden_weight, input_bias, hidden_bias) in enumerate(self.all_weights):
            drive = linear(x, input_weight, derived((self, layer), partial(torch.add, input_bias, hidden_bias)), half)
            tape = _run(drive.detach().numpy(), hidden_weight, rows, done, h[layer], c[layer], half)
            x, rows = torch.from_numpy(tape.hs[1:].reshape(-1, self.hidden_size)), None
            if drive.requires_grad:
                x = _Recurrence.apply(drive, hidden_weight, x, tape, half)
            h[layer], c[layer] = tape.hs[-1], tape.cs[-1]
        return x, (torch.from_numpy(h), torch.from_numpy(c))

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


class _Tape(NamedTuple):
    """One layer's pass over a rollout."""

    rows: np.ndarray  # [T, B] the row of the input product for each step
    keep: np.ndarray  # [T, B] 0 where the state is zeroed, else 1
    gates: np.ndarray  # [T, B, 4H] input, forget, candidate and output, after their activations
    hs: np.ndarray  # [T + 1, B, H]
    cs: np.ndarray  # [T + 1, B, H]


def _run(
    drive: np.ndarray, weight: Tensor, rows: Tensor | None, done: Tensor, h: np.ndarray, c: np.ndarray, half: bool
) -> _Tape:
    steps, batch, width = *done.shape, h.shape[1]
    index = (np.arange(steps * batch) if rows is None else rows.numpy()).reshape(steps, batch)
    keep = np.ascontiguousarray(~done.numpy(), np.float32)
    hs, cs = np.empty((2, steps + 1, batch, width), np.float32)
    hs[0], cs[0] = h, c
    tape = _Tape(index, keep, np.empty((steps, batch, 4 * width), np.float32), hs, cs)
    with fixed_weights() if torch.is_grad_enabled() or steps > 1 else nullcontext():
        for t in range(steps):
            _cell(product(torch.from_numpy(hs[t]), weight, None, half).numpy(), drive, t, *tape)
    return tape


class _Recurrence(torch.autograd.Function):
    """Attaches the gradient to outputs that `_run` has computed."""

    @staticmethod
    def forward(ctx: Any, drive: Tensor, weight: Tensor, outputs: Tensor, tape: _Tape, half: bool) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.tape, ctx.drive_shape, ctx.half = tape, drive.shape, half
        return outputs.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        index, keep, gates, hs, cs = ctx.tape
        transposed = ctx.saved_tensors[0].t()
        from_output = grads[0].contiguous().numpy().reshape(hs[1:].shape)
        to_drive, to_product = np.zeros(ctx.drive_shape, np.float32), np.empty_like(gates)
        to_h, to_c = np.zeros((2, *hs.shape[1:]), np.float32)
        products = torch.from_numpy(to_product)
        with fixed_weights():
            for t in reversed(range(len(keep))):
                _cell_gradient(from_output, to_h, to_c, index, keep, t, gates, cs, to_drive, to_product)
                if t:
                    to_h = product(torch.from_numpy(to_product[t]), transposed, None, ctx.half).numpy()
        to_weight = weight_gradient(products.flatten(0, 1), torch.from_numpy(hs[:-1]).flatten(0, 1), ctx.half)
        return torch.from_numpy(to_drive), to_weight, None, None, None


_ONE, _HALF = np.float32(1), np.float32(0.5)
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


@njit(inline="always")
def _tanh(x: np.float32) -> np.float32:
    """Within 3e-7 of tanh and, unlike `math.tanh`, vectorised: a Padé fraction at x/4, doubled twice."""
    x = np.float32(-9) if x < np.float32(-9) else np.float32(9) if x > np.float32(9) else x
    x *= np.float32(0.25)
    square = x * x
    above = x * (np.float32(10395) + square * (np.float32(1260) + square * np.float32(21)))
    below = np.float32(10395) + square * (np.float32(4725) + square * (np.float32(210) + square))
    above, below = np.float32(2) * above * below, above * above + below * below
    return np.float32(2) * above * below / (above * above + below * below)


@njit(inline="always")
def _sigmoid(x: np.float32) -> np.float32:
    return _HALF + _HALF * _tanh(_HALF * x)


@njit(**_OPTIONS)
def _cell(
    recurrent: np.ndarray,
    drive: np.ndarray,
    t: int,
    index: np.ndarray,
    keep: np.ndarray,
    gates: np.ndarray,
    hs: np.ndarray,
    cs: np.ndarray,
) -> None:
    """Write step t's gates (input, forget, candidate, output) and the state after it."""
    width = hs.shape[2]
    for b in range(hs.shape[1]):
        kept, gate, driven, fed_back = keep[t, b], gates[t, b], drive[index[t, b]], recurrent[b]
        for j in range(4 * width):
            gate[j] = driven[j] + kept * fed_back[j]
        i, f, g, o = gate[:width], gate[width : 2 * width], gate[2 * width : 3 * width], gate[3 * width :]
        for squashed in (i, f, o):
            for j in range(width):
                squashed[j] = _sigmoid(squashed[j])
        for j in range(width):
            g[j] = _tanh(g[j])
        before, c, h = cs[t, b], cs[t + 1, b], hs[t + 1, b]
        for j in range(width):
            c[j] = f[j] * kept * before[j] + i[j] * g[j]
        for j in range(width):
            h[j] = o[j] * _tanh(c[j])


@njit(**_OPTIONS)
def _cell_gradient(
    from_output: np.ndarray,
    to_h: np.ndarray,
    to_c: np.ndarray,
    index: np.ndarray,
    keep: np.ndarray,
    t: int,
    gates: np.ndarray,
    cs: np.ndarray,
    to_drive: np.ndarray,
    to_product: np.ndarray,
) -> None:
    """Carry the gradient back through step t, into `to_c`, `to_drive` and `to_product[t]`."""
    width = cs.shape[2]
    for b in range(cs.shape[1]):
        kept, gate, out, driven = keep[t, b], gates[t, b], to_product[t, b], to_drive[index[t, b]]
        i, f, g, o = gate[:width], gate[width : 2 * width], gate[2 * width : 3 * width], gate[3 * width :]
        di, df, dg, do = out[:width], out[width : 2 * width], out[2 * width : 3 * width], out[3 * width :]
        before, c, dy, dh, dc = cs[t, b], cs[t + 1, b], from_output[t, b], to_h[b], to_c[b]
        for j in range(width):
            squashed, total = _tanh(c[j]), dy[j] + dh[j]
            do[j] = total * squashed * o[j] * (_ONE - o[j])
            dc[j] += total * o[j] * (_ONE - squashed * squashed)
        for j in range(width):
            di[j] = dc[j] * g[j] * i[j] * (_ONE - i[j])
            dg[j] = dc[j] * i[j] * (_ONE - g[j] * g[j])
        for j in range(width):
            df[j] = dc[j] * kept * before[j] * f[j] * (_ONE - f[j])
            dc[j] *= f[j] * kept
        for j in range(4 * width):
            driven[j] += out[j]
            out[j] *= kept
