"""Prints the steps/s of one environment library under random actions, resets and views included.

Usage: step_rate.py ours|minigrid|envpool ID SECONDS. It also runs in the peers' environment.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

NUM_ENVS = 256


def make_stepper(library: str, env_id: str) -> tuple[Callable[[np.ndarray], Any], int, Any]:
    """A function that takes actions, the number of steps in one call, and the number of actions."""
    if library == "envpool":
        import envpool

        if env_id not in envpool.list_all_envs():
            sys.exit()
        envs: Any = envpool.make_gymnasium(env_id, num_envs=NUM_ENVS, num_threads=1, seed=0)
        envs.reset()
        return envs.step, NUM_ENVS, envs.action_space.n

    import gymnasium as gym

    import torchbeast_ext

    if library == "ours":
        envs = torchbeast_ext.envs.make_vec(env_id, NUM_ENVS)
        envs.reset(seed=0)
        return envs.step, NUM_ENVS, envs.single_action_space.n

    env: Any = gym.make(f"minigrid:{env_id}").unwrapped
    env.reset(seed=0)

    def step(actions: np.ndarray) -> None:
        if any(env.step(actions[0])[2:4]):
            env.reset()

    return step, 1, env.action_space.n


def main(library: str, env_id: str, seconds: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    step, width, num_actions = make_stepper(library, env_id)
    actions = np.random.default_rng(0).integers(num_actions, size=(1000, width))
    step(actions[0])
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < float(seconds):
        for row in actions:
            step(row)
        steps += actions.size
    print(steps / elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
