"""Shares out the cores that this process may use."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

LARGE_POLICY = 1_500_000  # parameters; a smaller network gains nothing from torch's threads


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def keep_to(cores: list[int]) -> None:
    """For this thread, and those that it starts."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def shares(cores: list[int], count: int) -> list[list[int]]:
    """`count` nearly equal parts. They overlap only if there are too few cores."""
    return [part.tolist() for part in np.array_split(np.resize(cores, max(count, len(cores))), count)]


def suitable_threads(policy: torch.nn.Module, overlapped: bool = False) -> int:
    return len(usable_cores()) // (1 + overlapped) if size_of(policy) >= LARGE_POLICY else 1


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
    cores, threads = usable_cores(), torch.get_num_threads()

    def settle(share: list[int]) -> None:
        torch.set_num_threads(threads)
        keep_to(share)

    settle(cores[: len(cores) // 2])
    try:
        with ThreadPoolExecutor(1, "acting", settle, (cores[len(cores) // 2 :],)) as pool:
            yield pool
    finally:
        settle(cores)
