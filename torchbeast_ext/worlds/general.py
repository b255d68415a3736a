"""The world that assumes nothing. Every other is a subclass."""

from collections.abc import Collection
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from torchbeast_ext.envs.task import Observations, Task


class World:
    """One is made for each copy of an environment, which is `self.env`.

    A subclass may define these methods of an observation, each returning a number or an array of a fixed shape:

    - `state`: what makes two states the same, for counts and for Scout's first visits.
    - `position`: where the agent is, for `--count_key position`.
    - `effect`: what the last action did, or 0 for nothing. Scout is paid for each effect once an episode.
    - any other that it names in `extras`, for a bonus or a policy to ask for.
    """

    extras: Collection[str] = ()
    unread: ClassVar[Collection[str]] = ()  # the observation's fields that networks read only on request

    def __init__(self, env: gym.Env) -> None:
        self.env = env

    @staticmethod
    def recognises(env: gym.Env) -> bool:
        """Whether this is the world of `env`, where `--world` names none."""
        return False

    def success(self, observation: Any, reward: Any, terminated: bool, truncated: bool, info: Any) -> float | None:
        """Whether this step wins its episode, or from 0 to 1 how well. None: the task does not say."""
        return bool(info["is_success"]) if "is_success" in info and (terminated or truncated) else None

    def draw(self) -> np.ndarray | None:
        """A picture [H, W, 3] for `watch`."""
        return self.env.render()  # type: ignore[return-value]

    def shows(self) -> list[str]:
        return [name for name in ("state", "position", "effect", *self.extras) if hasattr(self, name)]

    def checked(self, task: Task) -> Task:
        """`task`, with what this world adds once it has seen that it holds of `env`. It may step `env`."""
        return task

    @staticmethod
    def fitted(task: Task, seen: Observations) -> Observations:
        """A batch of observations, made to fit what `checked` said of them."""
        return seen
