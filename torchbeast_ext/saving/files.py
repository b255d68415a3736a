"""Paths as users write them, and files that a crash cannot cut short."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any


def expand(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expandvars(path)).expanduser()


@contextmanager
def opened(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """`open`, with the file's name in a later error too, such as that of a full disk."""
    try:
        with path.open(mode, **options) as file:
            yield file
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """After a crash at any moment, `path` holds either its old content or the new."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with opened(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
