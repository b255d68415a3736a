"""Paths as users write them, and files that a crash cannot cut short."""

import os
from pathlib import Path


def expand(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expandvars(path)).expanduser()


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """After a crash at any moment, `path` holds either its old content or the new."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
