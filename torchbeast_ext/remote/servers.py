"""Server processes, one for each address."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle
import grpc

from torchbeast_ext.config import plugins
from torchbeast_ext.envs.engine import stock
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.remote import direct, protocol, service
from torchbeast_ext.remote.addresses import Address
from torchbeast_ext.system import processes

MAX_STREAMS = 256  # on one server
SECONDS_TO_STOP = 5
OPTIONS = [("grpc.max_receive_message_length", protocol.MAX_COMMAND_BYTES), ("grpc.so_reuseport", 0)]


@contextmanager
def running(
    addresses: Sequence[Address], options: dict[str, Any], plugin: Sequence[str]
) -> Iterator[list[BaseProcess]]:
    """Start the servers and wait until they listen. On leaving, no process or socket of theirs is left."""
    children: list[BaseProcess] = []
    reports, patches = [], cloudpickle.dumps(stock.patches())
    try:
        for address in addresses:
            ours, child = processes.start(_serve, address, options, plugin, patches, len(addresses))
            children.append(child)
            reports.append(ours)
        for address, report in zip(addresses, reports, strict=True):
            try:
                if error := report.recv():
                    raise error
            except EOFError:
                raise TrainingError(f"the server for {address} died as it started") from None
        yield children
    finally:
        processes.stop(children, SECONDS_TO_STOP)
        for address in addresses:
            address.remove_if_dead()
            address.direct.remove_if_dead()


def _serve(
    report: Connection, address: Address, options: dict[str, Any], plugin: Sequence[str], patches: bytes, count: int
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on as SIGTERM
    stopping = threading.Event()
    try:
        processes.end_with_parent()
        plugins.load(plugin)
        stock.apply(cloudpickle.loads(patches))
        factory = EnvFactory(**options)
        handlers, threads = [service.handler(factory, options, count)], ThreadPoolExecutor(MAX_STREAMS)
        server = grpc.server(threads, handlers, options=OPTIONS, maximum_concurrent_rpcs=MAX_STREAMS)
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
        with address.bound(partial(address.add_to, server)), ExitStack() as stack:
            if address.direct.path:
                stack.enter_context(direct.serving(address.direct, partial(service.batch, factory)))
            server.start()
            with suppress(OSError):
                report.send(None)
            while not stopping.wait(0.2):  # a signal that reaches another thread does not end the wait
                pass
            server.stop(None).wait(1)
    except (UsageError, OSError) as error:
        report.send(error)
    os._exit(0)  # an environment that hangs would hold up a normal exit
