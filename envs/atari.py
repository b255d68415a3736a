"""TorchBeast's Atari set-up, on Gymnasium's wrappers."""

import math
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

ENTRY_POINT = "ale_py.env:AtariEnv"
NOOP, FIRE = 0, 1
SKIP = 4


def make(episodic_life: bool, spec: EnvSpec, **arguments: Any) -> gym.Env:
    """Up to 30 no-ops, then four stacked grey frames of 84 × 84, each pooled from the last two of a skip.

    The skip is 4, unless a registration chose its own. RAM is shown as it is.
    """
    registered = spec.kwargs.get("frameskip", SKIP)
    skip, pixels = SKIP if registered in (1, (2, 5)) else registered, spec.kwargs.get("obs_type") != "ram"
    pooled = pixels and isinstance(skip, int)  # only the emulator can draw a skip from a range
    env = gym.make(replace(spec, max_episode_steps=None), frameskip=1 if pooled else skip, **arguments)
    if pixels:
        env = gym.wrappers.AtariPreprocessing(env, frame_skip=skip if pooled else 1)
    if limit := spec.max_episode_steps:  # it counts the steps of the game as registered
        env = gym.wrappers.TimeLimit(env, math.ceil(limit / SKIP) if registered == 1 else limit)
    env = Lives(env) if episodic_life else env
    return gym.wrappers.FrameStackObservation(env, 4) if pixels else env


class Lives(gym.Wrapper):
    """Each life is an episode, which starts with FIRE where the game has it. The game goes on until the last is lost.

    Gymnasium's `terminal_on_life_loss` restarts the whole game instead.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        core: Any = env.unwrapped
        self._ale, self._lives, self._game_over = core.ale, 0, True
        self._first_action = FIRE if core.get_action_meanings()[FIRE] == "FIRE" else NOOP

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if self._game_over or seed is not None:
            self.env.reset(seed=seed, options=options)
        observation, *_, info = self.step(self._first_action)
        return self.reset() if self._game_over else (observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._lives, self._game_over = self._lives, self._ale.lives(), terminated or truncated
        return observation, reward, terminated or 0 < self._lives < before, truncated, info


class Mock(gym.Env):
    """PolyBeast's id `Mock`, for timing without a game: Atari's shapes, no reward and no end."""

    observation_space, action_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8), gym.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return np.ones((4, 84, 84), np.uint8), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return np.zeros((4, 84, 84), np.uint8), 0.0, False, False, {}
