"""One Gymnasium environment, made to give frames that the networks can read."""

from collections.abc import Collection
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid.minigrid_env import MiniGridEnv

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.batch import Request, Task
from torchbeast_ext.envs.frames import FrameReader, space_like
from torchbeast_ext.envs.keys import position_key
from torchbeast_ext.errors import UsageError


class Adapter(gym.Wrapper):
    """Observations become dicts with `frame`, and what the request's extras need. Actions count from 0."""

    def __init__(self, env: gym.Env, request: Request) -> None:
        super().__init__(gym.wrappers.TimeLimit(env, request.max_steps) if request.max_steps else env)
        self._request, self._seed, self._episodes, self._won = request, 0, 0, False
        num_actions, self._first_action = discrete_actions(env.action_space)
        sample, core = env.reset(seed=0)[0], env.unwrapped
        self._read = FrameReader(env.observation_space, sample, allow_codes=isinstance(core, MiniGridEnv))
        shown, kind = self._observe(sample), self._read.kind
        self.action_space = spaces.Discrete(num_actions)
        self.observation_space = spaces.Dict({name: space_like(array) for name, array in shown.items()})
        self.task = Task(shown["frame"].shape, num_actions, kind)
        self.ignores_mission = self._read.image_only and "mission" in sample
        if isinstance(core, MiniGridEnv):
            if kind == "cells":
                window, visible = core.gen_obs_grid(len(shown["frame"]))
                kind = "view" if np.array_equal(window.encode(visible), shown["frame"]) else kind
            self.task = Task(
                shown["frame"].shape, num_actions, kind, True, (core.width, core.height, 3), core.max_steps
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._won = False
        if seed is not None:
            self._seed, self._episodes = seed, 0
        if levels := self._request.levels:
            seed = levels.seed(self._seed, self._episodes)
            self._episodes += 1
        return self._observe(self.env.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(int(action) + self._first_action)
        if self._request.ignore_wins and terminated and float(reward) > 0:
            reward, terminated, self._won = 0.0 if self._won else reward, False, True
        return self._observe(observation), reward, terminated, truncated, {}

    def _observe(self, observation: Any) -> dict[str, np.ndarray]:
        shown = {"frame": self._read(observation)}
        return shown | minigrid_extras(self.unwrapped, extras) if (extras := self._request.extras) else shown


def minigrid_extras(core: Any, extras: Collection[str]) -> dict[str, np.ndarray]:
    shown = {}
    if "grid" in extras or "grid_key" in extras:
        shown["grid"] = core.grid.encode()
        shown["grid"][tuple(core.agent_pos)] = codes.AGENT, 0, core.agent_dir
    if "position_key" in extras:
        shown["position_key"] = np.array(position_key(*map(int, core.agent_pos)))
    if "panorama" in extras:
        facing, views = core.agent_dir, []
        for direction in range(4):
            core.agent_dir = direction
            views.append(core.gen_obs()["image"])
        core.agent_dir, shown["panorama"] = facing, np.stack(views)
    return shown


def discrete_actions(space: gym.Space) -> tuple[int, int]:
    """How many there are, and the first."""
    if not isinstance(space, spaces.Discrete):
        raise UsageError(f"only discrete actions are supported, and this environment has {space}")
    return int(space.n), int(space.start)
