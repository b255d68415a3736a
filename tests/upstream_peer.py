"""TorchBeast's wire protocol, written from its description alone: no protobuf, and nothing from the package."""

import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue

import grpc
import numpy as np

METHOD = "/rpcenv.RPCEnvServer/StreamingEnv"
DTYPES = {
    np.dtype(name).num: name for name in ("bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64")
}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_varint(data):
    number, rest = (data[0], data[1:]) if data[0] < 128 else read_varint(data[1:])
    return (number if data[0] < 128 else number << 7 | data[0] & 127), rest


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return (
        varint(number << 3 | 5) + struct.pack("<f", value)
        if isinstance(value, float)
        else varint(number << 3) + varint(value)
    )


def fields(data):
    found = {}
    while data:
        tag, data = read_varint(data)
        if tag & 7 == 5:
            value, data = struct.unpack("<f", data[:4])[0], data[4:]
        else:
            value, data = read_varint(data)
            if tag & 7 == 2:
                value, data = data[:value], data[value:]
        found[tag >> 3] = value
    return found


def nest(value):
    if isinstance(value, dict):
        return b"".join(field(3, field(1, key.encode()) + field(2, nest(part))) for key, part in value.items())
    if isinstance(value, tuple):
        return b"".join(field(2, nest(part)) for part in value)
    array = np.asarray(value)
    shape = field(2, b"".join(map(varint, array.shape))) if array.shape else b""
    return field(1, field(1, array.dtype.num) + shape + field(3, array.tobytes()))


def leaf(data):
    array, shape = fields(fields(data)[1]), []
    packed = array.get(2, b"")
    while packed:
        side, packed = read_varint(packed)
        shape.append(side)
    return np.frombuffer(array[3], DTYPES[array[1]]).reshape(shape)


def action(number):
    return field(2, nest(np.int64(number)))


def step(observation, reward, done, length, total):
    values = nest(observation), float(reward), int(done), length, float(total)
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


@contextmanager
def client(address, method=METHOD):
    """Yields a function that sends bytes, unless given None, and returns the answer's fields. `call` is the stream."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        outbox = SimpleQueue()
        call = channel.stream_stream(method)(iter(outbox.get, None), timeout=120)

        def exchange(data=None):
            if data is not None:
                outbox.put(data)
            return fields(next(call))

        exchange.call, exchange.half_close = call, lambda: outbox.put(None)
        try:
            yield exchange
        finally:
            outbox.put(None)


@contextmanager
def server(addresses, make_env, spoil=lambda data, _count: data):
    """`spoil` may change a stream's messages, given how many steps it has taken."""

    def stream(actions, _context):
        env, length, total = make_env(), 0, 0.0
        yield step(env.reset()[0], 0, True, 0, 0)
        for count, data in enumerate(actions):
            observation, reward, terminated, truncated, _ = env.step(int(leaf(fields(data)[2])))
            length, total, done = length + 1, total + reward, terminated or truncated
            yield spoil(step(env.reset()[0] if done else observation, reward, done, length, total), count)
            length, total = (0, 0.0) if done else (length, total)

    methods = {"StreamingEnv": grpc.stream_stream_rpc_method_handler(stream)}
    running = grpc.server(
        ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler("rpcenv.RPCEnvServer", methods)]
    )
    for address in addresses:
        running.add_insecure_port(address)
    running.start()
    try:
        yield
    finally:
        running.stop(None).wait()
