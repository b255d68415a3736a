"""The messages, beside an independent peer."""

import numpy as np
import pytest
import upstream_peer as peer
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import TASK

from torchbeast_ext import UsageError
from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.remote import addresses, codec
from torchbeast_ext.remote.batches import decode_upstream_step
from torchbeast_ext.remote.protocol import messages

seeded = settings(max_examples=300, derandomize=True, database=None, deadline=None)
ACTION_3 = bytes.fromhex("120e0a0c08071a080300000000000000")
FIRST_STEP = bytes.fromhex("0a0b0a0908021201021a020102150000000018012000" + "2d00000000")
leaves = arrays.arrays(st.sampled_from(list(peer.DTYPES.values())), arrays.array_shapes(min_dims=0, max_side=3))
nests = st.recursive(
    leaves,
    lambda part: (
        st.lists(part, min_size=1, max_size=3).map(tuple)
        | st.dictionaries(st.text(max_size=3), part, min_size=1, max_size=3)
    ),
    max_leaves=5,
)


def test_both_ends_write_upstreams_example_bytes():
    frame = np.array([1, 2], np.uint8)
    assert (
        messages.Action(nest_action=codec.encode_array(np.array(3))).SerializeToString() == peer.action(3) == ACTION_3
    )
    ours = messages.Step(observation=codec.encode_array(frame), reward=0, done=True, episode_step=0, episode_return=0)
    assert ours.SerializeToString() == peer.step(frame, 0, True, 0, 0) == FIRST_STEP


@seeded
@given(nests)
def test_any_nest_from_the_peer_is_read_back(nest):
    np.testing.assert_equal(decode_upstream_step(peer.step(nest, 0.5, False, 1, 0.5)), (nest, 0.5, False))


@st.composite
def damaged(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 4)) :]


def a_batch_step():
    source, extras = EnvFactory("MiniGrid-MultiRoom-N2-S4-v0", view_size=3), {"frame_key"}
    envs = source.batch(2, Request(extras))
    envs.reset(0)
    step = [envs.step(np.array([0, 1])) for _ in range(40)][-1]
    return codec.Layout(source.task, extras, 2), step


def test_a_batch_step_keeps_the_last_observations():
    layout, step = a_batch_step()
    assert step.truncated.all()
    np.testing.assert_equal(layout.decode_step(layout.encode(step)), step)


LAYOUT, STEP = a_batch_step()
DESCRIPTION = messages.Description(**codec.encode_task(TASK)).SerializeToString()


@seeded
@given(st.binary(max_size=40) | damaged(FIRST_STEP) | damaged(LAYOUT.encode(STEP)) | damaged(DESCRIPTION))
def test_any_bytes_give_a_checked_result_or_malformed(data):
    def step():
        frames = LAYOUT.decode_step(data).successor["frame"]
        assert frames.shape == (2, 3, 3, 3)
        assert (frames < (11, 6, 4)).all()

    def task():
        assert codec.decode_task(codec.parse(messages.Description, data)).num_actions > 0

    def command():
        codec.decode_request(codec.parse(messages.Command, data).open)

    for decode in (step, task, command, lambda: decode_upstream_step(data)):
        try:  # noqa: SIM105
            decode()
        except codec.Malformed:
            pass


def leaf(dtype, shape, data):
    return messages.ArrayNest(array={"dtype": dtype, "shape": shape, "data": data})


def nested(depth):
    return messages.ArrayNest(vector=[nested(depth - 1)]) if depth else leaf(2, [], b"x")


@pytest.mark.parametrize(
    ("nest", "message"),
    [
        (leaf(17, [], bytes(8)), "dtype number 17"),
        (leaf(7, [2], bytes(8)), "8 bytes, not 16"),
        (leaf(2, [-1, -1], b"x"), "below 1"),
        (leaf(2, [2**40, 2**40], b""), "values"),
        (leaf(2, [1] * 9, b"x"), "8 axes"),
        (messages.ArrayNest(), "empty"),
        (nested(20), "8 levels"),
        (messages.ArrayNest(vector=[leaf(2, [], b"x")] * 300), "256 arrays"),
    ],
)
def test_a_nest_past_the_limits_is_refused(nest, message):
    with pytest.raises(codec.Malformed, match=message):
        codec.decode_nest(nest)


def test_addresses_are_numbered_as_upstreams():
    def targets(basename):
        return [address.target for address in addresses.numbered(basename, 2, None)]

    assert targets("unix:/tmp/polybeast") == ["unix:/tmp/polybeast.0", "unix:/tmp/polybeast.1"]
    assert targets("[::1]:5000") == ["[::1]:5000", "[::1]:5001"]


@pytest.mark.parametrize("basename", ["0.0.0.0:5000", "[::]:5000", "node:5000", "localhost.example:5000"])
def test_only_loopback_goes_without_tls(basename):
    with pytest.raises(UsageError, match="not loopback"):
        addresses.numbered(basename, 1, None)


@pytest.mark.parametrize(
    "basename", ["/tmp/x", "unix-abstract:x", "localhost:0", "localhost:65535", "unix:/" + "x" * 200]
)
def test_a_bad_address_is_refused(basename):
    with pytest.raises(UsageError):
        addresses.numbered(basename, 2, None)
