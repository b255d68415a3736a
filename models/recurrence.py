"""An LSTM layer's recurrence, by hand. Only its own product runs once a step: the weight gradient runs once in all."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.compiling import kernel
from torchbeast_ext.models.layers import fixed_weights, product, weight_gradient
from torchbeast_ext.models.squashing import OPTIONS, sigmoid, tanh

_ONE = np.float32(1)


def recur(
    drive: Tensor, rows: Tensor | None, weight: Tensor, done: Tensor, h: np.ndarray, c: np.ndarray, half: bool
) -> Tensor:
    """The outputs [T·B, H]. `drive[rows]` is each step's input product. The state, each [B, H], is moved on."""
    tape = _run(drive.detach().numpy(), weight, rows, done, h, c, half)
    outputs, h[:], c[:] = torch.from_numpy(tape.hs[1:]).flatten(0, 1), tape.hs[-1], tape.cs[-1]
    return _Recurrence.apply(drive, weight, outputs, tape, half) if drive.requires_grad else outputs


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
    with fixed_weights():
        for t in range(steps):
            fed_back = product(torch.from_numpy(hs[t]), weight, None, half).numpy()
            np.add(drive[index[t]], np.multiply(fed_back, keep[t, :, None], fed_back), tape.gates[t])
            np.multiply(cs[t], keep[t, :, None], cs[t + 1])
            advance(tape.gates[t], hs[t + 1], cs[t + 1])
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


@kernel(**OPTIONS)
def advance(gates: np.ndarray, hs: np.ndarray, cs: np.ndarray) -> None:
    """One step, in place. The gates [B, 4H] get their activations, the cells [B, H] move on, and `hs` is written."""
    width = hs.shape[1]
    for b in range(len(hs)):
        gate, h, c = gates[b], hs[b], cs[b]
        i, f, g, o = gate[:width], gate[width : 2 * width], gate[2 * width : 3 * width], gate[3 * width :]
        for squashed in (i, f, o):
            for j in range(width):
                squashed[j] = sigmoid(squashed[j])
        for j in range(width):
            g[j] = tanh(g[j])
        for j in range(width):
            c[j] = f[j] * c[j] + i[j] * g[j]
        for j in range(width):
            h[j] = o[j] * tanh(c[j])


@kernel(**OPTIONS)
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
            squashed, total = tanh(c[j]), dy[j] + dh[j]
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
