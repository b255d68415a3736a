"""What a server answers. Each stream has environments of its own, and a fault ends that stream alone."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import grpc
import numpy as np

from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import EnvironmentFailure, UsageError
from torchbeast_ext.remote import codec, protocol
from torchbeast_ext.remote.codec import Malformed
from torchbeast_ext.remote.protocol import messages
from torchbeast_ext.system import randomness

MAX_ENVS = {"compiled": 2**16, "gymnasium": 2**10}  # on one stream
Stream = Callable[[Iterator[bytes]], Iterator[bytes]]


def handler(factory: EnvFactory, options: dict[str, Any], num_servers: int) -> grpc.GenericRpcHandler:
    """`options` are those that `factory` was made with."""
    fields = (
        options | codec.encode_task(factory.task) | {"engine": factory.engine, "episodic_life": factory.episodic_life}
    )
    description = messages.Description(**fields, code=factory.code, num_servers=num_servers)
    methods = {
        protocol.DESCRIBE: grpc.unary_unary_rpc_method_handler(lambda *_: description.SerializeToString()),
        protocol.SINGLE: _reporting(lambda actions: _single(factory, actions)),
        protocol.BATCH: _reporting(lambda commands: batch(factory, commands)),
    }
    return grpc.method_handlers_generic_handler(protocol.SERVICE, methods)


def _reporting(stream: Stream) -> grpc.RpcMethodHandler:
    def answer(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        try:
            yield from stream(requests)
        except (Malformed, UsageError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except EnvironmentFailure as error:
            context.abort(grpc.StatusCode.INTERNAL, str(error)[:1000])

    return grpc.stream_stream_rpc_method_handler(answer)


def _single(factory: EnvFactory, actions: Iterator[bytes]) -> Iterator[bytes]:
    """Upstream's stream. The server speaks first, and no message carries a seed."""

    def message(frames: np.ndarray, reward: float, done: bool) -> bytes:
        counters = {"episode_step": length, "episode_return": total}
        step = messages.Step(observation=codec.encode_array(frames[0]), reward=reward, done=done, **counters)
        return step.SerializeToString()

    length, total = 0, 0.0
    with closing(factory.batch(1, Request())) as env:
        yield message(env.reset(secrets.randbits(31))["frame"], 0.0, True)
        for data in actions:
            action = codec.decode_nest(codec.parse(messages.Action, data).nest_action)
            if not isinstance(action, np.ndarray) or action.dtype.kind not in "iu":
                raise Malformed("actions must be whole numbers")
            step = env.step(codec.decode_actions(action.astype("<i8").tobytes(), 1, factory.task.num_actions))
            reward, done = float(step.reward[0]), bool(step.terminated[0] or step.truncated[0])
            length, total = length + 1, total + reward
            yield message(step.observation["frame"], reward, done)
            if done:
                length, total = 0, 0.0


def batch(factory: EnvFactory, commands: Iterator[bytes], most: int | None = None) -> Iterator[bytes]:
    """The first command opens and seeds the batch. Each later one steps, seeds, saves or restores it."""
    command = codec.parse(messages.Command, next(commands, b""))
    count, request = command.open.num_envs, codec.decode_request(command.open)
    if not 1 <= count <= (most or MAX_ENVS[factory.engine]):
        raise Malformed(f"a stream must open with 1 to {MAX_ENVS[factory.engine]:,} environments, not {count:,}")
    layout = codec.Layout(factory.task, request.extras, count)
    factory.check(request)
    randomness.seed_all(command.seed)
    with closing(factory.batch(count, request)) as envs:
        yield layout.encode(envs.reset(command.seed))
        restored, size = (
            bytearray(),
            codec.state_record(count).itemsize if envs.saves_episodes else protocol.MAX_STEP_BYTES,
        )
        for data in commands:
            command = codec.parse(messages.Command, data)
            if command.HasField("seed"):
                yield layout.encode(envs.reset(command.seed))
            elif command.save:
                yield codec.encode_state(envs.state_dict() or {})
            elif command.restore:
                restored += command.restore
                if len(restored) >= size or (not envs.saves_episodes and restored.endswith(b"\n")):
                    envs.load_state_dict(codec.decode_state(bytes(restored), count, envs.saves_episodes))
                    restored.clear()
                yield b""
            else:
                yield layout.encode(envs.step(codec.decode_actions(command.actions, count, factory.task.num_actions)))
