"""Whether an environment of one of `minigrid`'s classes is still the task that the engine knows."""

import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from minigrid.core.actions import Actions
from minigrid.core.grid import Grid
from minigrid.core.world_object import WorldObj
from minigrid.minigrid_env import MiniGridEnv

from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.engine.batch import CompiledBatch
from torchbeast_ext.envs.task import Task

Patch = tuple[type, str, Any]  # a class of `minigrid`'s, the name of a method, and what has replaced it
CHECKED_STEPS = 40


def patches() -> list[Patch]:
    classes: list[type] = [Grid, WorldObj, MiniGridEnv]
    for cls in classes:
        children: list[type] = cls.__subclasses__()
        classes += [child for child in children if child.__module__.startswith("minigrid.")]
    methods = ((cls, name, method) for cls in classes for name, method in vars(cls).items() if callable(method))
    return [patch for patch in methods if not (inspect.isclass(patch[2]) or _is_original(*patch))]


def _is_original(cls: type, name: str, method: Any) -> bool:
    code = getattr(getattr(method, "__func__", method), "__code__", None)
    return code is not None and (code.co_filename, code.co_qualname) == (inspect.getfile(cls), f"{cls.__name__}.{name}")


def apply(changes: list[Patch]) -> None:
    for cls, name, method in changes:
        setattr(cls, name, method)


def is_untouched(env: gym.Env) -> bool:
    """No wrapper, no replaced method of the class or of the instance, and the class's own actions."""
    while isinstance(env, gym.wrappers.OrderEnforcing):
        env = env.env
    overrides = any(callable(getattr(type(env), name, None)) for name in vars(env))
    count = 3 if type(env).__name__ == "DynamicObstaclesEnv" else len(Actions)
    actions = env.action_space == gym.spaces.Discrete(count) and getattr(env, "actions", None) is Actions
    relevant = [cls for cls, *_ in patches() if isinstance(env, cls) or not issubclass(cls, gym.Env)]
    return not isinstance(env, gym.Wrapper) and actions and not overrides and not relevant


def plays_alike(blank: np.ndarray, task: Task, env: gym.Env) -> bool:
    """A changed attribute or constant shows in the level, or in a short walk."""
    if task.kind != "view" or {f.name for f in task.others} - {"direction", "mission"}:
        return False
    ours, core = CompiledBatch(blank, task, "", 1, Request({"grid"})), env.unwrapped
    seen, theirs = ours.reset(1), env.reset(seed=1)[0]
    level = core.grid.encode()  # type: ignore[attr-defined]
    alike = (seen["grid"][0] != level).any(-1).sum() == 1  # the agent is drawn in
    for action in np.random.default_rng(0).integers(task.num_actions, size=CHECKED_STEPS):
        alike &= np.array_equal(seen["frame"][0], theirs["image"])
        step, (theirs, reward, terminated, truncated, _) = ours.step(action[None]), env.step(int(action))
        alike &= (step.reward[0], step.terminated[0]) == (reward, terminated)
        seen, theirs = step.observation, env.reset()[0] if terminated or truncated else theirs
    return bool(alike)
