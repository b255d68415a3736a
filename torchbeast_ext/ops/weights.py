"""Lets weights that do not change be rearranged once for many calls."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

Made = TypeVar("Made")

_cache: ContextVar[dict[Any, Any] | None] = ContextVar("derived", default=None)


@contextmanager
def fixed_weights(cache: dict[Any, Any] | None = None) -> Iterator[None]:
    """`torch.no_grad`, and a promise that no weight changes. It extends to later blocks given the same `cache`."""
    token = _cache.set({} if cache is None else cache)
    try:
        with torch.no_grad():
            yield
    finally:
        _cache.reset(token)


def weights_are_fixed() -> bool:
    return _cache.get() is not None


def derived(key: Hashable, make: Callable[[], Made]) -> Made:
    """`make()`, a function of some weights. Under `fixed_weights` it is made once for each key."""
    if (cache := _cache.get()) is None:
        return make()
    if (made := cache.get(key)) is None:
        made = cache[key] = make()
    return made
