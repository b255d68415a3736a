"""The compiled entry points. Each works on the worlds of a batch that `copies` names, or on all of them."""

import numpy as np

from torchbeast_ext.envs.engine import levels, rules, sight
from torchbeast_ext.system.compiling import kernel


@kernel()
def generate(worlds: np.ndarray, copies: np.ndarray) -> None:
    for copy in copies:
        levels.generate(worlds[copy])


@kernel()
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


@kernel()
def views(worlds: np.ndarray, copies: np.ndarray, size: int) -> np.ndarray:
    out = np.zeros((len(copies), size, size, 3), np.uint8)
    for row in range(len(copies)):
        sight.draw_view(worlds[copies[row]], out, row)
    return out


@kernel()
def grids(worlds: np.ndarray, copies: np.ndarray) -> np.ndarray:
    out = np.empty((len(copies), worlds[0].width, worlds[0].height, 3), np.uint8)
    for row in range(len(copies)):
        sight.draw_grid(worlds[copies[row]], out, row)
    return out
