"""One copy of a Gymnasium task, as a batch drives it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from numbers import Real
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.task import Task
from torchbeast_ext.envs.wrapper_state import WrapperState

if TYPE_CHECKING:
    from torchbeast_ext.worlds.general import World

MAX_INFOS = 256  # numbers of one episode
MUTABLE = (np.ndarray, list)
Values = dict[str, Any]  # of each field, as the environment has it


class Unscaled(gym.RewardWrapper):
    """Goes under `NormalizeReward`, whose scale drifts, so that returns can be counted without it."""

    latest = 0.0

    def reward(self, reward: Any) -> Any:
        self.latest = float(reward)
        return reward

    @classmethod
    def inserted(cls, env: Any) -> "Unscaled | None":
        while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.NormalizeReward):
            env = env.env
        if not isinstance(env, gym.Wrapper):
            return None
        env.env = inserted = cls(env.env)
        return inserted


class Adapter:
    """Actions count from 0. `turn` surrounds every call into the environment."""

    def __init__(
        self, make: Callable[[], "World"], task: Task, request: Request, turn: AbstractContextManager | None = None
    ) -> None:
        self._turn = turn or nullcontext()
        with self._turn:
            self.world = make()
        self.wrappers, self.unscaled = WrapperState(self.world.env, request.frozen), Unscaled.inserted(self.world.env)
        self.env = gym.wrappers.TimeLimit(self.world.env, request.max_steps) if request.max_steps else self.world.env
        self._request, self._first_action, fields = request, task.first_action, task.sources(request.extras)
        self._finders = [(f.name, getattr(self.world, f.name) if f.path is None else f.find) for f in fields]
        self._seed, self._episodes, self._won = 0, 0, False

    def reset(self, seed: int | None = None) -> Values:
        self._won = False
        if seed is not None:
            self._seed, self._episodes = seed, 0
        if levels := self._request.levels:
            seed = levels.seed(self._seed, self._episodes)
            self._episodes += 1
        with self._turn:
            return self._values(self.env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[Values, Any, bool, bool, float, dict[str, float] | None]:
        """As Gymnasium's, with the world's verdict before `info`. That holds numbers alone, at an episode's end."""
        with self._turn:
            observation, reward, terminated, truncated, info = self.env.step(action + self._first_action)
            success = self.world.success(observation, reward, terminated, truncated, info)
            values = self._values(observation)
        if self._request.ignore_wins and success:
            reward, success, terminated = (0.0, 0.0, False) if self._won else (reward, success, False)
            self._won = True
        numbers = dict(islice(_numbers(info), MAX_INFOS)) if info and (terminated or truncated) else None
        return values, reward, terminated, truncated, math.nan if success is None else success, numbers

    def _values(self, observation: Any) -> Values:
        """Copies, since an environment may write its next observation into the same array."""
        values = {}
        for name, find in self._finders:
            value = find(observation)
            values[name] = value.copy() if isinstance(value, MUTABLE) else value
        return values


def _numbers(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in info.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}_")
        elif isinstance(value, Real | np.bool_) and name != "is_success" and math.isfinite(value):
            yield f"{prefix}{name}", float(value)
