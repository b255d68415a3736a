"""Holds SIGINT and SIGTERM back until the run has saved."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

ECHO_SECONDS = 1.0  # a launcher may pass on a signal that its whole process group got already


class DeferredSignals:
    """A signal is raised on leaving, as KeyboardInterrupt or SystemExit(143). A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}
        self._first_at = 0.0

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if error_type is None and self.received is not None:
            raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + self.received)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._first_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > ECHO_SECONDS:
            raise KeyboardInterrupt
