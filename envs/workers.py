"""A batch of environments shared out among worker processes."""

import signal
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from torchbeast_ext import cores, processes
from torchbeast_ext.envs.batch import EnvBatch, Observations, Step
from torchbeast_ext.errors import EnvironmentFailure

SECONDS_TO_CLOSE = 2


class SharedOutBatch(EnvBatch):
    """A batch whose copies are split among several smaller ones. The results do not depend on how many."""

    def __init__(self, num_envs: int, num_parts: int) -> None:
        self.num_envs, self.shares = num_envs, np.array_split(np.arange(num_envs), min(num_parts, num_envs))

    @abstractmethod
    def call(self, method: str, arguments: list[Any]) -> list[Any]:
        """Call "reset" or "step" on each part, with its own argument."""

    def reset(self, seed: int) -> Observations:
        return _join(self.call("reset", [seed + int(share[0]) for share in self.shares]))

    def step(self, actions: np.ndarray) -> Step:
        if len(self.shares) == 1:
            return self.call("step", [actions])[0]
        steps = self.call("step", [actions[share] for share in self.shares])
        return Step(*(_join(parts) for parts in zip(*steps, strict=True)))


class WorkerBatch(SharedOutBatch):
    """Each worker steps `make(n)`, a batch of its share n."""

    def __init__(self, make: Callable[[int], EnvBatch], num_envs: int, num_workers: int) -> None:
        super().__init__(num_envs, num_workers)
        self._workers = []
        maker = cloudpickle.dumps(make)
        for share, own_cores in zip(self.shares, cores.shares(cores.usable_cores(), len(self.shares)), strict=True):
            ours, process = processes.start(_serve, maker, len(share), own_cores, daemon=True)
            self._workers.append((process, ours))

    def close(self) -> None:
        for _, connection in self._workers:
            connection.close()
        for process, _ in self._workers:
            process.join(SECONDS_TO_CLOSE)
            process.kill()
            process.join()

    def call(self, method: str, arguments: list[Any]) -> list[Any]:
        for (_, connection), argument in zip(self._workers, arguments, strict=True):
            with suppress(OSError):  # a dead worker is reported below
                connection.send((method, argument))
        replies = []
        for process, connection in self._workers:
            try:
                replies.append(connection.recv())
            except (EOFError, OSError):
                process.join(SECONDS_TO_CLOSE)
                raise EnvironmentFailure(f"an environment worker died with exit code {process.exitcode}") from None
            if isinstance(replies[-1], EnvironmentFailure):
                raise replies[-1]
        return replies


def _join(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)


def _serve(connection: Connection, maker: bytes, num_envs: int, own_cores: list[int]) -> None:
    """Answer calls until the parent hangs up. A signal to the whole group is the parent's to act on."""
    cores.keep_to(own_cores)  # or Linux wakes them all on their parent's
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        try:
            with closing(cloudpickle.loads(maker)(num_envs)) as batch:
                while True:
                    method, argument = connection.recv()
                    connection.send(getattr(batch, method)(argument))
        except EnvironmentFailure as error:
            connection.send(error)
