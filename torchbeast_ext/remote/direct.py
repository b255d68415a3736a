"""A batch's messages over a plain Unix socket, beside the server's gRPC one.

gRPC's Python library hands each message through several threads, which takes longer than a whole step of a small
agent. Here a message is a header, of whether it reports a fault and of its length, and then its bytes.
"""

import socket
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO

from torchbeast_ext.errors import EnvironmentFailure, UsageError
from torchbeast_ext.remote import protocol
from torchbeast_ext.remote.addresses import Address
from torchbeast_ext.remote.codec import Malformed
from torchbeast_ext.remote.streams import Refused, Streams

HEADER = struct.Struct("<?I")


def write(link: socket.socket, data: bytes, is_fault: bool = False) -> None:
    link.sendall(HEADER.pack(is_fault, len(data)) + data)


def read(incoming: BinaryIO, limit: int) -> Iterator[bytes]:
    """Messages, until the other end hangs up."""
    while len(header := incoming.read(HEADER.size)) == HEADER.size:
        is_fault, size = HEADER.unpack(header)
        if size > limit:
            raise Malformed(f"a message has {size:,} bytes, and the limit is {limit:,}")
        if len(data := incoming.read(size)) < size:
            return
        if is_fault:
            raise Refused(data.decode(errors="replace"))
        yield data


def converse(link: socket.socket, answer: Callable[[Iterator[bytes]], Any]) -> None:
    """A connection is a stream, which `answer` turns into replies."""
    with (
        suppress(OSError, Refused),
        link.makefile("rb") as incoming,
        closing(answer(read(incoming, protocol.MAX_COMMAND_BYTES))) as replies,
    ):
        try:
            for reply in replies:
                write(link, reply)
        except (Malformed, UsageError, EnvironmentFailure) as error:
            write(link, str(error).encode(errors="replace"), is_fault=True)


@contextmanager
def serving(address: Address, answer: Callable[[Iterator[bytes]], Any]) -> Iterator[None]:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            converse(self.request, answer)

    server = socketserver.ThreadingUnixStreamServer(str(address.path), Handler, bind_and_activate=False)
    server.daemon_threads, server.request_queue_size = True, socket.SOMAXCONN
    with address.bound(server.server_bind), server:
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def connect(address: Address) -> socket.socket:
    (link := socket.socket(socket.AF_UNIX)).connect_ex(str(address.direct.path))  # a failure shows at the first message
    return link


class DirectStreams(Streams):
    def __init__(self, links: Sequence[socket.socket], addresses: Sequence[object], patience: float) -> None:
        super().__init__(addresses, patience)
        self._links, self._files = links, [link.makefile("rb") for link in links]
        self.incoming = [read(file, protocol.MAX_STEP_BYTES) for file in self._files]

    def put(self, index: int, data: bytes) -> None:
        write(self._links[index], data)

    def cancel(self) -> None:
        for link in self._links:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        for file, link in zip(self._files, self._links, strict=True):
            file.close()
            link.close()
