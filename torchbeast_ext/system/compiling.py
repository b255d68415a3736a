"""Compiles with Numba, and keeps the result on disk wherever that is possible."""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

from torchbeast_ext.system.notices import log

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^ *(?:import torchbeast_ext([\w.]*)|from torchbeast_ext([\w.]*) import (\([^)]*\)|.*))", re.M)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with a cache. Numba watches only the function's own file, so the name covers what that imports."""

    def compiled(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_version(Path(inspect.getfile(function)))}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            _warn_once()
            return njit(**options)(function)

    return compiled


@functools.cache
def _version(file: Path) -> str:
    """A digest of the file and of those in this package that it imports, directly or not."""
    found = [file]
    for path in found:
        found += [other for other in _imports(path) if other not in found]
    return hashlib.sha256(b"".join(path.read_bytes() for path in found)).hexdigest()[:12]


@functools.cache
def _imports(file: Path) -> list[Path]:
    """It finds absolute imports, the only kind that the package has. Parsing each file would slow the start."""
    files = []
    for whole, module, names in _IMPORT.findall(file.read_text(encoding="utf-8")):
        path = PACKAGE.joinpath(*(whole or module).split("."))
        names = re.findall(r"\w+", re.sub(r"#.*|\bas \w+", "", names))
        files += [_source(path / name) or _source(path) for name in names] or [_source(path)]
    return [file for file in dict.fromkeys(files) if file]


def _source(module: Path) -> Path | None:
    return next((file for file in (module / "__init__.py", module.with_suffix(".py")) if file.is_file()), None)


@functools.cache
def _warn_once() -> None:
    text = "No folder can hold compiled code, so every run compiles anew. Set NUMBA_CACHE_DIR to one that can."
    log.warning(text)
