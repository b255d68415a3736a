"""Child processes that do not outlive their parent."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any


def start(work: Callable[..., None], *arguments: Any, daemon: bool = False) -> tuple[Connection, BaseProcess]:
    """Spawn `work(connection, *arguments)`. Returns the other end of that connection, and the process."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=work, args=(theirs, *arguments), daemon=daemon)
    with _deaf_to_ctrl_c():
        child.start()
    theirs.close()
    return ours, child


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A child inherits that, so that it leaves the signal to its parent even while it is still importing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def end_with_parent() -> None:
    """Call this in a child. It gets SIGTERM once its parent is gone, even by `kill -9`."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def stop(children: Collection[BaseProcess], seconds: float) -> None:
    """Ask them to end, and kill those that have not after `seconds`."""
    deadline = time.monotonic() + seconds
    for child in children:
        child.terminate()
    for child in children:
        child.join(max(deadline - time.monotonic(), 0))
        child.kill()
        child.join()


def exit_on_signals() -> None:
    """Leave by an exception on SIGINT or SIGTERM, so that all is cleaned up. Later signals do not cut that short."""

    def leave(number: int, _frame: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise SystemExit(128 + number)

    for each in (numbers := (signal.SIGINT, signal.SIGTERM)):
        signal.signal(each, leave)
