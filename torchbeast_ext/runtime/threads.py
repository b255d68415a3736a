"""How many threads train, and where."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from torchbeast_ext.system import cores

LARGE_POLICY = 1_500_000  # parameters; a smaller network gains nothing from torch's threads


def suitable_threads(policy: torch.nn.Module, overlapped: bool = False) -> int:
    return cores.capacity() // (1 + overlapped) if size_of(policy) >= LARGE_POLICY else 1


def size_of(network: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def second_thread() -> Iterator[ThreadPoolExecutor]:
    """A thread on half of the cores, while this one keeps to the other half.

    The two wake each other so often that Linux, left alone, may run both on one core.
    """
    usable, threads = cores.usable_cores(), torch.get_num_threads()

    def settle(share: list[int]) -> None:
        torch.set_num_threads(threads)
        cores.keep_to(share)

    settle(usable[: len(usable) // 2])
    try:
        with ThreadPoolExecutor(1, "acting", settle, (usable[len(usable) // 2 :],)) as pool:
            yield pool
    finally:
        settle(usable)
