"""From an id to environments, on the compiled engine where it can play the task and on Gymnasium otherwise."""

import inspect
import pkgutil
import warnings
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from torchbeast_ext.envs.adapter import Adapter
from torchbeast_ext.envs.batch import EnvBatch, Levels
from torchbeast_ext.envs.engine.batch import CompiledBatch
from torchbeast_ext.envs.engine.catalogue import blank_world
from torchbeast_ext.envs.engine.vector import CompiledVectorEnv
from torchbeast_ext.envs.gym_batch import GymBatch
from torchbeast_ext.envs.ids import OLD_API, find_spec
from torchbeast_ext.envs.workers import WorkerBatch
from torchbeast_ext.errors import UsageError, describe


class EnvFactory:
    """Tries one copy of a task, to learn what it shows and which engine can play it, then makes batches of it."""

    def __init__(
        self,
        env_id: str,
        wrappers: Sequence[str] = (),
        view_size: int | None = None,
        engine: str = "auto",
        render_mode: str | None = None,
    ) -> None:
        spec, self.render_mode = find_spec(env_id), render_mode
        if render_mode:
            spec, engine = replace(spec, kwargs=spec.kwargs | {"render_mode": render_mode}), "gymnasium"
        self._make = partial(make_env, spec, wrappers, view_size)
        try:
            with closing(self._make()) as env:
                if not _has_gymnasiums_api(env.unwrapped):
                    raise UsageError(OLD_API.format(env_id))
                adapter = Adapter(env)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"cannot start {env_id}: {describe(error)}") from error
        self.task, self.ignores_mission = adapter.task, adapter.ignores_mission
        self._blank = None if wrappers or engine == "gymnasium" else blank_world(env)
        if engine == "compiled" and self._blank is None:
            reason = "runs no wrappers" if wrappers else f"does not have {env_id}"
            raise UsageError(f"the compiled engine {reason}. Use --engine gymnasium")
        self.engine = "gymnasium" if self._blank is None else "compiled"

    def single(self, max_steps: int) -> Adapter:
        """One real Gymnasium environment, whatever the engine."""
        return Adapter(self._make(max_steps=max_steps))

    def batch(
        self,
        num_envs: int,
        extras: Collection[str] = (),
        levels: Levels | None = None,
        num_workers: int = 0,
        max_steps: int | None = None,
    ) -> EnvBatch:
        """`max_steps` cuts off the episodes of a Gymnasium task, which may have no limit of its own."""
        if self._blank is not None:
            return CompiledBatch(self._blank, self.task.observation_shape[0], num_envs, extras, levels)
        make = partial(GymBatch, partial(self._make, max_steps=max_steps), extras=extras, levels=levels)
        return WorkerBatch(make, num_envs, num_workers) if num_workers else make(num_envs)


def make_vector_env(env_id: str, num_envs: int, view_size: int | None) -> VectorEnv:
    if num_envs < 1:
        raise UsageError(f"num_envs must be at least 1, not {num_envs}")
    make = partial(make_env, find_spec(env_id), (), view_size)
    with closing(make()) as env:
        if (blank := blank_world(env)) is not None:
            env.reset(seed=0)  # `minigrid` rejects impossible parameters, and the engine does not check them
            return CompiledVectorEnv(env, blank, num_envs)
    return SyncVectorEnv([make] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)


def make_env(spec: EnvSpec, wrappers: Sequence[str], view_size: int | None, max_steps: int | None = None) -> gym.Env:
    """One ordinary Gymnasium environment. Each wrapper is named `module:callable`, and takes the environment."""
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if inspect.isclass(creator) and not issubclass(creator, gym.Env):
        raise UsageError(OLD_API.format(spec.id))
    if view_size is not None and (view_size < 3 or view_size % 2 == 0):
        raise UsageError(f"the view size must be odd and at least 3, not {view_size}")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the papers used older versions
        env = gym.make(spec, disable_env_checker=True, **({"agent_view_size": view_size} if view_size else {}))
    if spec.entry_point == "ale_py.env:AtariEnv":
        env = gym.wrappers.AtariPreprocessing(env, frame_skip=4 if spec.kwargs.get("frameskip") == 1 else 1)
        env = gym.wrappers.FrameStackObservation(env, 4)
    for name in wrappers:
        try:
            wrapper = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"cannot load the wrapper {name!r}, which should read module:Class: {error}") from error
        env = wrapper(env)
    return gym.wrappers.TimeLimit(env, max_steps) if max_steps else env


def _has_gymnasiums_api(core: gym.Env) -> bool:
    parameters = inspect.signature(core.reset).parameters.values()
    if not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
        return False
    first = core.reset(seed=0)
    return isinstance(first, tuple) and isinstance(first[-1], dict) and len(core.step(core.action_space.sample())) == 5
