"""MiniGrid's success, position, whole grid and picture, and the checks that a task keeps to its conventions."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from minigrid.core.grid import Grid
from minigrid.minigrid_env import MiniGridEnv

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.task import Observations, Task
from torchbeast_ext.system.compiling import kernel
from torchbeast_ext.worlds.general import World

VOCABULARY = np.array(codes.VOCABULARIES, np.uint8)
CHECKED_LEVELS, CHECKED_STEPS = 8, 64
WIDTH, SMALLEST_TILE, LARGEST_TILE = 400, 12, 28  # pixels; `minigrid` draws each pixel of a new tile in Python


class Recorded:
    """Takes the place of a method, and keeps its latest result."""

    def __init__(self, method: Any) -> None:
        self.method, self.result = method, None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.result = self.method(*arguments, **options)
        return self.result


class MiniGrid(World):
    """MiniGrid and BabyAI. A win is the task's own, whatever a wrapper does to the reward."""

    extras: Collection[str] = ("grid", "panorama")
    unread = ("direction", "mission")

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        core: Any = env.unwrapped
        self.core, core.step, core._reward = core, Recorded(core.step), Recorded(core._reward)
        if not getattr(core, "fixed_max_steps", True):  # BabyAI sets it for each mission
            self.extras = (*self.extras, "max_steps")

    @staticmethod
    def recognises(env: gym.Env) -> bool:
        return isinstance(env.unwrapped, MiniGridEnv)

    def success(self, observation: Any, reward: Any, terminated: bool, truncated: bool, info: Any) -> float:
        """What the task paid for the win: `minigrid`'s tasks ask their `_reward` for that."""
        core = self.core
        paid, core._reward.result = core._reward.result, None
        if not (terminated or truncated):
            return 0.0
        own_reward, ended = core.step.result[1:3] if core.step.result else (0, False)
        if paid is None:
            won = terminated and (own_reward if ended else reward) > 0
            won = won and getattr(core.grid.get(*core.agent_pos), "type", None) != "lava"
        else:
            won = terminated and (own_reward > 0 or getattr(core.grid.get(*core.agent_pos), "type", None) == "goal")
        score = paid if paid is not None and 0 < paid <= 1 else 1.0
        return float(score * bool(info.get("is_success", won)))

    def position(self, observation: Any) -> np.ndarray:
        return np.array(self.core.agent_pos, np.int64)

    def max_steps(self, observation: Any) -> int:
        return self.core.max_steps

    def grid(self, observation: Any) -> np.ndarray:
        """The whole map, [W, H, 3], with the agent drawn in."""
        cells = self.core.grid.encode()
        cells[tuple(self.core.agent_pos)] = codes.AGENT, 0, self.core.agent_dir
        return cells

    def panorama(self, observation: Any) -> np.ndarray:
        """The views to the east, south, west and north, [4, V, V, 3]."""
        facing, views = self.core.agent_dir, []
        for self.core.agent_dir in range(4):
            views.append(self.core.gen_obs()["image"])
        self.core.agent_dir = facing
        return np.stack(views)

    def draw(self) -> np.ndarray:
        return self.core.get_frame(True, min(max(WIDTH // self.core.width, SMALLEST_TILE), LARGEST_TILE))

    def checked(self, task: Task) -> Task:
        core, frame = self.core, task.in_frame[0]
        task = replace(task, is_minigrid=True, grid_shape=(core.width, core.height, 3), max_steps=core.max_steps)
        if frame.dtype != "u1" or task.kind not in ("symbols", "image"):
            return task
        is_stock = type(core).__module__.startswith(("minigrid.", "torchbeast_ext."))
        for seed in range(1 if is_stock else CHECKED_LEVELS):
            cells = np.asarray(frame.find(self.env.reset(seed=seed)[0]), np.uint8)
            if cells.shape[2:] != (3,) or not (are_codes(cells) and are_codes(core.grid.encode()) and cells.any()):
                return task
        frame = replace(frame, kind="symbols", shape=cells.shape, axes=(), starts=(0,), counts=(256,))
        window, visible = core.gen_obs_grid(len(cells))
        kind: Any = "view" if np.array_equal(window.encode(visible), cells) else "cells"
        task = replace(task, observation_shape=cells.shape, kind=kind, in_frame=(frame,))
        return replace(task, standard_actions=self._moves_as_it_should(task))

    def _moves_as_it_should(self, task: Task) -> bool:
        """Whether the first three actions turn left, turn right and step ahead, and no other moves the agent."""
        core, rng = self.core, np.random.default_rng(0)
        for action in [*range(task.num_actions), *rng.integers(task.num_actions, size=CHECKED_STEPS).tolist()]:
            place, heading, front = tuple(core.agent_pos), core.agent_dir, tuple(core.front_pos)
            faced, turn = core.grid.get(*front), {codes.LEFT: -1, codes.RIGHT: 1}.get(action, 0)
            place = front if action == codes.FORWARD and (faced is None or faced.can_overlap()) else place
            if any(self.env.step(action + task.first_action)[2:4]):
                self.env.reset()
            elif core.agent_dir != (heading + turn) % 4 or (
                tuple(core.agent_pos) != place and not (place == front and core.grid.get(*front))
            ):
                return False
        return task.num_actions > codes.FORWARD

    @staticmethod
    def fitted(task: Task, seen: Observations) -> Observations:
        """Networks index tables by these codes. One that the checked levels did not have takes another's place."""
        return seen | {name: seen[name] % VOCABULARY for name in coded(task, seen) if not are_codes(seen[name])}


def picture_of(frame: np.ndarray) -> np.ndarray:
    """Rows of pixels, for a view or a whole grid. Of a stack, it shows the latest."""
    cells, place, heading = frame[..., -3:].copy(), (len(frame) // 2, len(frame) - 1), 3
    for x, y in np.argwhere(cells[..., 0] == codes.AGENT):
        place, heading, cells[x, y] = (x, y), int(cells[x, y, 2]), (codes.EMPTY, 0, 0)
    grid, visible = Grid.decode(cells)
    return grid.render(32, place, heading, visible)


def position_in(grids: np.ndarray) -> np.ndarray:
    """[N, W, H, 3] -> [N, 2]."""
    return np.column_stack((grids[..., 0] == codes.AGENT).nonzero()[1:])


def coded(task: Task, names: Any) -> set[str]:
    """Those of the arrays `names` that hold MiniGrid's codes."""
    whole = ("grid", "panorama") if task.is_minigrid else ()
    return {*whole, *["frame"] * (task.kind in ("view", "cells"))} & set(names)


def are_codes(cells: np.ndarray) -> bool:
    """Of uint8 [..., 3]."""
    return _all_below(cells.ravel(), VOCABULARY)


@kernel()
def _all_below(flat: np.ndarray, sizes: np.ndarray) -> bool:
    beyond, (objects, colours, states) = False, sizes
    for cell in range(len(flat) // 3):
        beyond |= (flat[3 * cell] >= objects) | (flat[3 * cell + 1] >= colours) | (flat[3 * cell + 2] >= states)
    return not beyond
