"""One Gymnasium environment, made to give frames that the networks can read."""

from collections.abc import Callable, Collection
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid.minigrid_env import MiniGridEnv

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.batch import FrameKind, Levels, Task
from torchbeast_ext.errors import UsageError

SMALLEST_IMAGE = 36  # what the Atari network's convolutions need


class Adapter(gym.Wrapper):
    """Observations become dicts with `frame`, and `grid` where `extras` need it. Actions count from 0."""

    def __init__(self, env: gym.Env, extras: Collection[str] = (), levels: Levels | None = None) -> None:
        super().__init__(env)
        if not isinstance(env.action_space, spaces.Discrete):
            raise UsageError(f"only discrete actions are supported, and this environment has {env.action_space}")
        self._first_action = int(env.action_space.start)
        self._levels, self._seed, self._episodes = levels, 0, 0
        self._with_grid = "grid" in extras or "grid_key" in extras

        sample, _ = env.reset(seed=0)
        space, self._image_only = env.observation_space, False
        if isinstance(space, spaces.Dict) and {"image", "mission"} <= set(space.keys()):
            space, self._image_only = space["image"], True
        kind, self._convert = _conversion(env.unwrapped, space, sample["image"] if self._image_only else sample)
        shown = self._observe(sample)
        self.action_space = spaces.Discrete(env.action_space.n)
        self.observation_space = spaces.Dict({name: _any_like(array) for name, array in shown.items()})
        self.task = Task(shown["frame"].shape, int(env.action_space.n), kind, isinstance(env.unwrapped, MiniGridEnv))
        self.ignores_mission = self._image_only

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seed, self._episodes = seed, 0
        if self._levels:
            seed = self._levels.seed(self._seed, self._episodes)
            self._episodes += 1
        return self._observe(self.env.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(int(action) + self._first_action)
        return self._observe(observation), reward, terminated, truncated, {}

    def _observe(self, observation: Any) -> dict[str, np.ndarray]:
        shown = {"frame": self._convert(observation["image"] if self._image_only else observation)}
        if self._with_grid:
            core: Any = self.unwrapped
            shown["grid"] = core.grid.encode()
            shown["grid"][tuple(core.agent_pos)] = codes.AGENT, 0, core.agent_dir
        return shown


def _any_like(array: np.ndarray) -> spaces.Box:
    low, high = (0, 255) if array.dtype == np.uint8 else (-np.inf, np.inf)
    return spaces.Box(low, high, array.shape, array.dtype.type)


def _conversion(core: gym.Env, space: gym.Space, sample: Any) -> tuple[FrameKind, Callable[[Any], np.ndarray]]:
    """The kind of frame that suits `space`, and the function that makes one from an observation."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        if not space.is_np_flattenable:
            raise UsageError(f"cannot make an array of the observations {space}. Add a --wrapper that does")
        return "vector", lambda observation: np.asarray(spaces.flatten(space, observation), np.float32)

    sample = np.asarray(sample)
    vocabulary = (codes.NUM_OBJECTS, codes.NUM_COLOURS, codes.NUM_STATES)
    is_bytes = space.dtype == np.uint8
    if isinstance(core, MiniGridEnv) and is_bytes and space.shape[2:] == (3,) and (sample < vocabulary).all():
        window, visible = core.gen_obs_grid(len(sample))
        return "view" if np.array_equal(window.encode(visible), sample) else "cells", check_codes

    shape = np.atleast_3d(sample).shape
    channels = 0 if len(space.shape) == 3 and shape[0] < min(shape[1:]) else 2
    if is_bytes and min(np.delete(shape, channels)) >= SMALLEST_IMAGE:
        return "image", lambda observation: np.moveaxis(np.atleast_3d(observation), channels, 0)
    bound = float(np.abs([space.low, space.high], dtype=float).max())
    scale = bound if 0 < bound <= 255 else 1.0  # a wider bound says little about the values
    return "planes", lambda observation: np.moveaxis(np.atleast_3d(observation), channels, 2).astype("f4") / scale


def check_codes(observation: np.ndarray) -> np.ndarray:
    """Networks index tables by these codes, so one out of range must not get through."""
    if (observation >= (codes.NUM_OBJECTS, codes.NUM_COLOURS, codes.NUM_STATES)).any():
        raise ValueError("an observation holds a code that is not one of MiniGrid's objects, colours or states")
    return observation
