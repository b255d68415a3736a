"""A batch of Gymnasium environments in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from torchbeast_ext.envs.adapter import Adapter, Values
from torchbeast_ext.envs.batch import EnvBatch, Request, Step, with_rows
from torchbeast_ext.envs.task import NotFinite, Observations, Task, check_finite
from torchbeast_ext.errors import EnvironmentFailure, UsageError, describe


class GymBatch(EnvBatch):
    """Gymnasium's `SyncVectorEnv` would do, but takes longer to gather a step than a light environment to make it.

    The first reset makes the copies, each by `make` of its seed.
    """

    restarts = True  # whether an episode that ends is followed by another

    def __init__(self, make: Callable[[int], Adapter], task: Task, request: Request, num_envs: int) -> None:
        self.num_envs, self._make, self._task, self._extras = num_envs, make, task, request.extras
        self.copies: list[Adapter] = []
        self._wrappers: Sequence[str] = ()  # for the next reset to load

    def reset(self, seed: int) -> Observations:
        with _reporting_failures():
            self.copies = self.copies or [self._make(seed + copy) for copy in range(self.num_envs)]
            for env, text in zip(self.copies, cycle(self._wrappers)):
                env.wrappers.load(text, partial(env.reset, seed))
            self._wrappers = ()
            return self._read([env.reset(seed + copy) for copy, env in enumerate(self.copies)])

    def step(self, actions: np.ndarray) -> Step:
        with _reporting_failures():
            results = [env.step(action) for env, action in zip(self.copies, actions.tolist(), strict=True)]
            shown, rewards, *flags, successes, infos = zip(*results, strict=True)
            reward, (terminated, truncated) = np.array(rewards, float).reshape(-1), np.array(flags, bool).reshape(2, -1)
            check_finite({"reward": reward})
            observation = successor = self._read(shown)
            if self.restarts and len(ended := (terminated | truncated).nonzero()[0]):
                observation = with_rows(successor, ended, self._read([self.copies[copy].reset() for copy in ended]))
            success = np.array(successes, float).reshape(-1)
        unscaled = tuple(env.unscaled.latest for env in self.copies if env.unscaled)
        return Step(observation, reward, terminated, truncated, successor, success, (*filter(None, infos),), unscaled)

    def state_dict(self) -> dict[str, Any]:
        return {"wrappers": list(self._wrappers) or [env.wrappers.dump() for env in self.copies]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._wrappers = state["wrappers"]

    def close(self) -> None:
        for copy in self.copies:
            copy.env.close()

    def _read(self, shown: Sequence[Values]) -> Observations:
        seen = self._task.observations(lambda field: [one[field.name] for one in shown], self._extras)
        check_finite(seen)
        return self.copies[0].world.fitted(self._task, seen)


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except NotFinite as error:
        raise EnvironmentFailure(str(error)) from None
    except Exception as error:
        raise EnvironmentFailure(f"the environment raised {describe(error)}") from error
