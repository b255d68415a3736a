"""A batch of Gymnasium environments in this process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from torchbeast_ext.envs.adapter import Adapter
from torchbeast_ext.envs.batch import EnvBatch, Observations, Request, Step
from torchbeast_ext.envs.keys import with_keys
from torchbeast_ext.errors import EnvironmentFailure, describe


class GymBatch(EnvBatch):
    def __init__(self, make: Callable[[], gym.Env], request: Request, num_envs: int) -> None:
        self.num_envs, self.extras = num_envs, request.extras
        makers = [lambda: Adapter(make(), request)] * num_envs
        with _reporting_failures():
            self._envs = SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)

    def reset(self, seed: int) -> Observations:
        with _reporting_failures():
            return with_keys(dict(self._envs.reset(seed=seed)[0]), self.extras)

    def step(self, actions: np.ndarray) -> Step:
        with _reporting_failures():
            shown, reward, terminated, truncated, info = self._envs.step(actions)
        observation = successor = with_keys(dict(shown), self.extras)
        if "final_obs" in info:
            last = {name: array.copy() for name, array in shown.items()}
            for copy in np.flatnonzero(info["_final_obs"]):
                for name, array in last.items():
                    array[copy] = info["final_obs"][copy][name]
            successor = with_keys(last, self.extras)
        return Step(observation, reward, terminated, truncated, successor)

    def close(self) -> None:
        self._envs.close()


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EnvironmentFailure(f"the environment raised {describe(error)}") from error
