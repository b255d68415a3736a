"""A batch of compiled worlds."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from minigrid.core.constants import IDX_TO_COLOR

from torchbeast_ext.envs.batch import EnvBatch, Request, Step, with_rows
from torchbeast_ext.envs.engine import kernels
from torchbeast_ext.envs.engine.rng import RNG_FIELDS, seeded
from torchbeast_ext.envs.engine.state import COLOUR_SHIFT, TARGET, could_come_from
from torchbeast_ext.envs.task import Observations, Task
from torchbeast_ext.errors import UsageError


class CompiledBatch(EnvBatch):
    """`num_envs` copies of `blank`, a world from the catalogue. `mission` is that of any one level."""

    saves_episodes = True

    def __init__(self, blank: np.ndarray, task: Task, mission: str, num_envs: int, request: Request) -> None:
        self.worlds = np.zeros(num_envs, blank.dtype)
        self.worlds[:] = blank
        self.task, self.view_size, self.num_envs, self._mission = task, task.observation_shape[0], num_envs, mission
        self.extras, self.levels, self.ignore_wins = request.extras, request.levels, request.ignore_wins
        self._shown = {field.name for field in task.sources(request.extras)}
        self._all = np.arange(num_envs)
        self._seed, self._won = 0, np.zeros(num_envs, bool)
        self._episodes = [0] * num_envs  # started so far, where levels come from a fixed set

    def reset(self, seed: int) -> Observations:
        self._seed, self._episodes, self._won[:] = seed, [0] * self.num_envs, False
        self.reseed(self._all, range(seed, seed + self.num_envs))
        return self.restart(self._all)

    def step(self, actions: np.ndarray) -> Step:
        if actions.shape != (self.num_envs,):
            raise ValueError(f"expected {self.num_envs} actions, got an array of shape {actions.shape}")
        reward, terminated, truncated, ended = kernels.advance(self.worlds, actions)
        if self.ignore_wins:
            wins = reward > 0
            reward[wins & self._won], terminated[wins] = 0, False
            self._won = (self._won | wins) & ~(terminated | truncated)
            ended = (terminated | truncated).nonzero()[0]
        observation = successor = self.observe(self._all)
        if len(ended):
            observation = with_rows(successor, ended, self.restart(ended))
        return Step(observation, reward, terminated, truncated, successor, np.maximum(reward, 0))

    def reseed(self, copies: np.ndarray, seeds: Iterable[int]) -> None:
        self.worlds[RNG_FIELDS][copies] = [seeded(seed) for seed in seeds]

    def restart(self, copies: np.ndarray) -> Observations:
        """Start new episodes in `copies`, and return their first observations."""
        if self.levels:
            self.reseed(copies, [self.levels.seed(self._seed + c, self._episodes[c]) for c in copies.tolist()])
            for copy in copies:
                self._episodes[copy] += 1
        kernels.generate(self.worlds, copies)
        return self.observe(copies)

    def observe(self, copies: np.ndarray) -> Observations:
        seen = {"frame": kernels.views(self.worlds, copies, self.view_size)}
        seen["image"] = seen["frame"]
        if "grid" in self._shown:
            seen["grid"] = kernels.grids(self.worlds, copies)
        if "panorama" in self._shown:
            seen["panorama"] = self._panorama(copies)
        if "position" in self._shown:
            seen["position"] = np.column_stack([self.worlds["x"][copies], self.worlds["y"][copies]])
        if "direction" in self._shown:
            seen["direction"] = self.worlds["direction"][copies]
        if "mission" in self._shown:
            seen["mission"] = self.task.fields["mission"].read(map(self._mission_of, self.worlds[copies]))
        return self.task.with_keys(seen, self.extras)

    def _mission_of(self, world: Any) -> str:
        """Only the colour of the thing to fetch differs from level to level."""
        cells = np.append(world["cells"][: world["width"], : world["height"]], world["carried"])
        colours = [IDX_TO_COLOR[cell >> COLOUR_SHIFT & 7] for cell in cells[cells & TARGET > 0].tolist()]
        return re.sub("|".join(IDX_TO_COLOR.values()), colours[0], self._mission) if colours else self._mission

    def _panorama(self, copies: np.ndarray) -> np.ndarray:
        directions, views = self.worlds["direction"], []
        facing = directions.copy()
        for direction in range(4):
            directions[:] = direction
            views.append(kernels.views(self.worlds, copies, self.view_size))
        directions[:] = facing
        return np.stack(views, axis=1)

    def state_dict(self) -> dict[str, Any]:
        worlds = self.worlds.view(np.uint8).copy()
        return {"worlds": worlds, "seed": self._seed, "episodes": list(self._episodes), "won": self._won.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        worlds = np.ascontiguousarray(state["worlds"]).view(self.worlds.dtype)
        if len(worlds) != self.num_envs or not could_come_from(worlds, self.worlds[0]):
            raise UsageError("the saved episodes are damaged, or belong to another task")
        self.worlds[:] = worlds
        self._seed, self._episodes = state["seed"], state["episodes"]
        self._won[:] = state.get("won", False)
