"""An LSTM layer's recurrence, by hand. Only its own product runs once a step: the weight gradient runs once in all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.ops.dense import product, weight_gradient
from torchbeast_ext.ops.squashing import OPTIONS, sigmoid, tanh
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.system.compiling import kernel

Array = np.ndarray
_ONE = np.float32(1)


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, drive: Tensor, weight: Tensor, rows: Array, keep: Array, h: Array, c: Array, half: bool
    ) -> Tensor:
        """The outputs [T·B, H]. The state, each [B, H], is moved on in place.

        `drive[rows]` is each step's input product, [T, B, 4H]. `keep` [T, B] is 0 where the state is zeroed, else 1.
        """
        drives, gates = drive.detach().numpy(), np.empty((*rows.shape, len(weight)), np.float32)
        hs, cs = np.empty((2, len(rows) + 1, *h.shape), np.float32)
        hs[0], cs[0] = h, c
        with fixed_weights():
            for t, kept in enumerate(keep[..., None]):
                fed_back = product(torch.from_numpy(hs[t]), weight, None, half).numpy()
                np.add(drives[rows[t]], np.multiply(fed_back, kept, fed_back), gates[t])
                np.multiply(cs[t], kept, cs[t + 1])
                advance(gates[t], hs[t + 1], cs[t + 1])
        h[:], c[:] = hs[-1], cs[-1]
        ctx.save_for_backward(weight)
        ctx.tape = drives.shape, rows, keep, gates, hs, cs, half
        return torch.from_numpy(hs[1:].reshape(rows.size, -1))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        drive_shape, rows, keep, gates, hs, cs, half = ctx.tape
        transposed, from_output = ctx.saved_tensors[0].t(), grads[0].contiguous().numpy().reshape(hs[1:].shape)
        to_drive, to_product = np.zeros(drive_shape, np.float32), np.empty_like(gates)
        to_h, to_c = np.zeros((2, *hs.shape[1:]), np.float32)
        with fixed_weights():
            for t in reversed(range(len(keep))):
                _retreat(from_output[t] + to_h, to_c, to_drive, to_product[t], rows[t], keep[t], gates[t], cs[t:])
                if t:
                    to_h = product(torch.from_numpy(to_product[t]), transposed, None, half).numpy()
        to_weight = weight_gradient(
            torch.from_numpy(to_product).flatten(0, 1), torch.from_numpy(hs[:-1]).flatten(0, 1), half
        )
        return torch.from_numpy(to_drive), to_weight, None, None, None, None, None


@kernel(**OPTIONS)
def advance(gates: Array, hs: Array, cs: Array) -> None:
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
def _retreat(
    to_h: Array, to_c: Array, to_drive: Array, to_product: Array, rows: Array, keep: Array, gates: Array, cs: Array
) -> None:
    """Carry the gradient back through the step from `cs[0]` to `cs[1]`, into `to_c`, `to_drive` and `to_product`."""
    width = cs.shape[2]
    for b in range(cs.shape[1]):
        kept, gate, out, driven = keep[b], gates[b], to_product[b], to_drive[rows[b]]
        i, f, g, o = gate[:width], gate[width : 2 * width], gate[2 * width : 3 * width], gate[3 * width :]
        di, df, dg, do = out[:width], out[width : 2 * width], out[2 * width : 3 * width], out[3 * width :]
        before, c, dh, dc = cs[0, b], cs[1, b], to_h[b], to_c[b]
        for j in range(width):
            squashed, total = tanh(c[j]), dh[j]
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
