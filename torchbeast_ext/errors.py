"""The errors that the command line reports in one line, with no traceback."""

import difflib
import importlib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

OWN_NAMES = "Your own must be registered: with --plugin, or in Python by running its code first."


class UsageError(ValueError):
    """The request cannot be carried out as given."""


class TrainingError(RuntimeError):
    """A run cannot go on."""


class EnvironmentFailure(TrainingError):
    """The environments failed or were lost. The agent is sound, so the run saves it before it ends."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports it as a RuntimeError."""
    words = ("can't allocate memory", "out of memory", "bad_alloc", "can't start new thread")
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(w in str(error) for w in words))


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, TrainingError) or not is_out_of_memory(error):
            raise
        raise TrainingError("out of memory. Lower num_envs, unroll_length, batch_size or hidden_size") from error


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error for a name that is not among `known`, with the closest matches."""
    by_lower_case = {option.lower(): option for option in known}
    close = [by_lower_case[match] for match in difflib.get_close_matches(name.lower(), by_lower_case)]
    if close:
        return UsageError(f"unknown {kind} {name!r}. Did you mean {', '.join(close)}?")
    choices = f" Choose from {', '.join(by_lower_case.values())}." if 0 < len(by_lower_case) <= 25 else ""
    return UsageError(f"unknown {kind} {name!r}.{choices}")


def extra_module(name: str, extra: str) -> Any:
    """Import a module that comes with one of the package's extras."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UsageError(f'cannot import {name} ({error}). Run pip install ".[{extra}]" in the checkout') from error


def describe(error: BaseException) -> str:
    """An exception from a user's code in one line, with the place where it was raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
