"""Shares out the cores that this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

import numpy as np


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def quota(mount: Path = Path("/sys/fs/cgroup"), memberships: Path = Path("/proc/self/cgroup")) -> float:
    """How many cores' time Linux allows: the least of this process's cgroup and those above it."""
    least = math.inf
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1, or 2
        for level in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # no limit is a missing file, "max" or -1
                folder = mount / controllers / level.relative_to("/")
                time, period = (int(word) for file in files for word in (folder / file).read_text().split())
                least = min(least, time / period) if time > 0 else least
    return least


# Taken before any `keep_to`, so that a share of the cores has the same share of the quota.
ALLOWED_FRACTION = min(quota() / len(usable_cores()), 1)


def capacity() -> int:
    """How many cores can be kept busy. Under a quota, Linux is left to choose which."""
    return max(round(ALLOWED_FRACTION * len(usable_cores())), 1)


def keep_to(cores: list[int]) -> None:
    """For this thread, and those that it starts."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def shares(cores: list[int], count: int) -> list[list[int]]:
    """`count` nearly equal parts. They overlap only if there are too few cores."""
    return [part.tolist() for part in np.array_split(np.resize(cores, max(count, len(cores))), count)]
