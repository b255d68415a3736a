"""Numba's disk cache, made safe for a function that uses code or constants from other files."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit


@functools.cache
def _version(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()[:12]


def kernel(function: Callable[..., Any], /, **options: Any) -> Any:
    """Compile and cache. Numba watches only the function's own file, so the name covers its whole sub-package."""
    package = Path(inspect.getfile(function)).parents[function.__module__.count(".") - 2]
    function.__qualname__ += f"_{_version(package)}"
    return njit(cache=True, **options)(function)
