"""The compiled entry points. Each works on the worlds of a batch that `copies` names, or on all of them."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from torchbeast_ext.envs.engine import levels, rules, sight

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:12]


def _kernel(function: Callable[..., Any]) -> Any:
    """Compile and cache. Numba's cache misses changes to callees in other files, so its name covers them all."""
    function.__qualname__ += f"_{_VERSION}"
    return njit(cache=True)(function)


@_kernel
def generate(worlds: np.ndarray, copies: np.ndarray) -> None:
    for copy in copies:
        levels.generate(worlds[copy])


@_kernel
def advance(worlds: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns rewards, `terminated`, `truncated`, and the copies whose episode ended."""
    for action in actions:
        if not 0 <= action < 7:
            raise ValueError("MiniGrid's actions are 0 to 6")
    rewards = np.empty(len(worlds))
    terminated, truncated = np.empty(len(worlds), np.bool_), np.empty(len(worlds), np.bool_)
    ended, num_ended = np.empty(len(worlds), np.int64), 0
    for copy in range(len(worlds)):
        world = worlds[copy]
        rewards[copy], terminated[copy] = rules.act(world, actions[copy])
        truncated[copy] = world.steps >= world.max_steps
        ended[num_ended] = copy
        num_ended += terminated[copy] | truncated[copy]
    return rewards, terminated, truncated, ended[:num_ended]


@_kernel
def views(worlds: np.ndarray, copies: np.ndarray, size: int) -> np.ndarray:
    out = np.zeros((len(copies), size, size, 3), np.uint8)
    for row in range(len(copies)):
        sight.draw_view(worlds[copies[row]], out, row)
    return out


@_kernel
def grids(worlds: np.ndarray, copies: np.ndarray) -> np.ndarray:
    out = np.empty((len(copies), worlds[0].width, worlds[0].height, 3), np.uint8)
    for row in range(len(copies)):
        sight.draw_grid(worlds[copies[row]], out, row)
    return out
