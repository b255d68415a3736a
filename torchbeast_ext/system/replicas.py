"""What several learners do together, under `torchrun`. With one learner each of these does nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch import distributed as dist

from torchbeast_ext.errors import TrainingError

_alone = ContextVar("alone", default=False)


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() and not _alone.get() else 1


@contextmanager
def alone() -> Iterator[None]:
    """Work as if there were no other learners."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def total(tensor: Tensor) -> Tensor:
    """The sum over the learners, in place."""
    if count() > 1:
        with _together():
            dist.all_reduce(tensor)
    return tensor


def each(tensor: Tensor) -> list[Tensor]:
    """Every learner's tensor, by rank. They have one shape."""
    if count() == 1:
        return [tensor]
    tensors = [torch.empty_like(tensor) for _ in range(count())]
    with _together():
        dist.all_gather(tensors, tensor.contiguous())
    return tensors


def each_bytes(data: bytes | memoryview) -> list[bytes]:
    sizes = [int(size) for size in each(torch.tensor([len(data)]))]
    padded = torch.frombuffer(bytearray(data).ljust(max(sizes) + 1), dtype=torch.uint8)
    return [tensor.numpy()[:size].tobytes() for tensor, size in zip(each(padded), sizes, strict=True)]


def anyone(holds: bool) -> bool:
    return not least(not holds)


def least(number: int) -> int:
    """The smallest among the learners. They must all take the same number of gradient steps."""
    return number if count() == 1 else min(map(int, each(torch.tensor([int(number)]))))


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TrainingError("another learner has ended, or cannot be reached") from error
