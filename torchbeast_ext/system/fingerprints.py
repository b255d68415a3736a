"""Short digests of code, so that runs of different code are never taken for seeds of one experiment."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy

PACKAGE = Path(__file__).parents[1]
READERS = ("analysis", "cli", "sweeps")  # the folders that cannot change a run
LIBRARIES = [PACKAGE, Path(sysconfig.get_path("stdlib")), Path(numpy.__file__).parents[1]]


@functools.cache
def release() -> str:
    """The version and a digest of the source, such as 0.4.0+1a2b3c4d. A checkout may differ from its version."""
    folders = [folder for folder in PACKAGE.iterdir() if folder.is_dir() and folder.name not in READERS]
    files = sorted([*PACKAGE.glob("*.py"), *(file for folder in folders for file in folder.resolve().rglob("*.py"))])
    texts = sorted(file.read_text("utf-8") for file in files)
    return f"{metadata.version('torchbeast_ext')}+{_digest(texts)}"


def fingerprint(*things: Any) -> str:
    """Of modules, classes, functions and values, and all of the user's code that they use. Comments do not count."""
    seen: set[Any] = set()
    modules = [
        thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "") for thing in things
    ]
    return _digest([*(text for name in modules for text in _sources(name, seen, True)), *_described(things, seen)])


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:8]


def _described(thing: Any, seen: set[Any]) -> Iterator[str]:
    parts: Any = ()
    if thing is None or isinstance(thing, bool | int | float | str | bytes | Path):
        yield repr(thing)
    elif isinstance(thing, list | tuple | dict):
        parts = thing.items() if isinstance(thing, dict) else thing
    elif isinstance(thing, set | frozenset):
        yield from sorted(map(fingerprint, thing))
    elif isinstance(thing, ModuleType):
        yield from _sources(thing.__name__, seen)
    elif isinstance(thing, type | FunctionType):
        yield thing.__qualname__
        parts = _parts_of(thing, seen)
    elif isinstance(thing, CodeType):
        parts = thing.co_code, thing.co_names, thing.co_consts
    elif isinstance(thing, functools.partial):
        parts = thing.func, thing.args, thing.keywords
    elif hasattr(thing, "tolist"):  # an array or a tensor
        parts = [thing.tolist()]
    elif isinstance(thing, property | staticmethod | classmethod):
        parts = [thing.fget if isinstance(thing, property) else thing.__func__]
    else:
        parts = [type(thing), vars(thing)] if is_dataclass(thing) and hasattr(thing, "__dict__") else [type(thing)]
    for part in parts:
        yield from _described(part, seen)


def _parts_of(thing: type | FunctionType, seen: set[Any]) -> list[Any]:
    """A script or a notebook also holds the calls that start runs, so only what `thing` uses of it counts."""
    module = sys.modules.get(thing.__module__)
    if thing in seen or (thing.__module__ != "__main__" and not _is_users(getattr(module, "__file__", None))):
        return []
    seen.add(thing)
    if isinstance(thing, type):
        own = {name: part for name, part in vars(thing).items() if name[0] != "_" or isinstance(part, FunctionType)}
        return [module, thing.__bases__, sorted(own.items())]
    cells = inspect.getclosurevars(thing).nonlocals
    names = sorted(_names_in(thing.__code__) & thing.__globals__.keys()) if thing.__module__ == "__main__" else []
    used = [thing.__globals__[name] for name in names]
    return [module, thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, used]


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _sources(name: str, seen: set[Any], installed_too: bool = False) -> Iterator[str]:
    """A module, if it is the user's, and the others of theirs that it imports."""
    if name in seen or name == "__main__":
        return
    seen.add(name)
    with suppress(ImportError, ValueError, AttributeError):  # a name that is imported need not be a module
        package = importlib.util.find_spec(name.partition(".")[0])
        place = (package.origin or next(iter(package.submodule_search_locations or ()), None)) if package else None
        if not (installed_too or _is_users(place)):
            return
        if (spec := importlib.util.find_spec(name)) and spec.origin and spec.origin.endswith(".py"):
            yield ast.unparse(tree := ast.parse(Path(spec.origin).read_bytes()))
            for imported in _imports(tree, spec.parent or ""):
                yield from _sources(imported, seen)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (module := importlib.util.resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _is_users(file: str | None) -> bool:
    path = Path(file or "")
    return path.is_absolute() and "site-packages" not in path.parts and not any(map(path.is_relative_to, LIBRARIES))
