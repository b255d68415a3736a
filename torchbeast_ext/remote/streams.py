"""A client's open streams. A server that fails, dies or hangs raises `EnvironmentFailure`."""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import grpc

from torchbeast_ext.errors import EnvironmentFailure
from torchbeast_ext.remote import protocol
from torchbeast_ext.remote.addresses import Address
from torchbeast_ext.remote.codec import Malformed

Answer = TypeVar("Answer")
SECONDS_TO_OPEN = 120  # the server builds the environments, and may have to compile


class Streams:
    """One stream to each address, which may repeat. Every message but the first must come within `patience` seconds."""

    def __init__(self, addresses: Sequence[Address], method: str, patience: float) -> None:
        self._addresses, self._patience, self._limit = addresses, patience, max(patience, SECONDS_TO_OPEN)
        self._channels = {address: address.connect() for address in set(addresses)}
        self._queues = [queue.SimpleQueue[bytes | None]() for _ in addresses]
        self._calls = [
            self._channels[address].stream_stream(f"/{protocol.SERVICE}/{method}")(iter(requests.get, None))
            for address, requests in zip(addresses, self._queues, strict=True)
        ]
        self._waited: int | None = None  # seconds, while waiting. Counted, so that a suspended learner blames no server
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def send(self, requests: Sequence[Any]) -> None:
        for outbox, request in zip(self._queues, requests, strict=True):
            outbox.put(request.SerializeToString())

    def receive(self, decoders: Sequence[Callable[[bytes], Answer]]) -> list[Answer]:
        """The next message of each stream."""
        self._waited, answers = 0, []
        try:
            for call, decode in zip(self._calls, decoders, strict=True):
                answers.append(decode(next(call)))
        except (grpc.RpcError, StopIteration, Malformed) as error:
            raise EnvironmentFailure(f"the server at {self._addresses[len(answers)]} {self._cause(error)}") from error
        self._waited, self._limit = None, self._patience
        return answers

    def close(self) -> None:
        self._closed.set()
        for outbox in self._queues:
            outbox.put(None)
        for channel in self._channels.values():
            channel.close()

    def _watch(self) -> None:
        while not self._closed.wait(1):
            if (waited := self._waited) is not None:
                self._waited = waited + 1
                if waited >= self._limit:
                    for call in self._calls:
                        call.cancel()

    def _cause(self, error: Any) -> str:
        if isinstance(error, Malformed):
            return f"sent a malformed message: {error}"
        if isinstance(error, StopIteration):
            return "ended the stream"
        if (self._waited or 0) > self._limit:
            return f"has not answered for {self._limit:.0f} s (--server_timeout)"
        lost = error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        return "has gone" if lost else f"reports: {printable(error.details())}"


def printable(text: str | None) -> str:
    """A server's words, fit for a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in (text or "")[:500])
