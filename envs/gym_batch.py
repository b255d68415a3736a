"""A batch of Gymnasium environments in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from torchbeast_ext.envs.adapter import Adapter
from torchbeast_ext.envs.batch import EnvBatch, Observations, Request, Step, with_rows
from torchbeast_ext.envs.keys import with_keys
from torchbeast_ext.errors import EnvironmentFailure, describe


class GymBatch(EnvBatch):
    """Gymnasium's `SyncVectorEnv` would do, but takes longer to gather a step than a light environment to make it."""

    def __init__(self, make: Callable[[], gym.Env], request: Request, num_envs: int) -> None:
        self.num_envs, self.extras = num_envs, request.extras
        with _reporting_failures():
            self._envs = [Adapter(make(), request) for _ in range(num_envs)]
        self._spaces: Any = self._envs[0].observation_space

    def reset(self, seed: int) -> Observations:
        with _reporting_failures():
            return self._stack([env.reset(seed=seed + copy)[0] for copy, env in enumerate(self._envs)])

    def step(self, actions: np.ndarray) -> Step:
        with _reporting_failures():
            results = [env.step(action) for env, action in zip(self._envs, actions.tolist(), strict=True)]
            shown, rewards, *flags, _ = zip(*results, strict=True)
            reward, (terminated, truncated) = np.array(rewards, float).reshape(-1), np.array(flags, bool).reshape(2, -1)
            observation = successor = self._stack(shown)
            if len(ended := (terminated | truncated).nonzero()[0]):
                observation = with_rows(successor, ended, self._stack([self._envs[copy].reset()[0] for copy in ended]))
        return Step(observation, reward, terminated, truncated, successor)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _stack(self, shown: Sequence[dict[str, np.ndarray]]) -> Observations:
        arrays = {
            name: np.array([one[name] for one in shown], space.dtype).reshape(len(shown), *space.shape)
            for name, space in self._spaces.items()
        }
        return with_keys(arrays, self.extras)


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EnvironmentFailure(f"the environment raised {describe(error)}") from error
