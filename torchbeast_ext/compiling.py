"""Compiles with Numba, and keeps the result on disk wherever that is possible."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

from torchbeast_ext.notices import log


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with a cache. Numba watches only the function's own file, so the name covers its whole sub-package."""

    def compiled(function: Callable[..., Any]) -> Any:
        file, depth = Path(inspect.getfile(function)), function.__module__.count(".")
        function.__qualname__ += f"_{_version(file.parents[depth - 2])}" if depth > 1 else ""
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            _warn_once()
            return njit(**options)(function)

    return compiled


@functools.cache
def _version(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()[:12]


@functools.cache
def _warn_once() -> None:
    text = "No folder can hold compiled code, so every run compiles anew. Set NUMBA_CACHE_DIR to one that can."
    log.warning(text)
