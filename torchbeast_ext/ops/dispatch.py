"""Chooses between an op's plain form and its form for the CPU."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Generic, TypeVar, TypeVarTuple

import torch
from torch import Tensor

from torchbeast_ext.system.compiling import kernel

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Op(Generic[*Arguments, Result]):
    """Decorates a plain form, and `on_cpu` its twin. The device of the first argument chooses between them."""

    plain_only = False  # for tests

    def __init__(self, plain: Callable[[Tensor, *Arguments], Result]) -> None:
        self.plain = self.cpu = plain

    def on_cpu(self, form: Callable[[Tensor, *Arguments], Result]) -> Callable[[Tensor, *Arguments], Result]:
        self.cpu = form
        return form

    def __call__(self, first: Tensor, /, *rest: *Arguments) -> Result:
        return self.cpu(first, *rest) if first.is_cpu and not Op.plain_only else self.plain(first, *rest)


def tensor_kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    """`kernel`, for callers that have tensors. The function sees them as contiguous arrays, and returns an array."""

    def compile_for_tensors(function: Callable[..., Any]) -> Callable[..., Tensor]:
        compiled = kernel(**options)(function)
        return lambda *arguments: torch.from_numpy(
            compiled(*[x.contiguous().numpy(force=True) if isinstance(x, Tensor) else x for x in arguments])
        )

    return compile_for_tensors


@functools.cache
def undocumented(name: str) -> Any:
    """`torch.<name>`, or None if this release of torch lacks it."""
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return None
