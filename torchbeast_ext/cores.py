"""Shares out the cores that this process may use."""

import os

import numpy as np


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def keep_to(cores: list[int]) -> None:
    """For this thread, and those that it starts."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def shares(cores: list[int], count: int) -> list[list[int]]:
    """`count` nearly equal parts. They overlap only if there are too few cores."""
    return [part.tolist() for part in np.array_split(np.resize(cores, max(count, len(cores))), count)]
