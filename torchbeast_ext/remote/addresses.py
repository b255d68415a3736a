"""Where servers may listen: on the user's own Unix socket, on loopback, or behind TLS with client certificates."""

import ipaddress
import os
import socket
import ssl
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc

from torchbeast_ext.errors import UsageError
from torchbeast_ext.remote.protocol import MAX_STEP_BYTES

MAX_SERVERS = 1024
LONGEST_PATH = 90  # of a Unix socket, in bytes
CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": MAX_STEP_BYTES,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.use_local_subchannel_pool": 1,
}


@dataclass(frozen=True)
class Tls:
    """PEM files: this end's certificate and key, and the authority that signed the other end's."""

    cert: str
    key: str
    ca: str

    def __post_init__(self) -> None:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_cert_chain(self.cert, self.key, password="")
            context.load_verify_locations(self.ca)
        except OSError as error:
            raise UsageError(f"cannot use {self.cert}, {self.key} and {self.ca} for TLS: {error}") from None

    def read(self) -> tuple[bytes, bytes, bytes]:
        return Path(self.cert).read_bytes(), Path(self.key).read_bytes(), Path(self.ca).read_bytes()


@dataclass(frozen=True)
class Address:
    target: str  # unix:PATH or HOST:PORT
    tls: Tls | None = None

    def __str__(self) -> str:
        return self.target

    @property
    def path(self) -> Path | None:
        return Path(self.target.removeprefix("unix:")) if self.target.startswith("unix:") else None

    @property
    def direct(self) -> "Address":
        """Where the same server takes batches without gRPC. Only a Unix socket without TLS has such a twin."""
        return Address(f"{self}.direct" if self.path and not self.tls else "")

    def connect(self) -> grpc.Channel:
        if self.tls is None:
            return grpc.insecure_channel(self.target, list(CHANNEL_OPTIONS.items()))
        cert, key, ca = self.tls.read()
        return grpc.secure_channel(
            self.target, grpc.ssl_channel_credentials(ca, key, cert), list(CHANNEL_OPTIONS.items())
        )

    def check_owner(self) -> None:
        """Anyone can make a socket in /tmp, and pose as a server."""
        with suppress(FileNotFoundError):
            if self.path and not self.tls and self.path.stat().st_uid != os.getuid():
                raise UsageError(f"{self} belongs to another user. Choose another --pipes_basename")

    def add_to(self, server: grpc.Server) -> None:
        if self.tls is None:
            server.add_insecure_port(self.target)
        else:
            cert, key, ca = self.tls.read()
            server.add_secure_port(self.target, grpc.ssl_server_credentials([(key, cert)], ca, True))

    @contextmanager
    def bound(self, bind: Callable[[], None]) -> Iterator[None]:
        """Call `bind`. A Unix socket is for this user alone, and is removed afterwards."""
        if self.path:
            self._refuse_if_taken(self.path)
            self.remove_if_dead()
        mask = os.umask(0o177)
        try:
            bind()
        except (RuntimeError, OSError):
            raise UsageError(f"cannot listen on {self}: it is in use, or out of this process's reach") from None
        finally:
            os.umask(mask)
        try:
            yield
        finally:
            self.remove_if_dead()

    def remove_if_dead(self) -> None:
        """Remove a socket that nothing listens on."""
        with suppress(OSError):
            if self.path and self.path.is_socket() and not _answers(self.path):
                self.path.unlink()

    def _refuse_if_taken(self, path: Path) -> None:
        """gRPC would replace a live socket without a word."""
        self.check_owner()
        if os.path.lexists(path) and (not stat.S_ISSOCK(path.lstat().st_mode) or _answers(path)):
            raise UsageError(f"{self} is in use. Choose another --pipes_basename")


def numbered(basename: str, count: int, tls: Tls | None) -> list[Address]:
    """Server i is at PATH.i for unix:PATH, and at PORT + i for HOST:PORT."""
    if not 1 <= count <= MAX_SERVERS:
        raise UsageError(f"there must be from 1 to {MAX_SERVERS:,} servers, not {count}")
    if basename.startswith("unix:"):
        path = os.path.abspath(basename.removeprefix("unix:").removeprefix("//"))
        if len(os.fsencode(path)) > LONGEST_PATH or set(path) & set("%?#,"):
            raise UsageError(f"a socket's path must have {LONGEST_PATH} bytes at most, and none of % ? # ,")
        return [Address(f"unix:{path}.{index}", tls) for index in range(count)]
    host, _, port = basename.rpartition(":")
    if not (host and "/" not in host and port.isascii() and port.isdigit() and 0 < int(port) <= 65536 - count):
        raise UsageError(f"--pipes_basename must read unix:PATH or HOST:PORT, not {basename!r}")
    if tls is None and not _is_loopback(host):
        raise UsageError(f"{host} is not loopback, so it needs --tls_cert, --tls_key and --tls_ca")
    return [Address(f"{host}:{int(port) + index}", tls) for index in range(count)]


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def _answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except BlockingIOError:  # its queue is full
            pass
    return True
