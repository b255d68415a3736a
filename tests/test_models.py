"""The layers beside their `torch.nn` twins, and the networks beside their papers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.models.convolutions import GridConvolutions
from torchbeast_ext.models.dynamics import Embedding, ForwardModel, InverseModel
from torchbeast_ext.models.layers import Linear, Normalised, SparseLinear, Tanh
from torchbeast_ext.models.lstm import EpisodicLSTM
from torchbeast_ext.models.policies import GridPolicy
from torchbeast_ext.ops.dense import precision
from torchbeast_ext.ops.distinct import distinct
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.system.hashing import hash_rows
from torchbeast_ext.worlds.minigrid.policies import feature_table

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def assert_twins(fast, slow, tensors):
    """The same values, and the same gradients for `tensors`."""
    torch.testing.assert_close(fast, slow, atol=2e-5, rtol=1e-4)
    direction = torch.randn_like(slow) / slow.numel() ** 0.5
    gradients = [torch.autograd.grad(output, tensors, direction) for output in (fast, slow)]
    torch.testing.assert_close(*gradients, atol=2e-5, rtol=1e-3)


def stepped_lstm(lstm, x, done, state):
    outputs = []
    for row, starts in zip(x, done, strict=True):
        output, state = nn.LSTM.forward(lstm, row[None], tuple(part * ~starts[None, :, None] for part in state))
        outputs.append(output[0])
    return torch.cat(outputs), state


@quick
@given(st.integers(1, 9), st.sampled_from([1, 3, 32]), st.sampled_from([5, 128, 264]), st.integers(1, 2), st.booleans())
def test_lstm(steps, batch, width, layers, repeated):
    torch.manual_seed(steps)
    lstm = EpisodicLSTM(7, width, layers)
    x = (4 * torch.randn(4 if repeated else steps * batch, 7)).requires_grad_()
    rows = torch.randint(4, (steps * batch,)) if repeated else None
    done, state = torch.rand(steps, batch) < 0.3, tuple(torch.randn(2, layers, batch, width))
    fast, fast_state = lstm.unroll(x, rows, done, state)
    slow, slow_state = stepped_lstm(lstm, (x[rows] if repeated else x).view(steps, batch, 7), done, state)
    assert_twins(fast, slow, [x, *lstm.parameters()])
    torch.testing.assert_close(fast_state, slow_state, atol=1e-5, rtol=1e-4)
    with fixed_weights():
        for t, step in enumerate((x[rows] if repeated else x).split(batch)):
            acted, state = lstm.unroll(step, None, done[t : t + 1], state)
    torch.testing.assert_close((acted, state), (slow[-batch:], slow_state), atol=1e-5, rtol=1e-4)


def test_lstm_saturates_and_passes_nan_on():
    lstm, done = EpisodicLSTM(1, 8, 1), torch.zeros(1, 3, dtype=torch.bool)
    x = torch.tensor([[1e6], [-1e6], [torch.nan]])
    fast, slow = (
        lstm.unroll(x, None, done, lstm.initial_state(3)),
        stepped_lstm(lstm, x[None], done, lstm.initial_state(3)),
    )
    torch.testing.assert_close(fast, slow, equal_nan=True)


def test_a_cache_keeps_rearranged_weights_between_blocks():
    lstm, cache = EpisodicLSTM(3, 4, 2), {}
    arguments = torch.randn(2, 3), None, torch.zeros(1, 2, dtype=torch.bool), lstm.initial_state(2)

    def act(cache):
        with fixed_weights(cache):
            return lstm.unroll(*arguments)[0]

    before = act(cache)
    nn.init.normal_(lstm.weight_ih_l0)
    assert torch.equal(act(cache), before)
    assert not torch.equal(act(None), before)


@pytest.mark.parametrize("shape", [(3, 3, 3), (7, 7, 3), (9, 5, 1), (11, 11, 3)])
def test_convolutions_as_matrices_follow_the_weights(shape):
    net, x = GridConvolutions(shape, (32, 32, 8)), torch.randn(40, *shape)
    for _ in range(2):
        for parameter in net.parameters():
            nn.init.normal_(parameter, std=0.1)
        with fixed_weights():
            fast = net(x)
        assert fast.shape == (40, net.width)
        torch.testing.assert_close(fast, nn.Sequential(*net)(x.transpose(1, 3)).flatten(1))


@pytest.mark.parametrize(("rows", "width"), [(1, 3), (600, 64), (7, 100)])
def test_normalised(rows, width):
    torch.manual_seed(0)
    net, x = Normalised(Linear(5, width), width), torch.randn(rows, 5, requires_grad=True)
    for parameter in net.parameters():
        nn.init.normal_(parameter, std=0.5)
    slow = nn.Sequential(*net)(x)
    with fixed_weights():
        torch.testing.assert_close(net(x), slow)
        assert net(x * torch.nan).isnan().all()
    assert_twins(net(x), slow, [x, *net.parameters()])


def test_tanh():
    x = torch.linspace(-20, 20, 4000).view(40, 100).t().requires_grad_()
    torch.testing.assert_close(Tanh()(x.detach()), x.tanh(), atol=5e-7, rtol=0)
    assert_twins(Tanh()(x), x.tanh(), [x])


def test_sparse_linear():
    layer = SparseLinear(6, 4, std=1)
    active = torch.tensor([[0, 5, 5], [2, -1, 3], [-1, 0, 0]], dtype=torch.int32)
    counts = torch.tensor([[1.0, 0, 0, 0, 0, 2], [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]])
    assert_twins(layer(active), counts @ layer.weight, [layer.weight])


def test_a_cell_has_a_feature_for_its_object_and_state_and_one_for_a_things_colour():
    table = feature_table(codes.UNSEEN)
    assert table[codes.DOOR, codes.BLUE, codes.LOCKED].tolist() == [6 + 4 * 4 + 2, 2]
    assert table[codes.WALL, codes.GREY, 0].tolist() == [6 + 2 * 4, -1]
    assert table[codes.UNSEEN].unique().tolist() == [-1]


@quick
@given(st.integers(1, 400), st.integers(1, 20), st.sampled_from([torch.uint8, torch.float32]))
def test_distinct(count, width, dtype):
    torch.manual_seed(count)
    rows = (torch.rand(count, width) < 0.1).to(dtype)
    kept, inverse = distinct(rows)
    assert torch.equal(rows[kept][inverse], rows)
    assert len(inverse.unique()) == len(rows.unique(dim=0))


def test_hashes_tell_near_rows_apart():
    rows = (np.arange(1, 12)[:, None, None] * np.eye(147)).astype(np.uint8).reshape(-1, 147)
    assert len(set(hash_rows(rows).tolist())) == len(rows)


@pytest.mark.parametrize("lstm_layers", [0, 1, 2])
def test_the_grid_policy_is_rides_network(lstm_layers):
    torch.manual_seed(0)
    envs = EnvFactory("MiniGrid-KeyCorridorS3R1-v0").batch(32, Request())
    envs.reset(0)
    frames = torch.tensor(
        np.array([envs.step(torch.randint(7, (32,)).numpy()).observation["frame"] for _ in range(12)])
    )
    net, done = GridPolicy((7, 7, 3), 7, 128, lstm_layers), torch.rand(12, 32) < 0.1
    outputs, _ = net({"frame": frames, "done": done}, net.initial_state(32))

    x = nn.Sequential(*net.feat_extract)(frames.flatten(0, 1).float().transpose(1, 3)).flatten(1)
    for layer in net.fc[::2]:
        x = F.linear(x, layer.weight, layer.bias).relu()
    if lstm_layers:
        x, _ = stepped_lstm(net.core, x.view(12, 32, -1), done, net.initial_state(32))
    slow = torch.cat([F.linear(x, head.weight, head.bias) for head in (net.policy, net.baseline)], dim=1)
    fast = torch.cat([outputs["policy_logits"], outputs["baseline"][..., None]], dim=2).flatten(0, 1)
    assert_twins(fast, slow, list(net.parameters()))


def test_the_networks_have_the_published_sizes():
    networks = [
        GridPolicy((7, 7, 3), 7, 1024, 2),
        Embedding((7, 7, 3), "view", 128),
        ForwardModel(128, 7),
        InverseModel(128, 7),
    ]
    sizes = [sum(parameter.numel() for parameter in network.parameters()) for network in networks]
    assert sizes == [17_904_584, 47_136, 67_712, 67_591]


def test_the_embedding_divides_the_view_by_255():
    embedding, frames = Embedding((7, 7, 3), "view", 128), torch.full((1, 7, 7, 3), 255, dtype=torch.uint8)
    torch.testing.assert_close(embedding(frames), embedding.feat_extract(torch.ones(1, 7, 7, 3)))


@pytest.mark.parametrize("width", [256, 264])
def test_an_lstm_in_bfloat16_stays_close(width):
    torch.manual_seed(0)
    lstm, x, done, results = EpisodicLSTM(256, width), torch.randn(640, 256), torch.rand(20, 32) < 0.1, []
    for half in (False, True):
        lstm.allows_half = half
        y = lstm.unroll(x, None, done, lstm.initial_state(32))[0]
        results.append([y, *torch.autograd.grad(y.square().sum(), list(lstm.parameters()))])
    errors = [((exact - half).norm() / exact.norm()).item() for exact, half in zip(*results, strict=True)]
    assert (min(errors) > 0) == (precision(half=True) == torch.bfloat16)
    assert max(errors) < 0.01
