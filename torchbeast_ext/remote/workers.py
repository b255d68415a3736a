"""Worker processes that step a batch's environments. They speak the servers' protocol, over a pair of sockets."""

import math
import signal
import socket
from functools import partial
from multiprocessing.connection import Connection

import cloudpickle

from torchbeast_ext.config import plugins
from torchbeast_ext.envs.batch import EnvBatch, Request
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import UsageError
from torchbeast_ext.remote import codec, direct, service
from torchbeast_ext.remote.batches import RemoteBatch
from torchbeast_ext.remote.streams import Refused
from torchbeast_ext.system import cores, processes

SECONDS_TO_CLOSE = 2


def batch(factory: EnvFactory, num_envs: int, request: Request, count: int, plugin: list[str]) -> EnvBatch:
    try:
        return RemoteBatch(partial(Workers, factory, plugin), count, factory.task, request, num_envs)
    except codec.Malformed as error:
        raise UsageError(f"{error}. Use more workers") from None


class Workers(direct.DirectStreams):
    def __init__(self, factory: EnvFactory, plugin: list[str], count: int) -> None:
        ours, theirs = zip(*(socket.socketpair() for _ in range(count)), strict=True)
        self._processes, packed = [], cloudpickle.dumps(factory)
        for link, own_cores in zip(theirs, cores.shares(cores.usable_cores(), count), strict=True):
            with link:
                self._processes.append(processes.start(_serve, link, packed, plugin, own_cores, daemon=True)[1])
        super().__init__(ours, self._processes, math.inf)

    def failure(self, index: int, error: Exception) -> str:
        if isinstance(error, Refused | codec.Malformed):
            return str(error)
        self._processes[index].join(SECONDS_TO_CLOSE)
        return f"an environment worker died with exit code {self._processes[index].exitcode}"

    def close(self) -> None:
        super().close()
        for process in self._processes:
            process.join(SECONDS_TO_CLOSE)
            process.kill()
            process.join()


def _serve(_report: Connection, link: socket.socket, factory: bytes, plugin: list[str], own_cores: list[int]) -> None:
    """Answer until the parent hangs up. A signal to the whole group is the parent's to act on."""
    cores.keep_to(own_cores)  # or Linux wakes them all on their parent's
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    plugins.load(plugin)
    direct.converse(link, partial(service.batch, cloudpickle.loads(factory), most=2**16))
