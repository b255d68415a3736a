"""An LSTM that forgets at the start of each episode."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.ops.dense import linear, precision, product
from torchbeast_ext.ops.dispatch import Op, undocumented
from torchbeast_ext.ops.recurrence import Recurrence, advance
from torchbeast_ext.ops.weights import derived

State = tuple[Tensor, ...]
Layers = list[list[Tensor]]
Unrolled = tuple[Tensor, State]

WIDEST_IN_ONE_CALL = 256  # torch adds up the weight gradient at every step, which is slow once that outgrows the cache

# What two extra inputs add to the input, forget, candidate and output gates: one wipes the cell, and one holds it.
_OVERRIDES = 1e20 * torch.tensor([[-1.0, -1.0], [-1.0, 1.0], [0.0, 0.0], [0.0, 0.0]])


@Op
def lstm(x: Tensor, rows: Tensor | None, done: Tensor, state: State, layers: Layers, half: bool) -> Unrolled:
    """Run T steps, zeroing the state before each step that has `done`.

    Args:
        x: [N, I] inputs.
        rows: [T·B] the row of `x` for each step, or None if they are in order.
        done: [T, B] bool.
        state: h and c, each [layers, B, H].
        layers: `nn.LSTM.all_weights`.
        half: allows rounding to bfloat16, where that is faster.

    Returns:
        [T·B, H] outputs, and the new state. No gradient passes through a state, in or out.
    """
    x, last = x if rows is None else x[rows], []
    for (input_weight, hidden_weight, input_bias, hidden_bias), h, c in zip(layers, *state, strict=True):
        drives, outputs = F.linear(x, input_weight, input_bias).unflatten(0, done.shape), []
        for drive, keep in zip(drives, ~done.unsqueeze(2), strict=True):
            i, f, g, o = (drive + F.linear(h * keep, hidden_weight, hidden_bias)).chunk(4, dim=1)
            c = f.sigmoid() * c * keep + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(h)
        x = torch.cat(outputs)
        last.append((h.detach(), c.detach()))
    return x, tuple(map(torch.stack, zip(*last, strict=True)))


@lstm.on_cpu
def _lstm(x: Tensor, rows: Tensor | None, done: Tensor, state: State, layers: Layers, half: bool) -> Unrolled:
    if len(done) == 1 and not torch.is_grad_enabled():
        return _one_step(x if rows is None else x[rows], done.numpy()[0], state, layers, half)
    index = np.arange(len(x)) if rows is None else rows.numpy()
    if state[0].shape[2] <= WIDEST_IN_ONE_CALL and undocumented("lstm"):
        return _in_one_call(x, index, done.numpy(), state, layers, half)
    (h, c), keep = (part.numpy().copy() for part in state), np.ascontiguousarray(~done.numpy(), np.float32)
    for layer, (input_weight, hidden_weight, input_bias, hidden_bias) in enumerate(layers):
        drive = linear(x, input_weight, input_bias + hidden_bias, half)
        x = Recurrence.apply(drive, hidden_weight, index.reshape(keep.shape), keep, h[layer], c[layer], half)
        index = np.arange(len(x))
    return x, (torch.from_numpy(h), torch.from_numpy(c))


def _one_step(x: Tensor, done: np.ndarray, state: State, layers: Layers, half: bool) -> Unrolled:
    """For acting: one product a layer."""
    (h, c), below = (part.numpy().copy() for part in state), x.numpy()
    if len(starting := done.nonzero()[0]):
        h[:, starting] = c[:, starting] = 0
    for layer, weights in enumerate(layers):
        weight, bias = derived(weights[0], partial(_joined, *weights))
        gates = product(torch.from_numpy(np.concatenate([below, h[layer]], axis=1)), weight, bias, half)
        advance(gates.numpy(), below := h[layer], c[layer])
    return torch.from_numpy(below), (torch.from_numpy(h), torch.from_numpy(c))


def _joined(input_weight: Tensor, hidden_weight: Tensor, input_bias: Tensor, hidden_bias: Tensor) -> State:
    return torch.cat([input_weight, hidden_weight], dim=1), input_bias + hidden_bias


def _in_one_call(x: Tensor, rows: np.ndarray, done: np.ndarray, state: State, layers: Layers, half: bool) -> Unrolled:
    """torch's own LSTM, which leaves Python to the other threads but cannot forget.

    So a step that wipes the cell goes before each episode, and steps that hold it fill up the shorter columns.
    """
    dtype, width, unroll = precision(half), done.shape[1], undocumented("lstm")
    times = np.arange(len(done))[:, None] + done.cumsum(0) - done[0]  # [T, B] of each real step
    places, length = (times * width + np.arange(width)).ravel(), times.max() + 1
    overrides = np.tile([0, 1], length * width).reshape(-1, 2)
    overrides[places], overrides[places[width:][done[1:].ravel()] - width] = 0, (1, 0)
    sources = np.zeros(length * width, np.int64)
    sources[places] = rows
    extra, kept = torch.from_numpy(overrides).to(dtype), torch.from_numpy(~done[:1, :, None])

    x, last = x.to(dtype).index_select(0, torch.from_numpy(sources)), []
    for (input_weight, *others), h, c in zip(layers, *state, strict=True):
        weights = torch.cat([input_weight, _OVERRIDES.repeat_interleave(h.shape[1], 0)], dim=1), *others
        steps, start = torch.cat([x, extra], dim=1).view(length, width, -1), ((h * kept).to(dtype), c * kept)
        x, _, c = unroll(steps, start, [w.to(dtype) for w in weights], True, 1, 0.0, False, False, False)
        x = x.flatten(0, 1)
        last.append((x.detach()[places[-width:]].float(), c.detach()[0].float()))
    return x.index_select(0, torch.from_numpy(places)).float(), tuple(map(torch.stack, zip(*last, strict=True)))
