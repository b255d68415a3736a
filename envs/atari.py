"""TorchBeast's Atari set-up, on Gymnasium's wrappers."""

from typing import Any

import gymnasium as gym
import numpy as np

ENTRY_POINT = "ale_py.env:AtariEnv"
NOOP, FIRE = 0, 1


def preprocessed(env: gym.Env, episodic_life: bool) -> gym.Env:
    """Up to 30 no-ops, a frame skip of 4, and four stacked grey frames of 84 × 84."""
    assert env.spec is not None
    env = gym.wrappers.AtariPreprocessing(env, frame_skip=4 if env.spec.kwargs.get("frameskip") == 1 else 1)
    return gym.wrappers.FrameStackObservation(Lives(env) if episodic_life else env, 4)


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
