"""A client's open streams. A server that fails, dies or hangs raises `EnvironmentFailure`."""

import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import grpc

from torchbeast_ext.errors import EnvironmentFailure
from torchbeast_ext.remote import protocol
from torchbeast_ext.remote.addresses import Address
from torchbeast_ext.remote.codec import Malformed

Answer = TypeVar("Answer")
SECONDS_TO_OPEN = 120  # the server builds the environments, and may have to compile


class Refused(Exception):
    """The server ended the stream, with these words."""


class Streams(ABC):
    """One stream to each address, which may repeat. Each message but the first must come within `patience` seconds."""

    incoming: Sequence[Iterator[bytes]]
    _failure: EnvironmentFailure | None = None

    def __init__(self, addresses: Sequence[object], patience: float) -> None:
        self._addresses, self._patience, self._limit = addresses, patience, max(patience, SECONDS_TO_OPEN)
        self._exchanges, self._waiting, self._timed_out, self._closed = 0, False, False, threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @abstractmethod
    def put(self, index: int, data: bytes) -> None: ...

    @abstractmethod
    def cancel(self) -> None:
        """Make any wait end. It is called from another thread."""

    def close(self) -> None:
        self._closed.set()
        self.cancel()

    def exchange(self, requests: Sequence[Any], decoders: Sequence[Callable[[bytes], Answer]]) -> list[Answer]:
        """Send each stream its request, if there are any, and return the next message of each."""
        if self._failure:  # the streams may be out of step
            raise self._failure
        self._exchanges, self._waiting, index, answers = self._exchanges + 1, True, 0, []
        try:
            for index, request in enumerate(requests):
                self.put(index, request.SerializeToString())
            for index, decode in enumerate(decoders):
                answers.append(decode(next(self.incoming[index])))
        except (OSError, StopIteration, Refused, Malformed) as error:
            self._failure = EnvironmentFailure(self.failure(index, error))
            raise self._failure from error
        self._waiting, self._limit = False, self._patience
        return answers

    def _watch(self) -> None:
        """It counts the seconds, and reads no clock, so that a learner that was suspended blames no server."""
        watched, seconds = 0, 0
        while not self._closed.wait(1):
            watched, seconds = self._exchanges, seconds + 1 if self._waiting and watched == self._exchanges else 0
            if seconds >= self._limit:
                self._timed_out = True
                self.cancel()

    def failure(self, index: int, error: Exception) -> str:
        return f"the server at {self._addresses[index]} {self._cause(error)}"

    def _cause(self, error: Exception) -> str:
        if self._timed_out:
            return f"has not answered for {self._limit:.0f} s (--server_timeout)"
        if isinstance(error, Malformed):
            return f"sent a malformed message: {error}"
        return f"reports: {printable(str(error))}" if isinstance(error, Refused) else "has gone"


class GrpcStreams(Streams):
    def __init__(self, addresses: Sequence[Address], patience: float, method: str = protocol.BATCH) -> None:
        super().__init__(addresses, patience)
        self._channels = {address: address.connect() for address in set(addresses)}
        self._outboxes = [queue.SimpleQueue[bytes | None]() for _ in addresses]
        self._calls = [
            self._channels[address].stream_stream(f"/{protocol.SERVICE}/{method}")(iter(outbox.get, None))
            for address, outbox in zip(addresses, self._outboxes, strict=True)
        ]
        self.incoming = list(map(_messages, self._calls))

    def put(self, index: int, data: bytes) -> None:
        self._outboxes[index].put(data)

    def cancel(self) -> None:
        for call in self._calls:
            call.cancel()

    def close(self) -> None:
        for outbox in self._outboxes:
            outbox.put(None)
        super().close()
        for channel in self._channels.values():
            channel.close()


def _messages(call: Any) -> Iterator[bytes]:
    try:
        yield from call
    except grpc.RpcError as error:
        if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            raise Refused(error.details()) from error


def printable(text: str | None) -> str:
    """A server's words, fit for a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in (text or "")[:500])
