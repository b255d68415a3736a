"""Calls functions in worker processes, each on cores of its own. A call that fails or dies ends no other."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle

from torchbeast_ext.errors import TrainingError, UsageError, describe
from torchbeast_ext.system import cores, processes

SECONDS_TO_SAVE = 60
SECONDS_BETWEEN_TICKS = 30
Outcome = tuple[int, Any]  # which call, and what it returned or a TrainingError


def call_each(
    calls: Sequence[Callable[[], Any]], jobs: int | None = None, tick: Callable[[], None] = lambda: None
) -> Iterator[Outcome]:
    """Yields outcomes as they come. At most `jobs` calls run at a time: by default, one for each core."""
    pending = deque(enumerate(calls))
    shares = cores.shares(cores.usable_cores(), min(jobs or cores.capacity(), len(calls))) if calls else []
    children: list[BaseProcess] = []
    busy: dict[Connection, tuple[BaseProcess, int, int]] = {}

    def start(place: int) -> tuple[Connection, BaseProcess]:
        ours, child = processes.start(_work, shares[place], place)
        children.append(child)
        return ours, child

    def assign(connection: Connection, child: BaseProcess, place: int) -> None:
        index, call = pending.popleft()
        busy[connection] = child, place, index
        with suppress(OSError):  # a dead worker is reported below
            connection.send_bytes(cloudpickle.dumps(call))

    try:
        for place in range(len(shares)):
            assign(*start(place), place)
        while busy:
            if not (ready := wait(busy, SECONDS_BETWEEN_TICKS)):
                tick()
            for connection in [connection for connection in busy if connection in ready]:
                child, place, index = busy.pop(connection)
                try:
                    outcome = connection.recv()
                except (EOFError, OSError):
                    child.join()
                    outcome = TrainingError(f"its process died with exit code {child.exitcode}")
                if pending:
                    assign(*((connection, child) if child.is_alive() else start(place)), place)
                yield index, outcome
    finally:
        processes.stop(children, SECONDS_TO_SAVE)


def attempt(call: Callable[[], Any]) -> Any:
    """What `call` returns, or its failure in one line."""
    try:
        return call()
    except (UsageError, TrainingError, OSError) as error:
        return TrainingError(str(error))
    except Exception as error:
        return TrainingError(describe(error))


def _work(connection: Connection, share: list[int], place: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on as SIGTERM
    processes.end_with_parent()
    cores.keep_to(share)
    _keep_to_one_gpu(place)
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            call = connection.recv_bytes()
            connection.send(attempt(lambda call=call: cloudpickle.loads(call)()))  # type: ignore[misc]


def _keep_to_one_gpu(place: int) -> None:
    """The workers take the GPUs in turn. Counting them opens none."""
    import torch

    if (count := torch.cuda.device_count()) > 1:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[place % count]
