"""The compiled engine as a Gymnasium vector environment."""

from collections.abc import Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from torchbeast_ext.envs.engine.batch import CompiledBatch
from torchbeast_ext.envs.task import Observations


class CompiledVectorEnv(VectorEnv):
    """Observations have `image`, `direction` and `extras`. An episode's last one is in `info["final_obs"]`."""

    def __init__(self, env: gym.Env, batch: CompiledBatch, extras: Collection[str]) -> None:
        assert isinstance(env.observation_space, gym.spaces.Dict)
        self.spec, self.num_envs = env.unwrapped.spec, (num_envs := batch.num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = gym.spaces.Dict(
            {name: env.observation_space[name] for name in ("image", "direction", *extras)}
        )
        self.single_action_space = env.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._batch, self._extras = batch, extras
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        copies = np.arange(self.num_envs)
        if seed is None and not self._started:
            seed = int(self.np_random.integers(2**62))
        if seed is not None:
            seeds = np.ravel(seed).tolist() if np.ndim(seed) else [int(seed) + i for i in range(self.num_envs)]  # type: ignore[arg-type]
            if len(seeds) != self.num_envs:
                raise ValueError(f"expected one seed or {self.num_envs}, got {len(seeds)}")
        if options and "reset_mask" in options and self._started:
            copies = copies[options["reset_mask"]]
        if seed is not None:
            self._batch.reseed(copies, [seeds[copy] for copy in copies])
        self._batch.restart(copies)
        self._started = True
        return _renamed(self._batch.observe(np.arange(self.num_envs))), {}

    def step(self, actions: Any) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._started:
            raise gym.error.ResetNeeded("call reset before step")
        step = self._batch.step(np.ascontiguousarray(actions).astype(np.int64, casting="same_kind", copy=False))
        info = {}
        if step.successor is not step.observation:
            ended = step.terminated | step.truncated
            final = np.empty(self.num_envs, object)
            images, directions = step.successor["frame"][ended], step.successor["direction"][ended].tolist()
            final[ended] = [{"image": image, "direction": d} for image, d in zip(images, directions, strict=True)]
            for name in self._extras:
                for last, array in zip(final[ended], step.successor[name][ended], strict=True):
                    last[name] = array
            info = {"final_obs": final, "_final_obs": ended, "final_info": {}, "_final_info": ended}
        return _renamed(step.observation), step.reward, step.terminated, step.truncated, info


def _renamed(observations: Observations) -> Observations:
    return {"image" if name == "frame" else name: array for name, array in observations.items()}
