"""From an id to environments, on the compiled engine where it can play the task and on Gymnasium otherwise."""

import inspect
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from torchbeast_ext.envs import atari
from torchbeast_ext.envs.adapter import Adapter, minigrid_extras
from torchbeast_ext.envs.batch import EnvBatch, EnvSource, Request
from torchbeast_ext.envs.engine.batch import CompiledBatch
from torchbeast_ext.envs.engine.catalogue import blank_world
from torchbeast_ext.envs.engine.vector import CompiledVectorEnv
from torchbeast_ext.envs.frames import space_like
from torchbeast_ext.envs.gym_batch import GymBatch
from torchbeast_ext.envs.ids import OLD_API, find_spec
from torchbeast_ext.envs.workers import WorkerBatch
from torchbeast_ext.errors import UsageError, describe
from torchbeast_ext.fingerprints import fingerprint
from torchbeast_ext.registry import WRAPPERS

Wrapper = Callable[[gym.Env], gym.Env]


class EnvFactory(EnvSource):
    """Tries one copy of a task, to learn what it shows and which engine can play it, then makes batches of it."""

    remote = False

    def __init__(
        self,
        env: str,
        wrapper: Sequence[str] = (),
        view_size: int | None = None,
        engine: str = "auto",
        render_mode: str | None = None,
        episodic_life: bool = False,
    ) -> None:
        spec, self.render_mode, self.code = find_spec(env), render_mode, task_code(env, wrapper)
        if render_mode:
            spec, engine = replace(spec, kwargs=spec.kwargs | {"render_mode": render_mode}), "gymnasium"
        self.episodic_life = episodic_life and spec.entry_point == atari.ENTRY_POINT
        self._make = partial(make_env, spec, [WRAPPERS.load(name) for name in wrapper], view_size, episodic_life)
        try:
            with closing(self._make()) as trial:
                if not _has_gymnasiums_api(trial.unwrapped):
                    raise UsageError(OLD_API.format(env))
                adapter = Adapter(trial, Request())
        except UsageError:
            raise
        except Exception as error:
            if render_mode and "render_mode" in str(error):
                raise UsageError(f"{env} cannot be drawn: it needs a render_mode argument, and render()") from error
            raise UsageError(f"cannot start {env}: {describe(error)}") from error
        self.task, self.ignores_mission = adapter.task, adapter.ignores_mission
        self._blank = None if wrapper or engine == "gymnasium" else blank_world(trial)
        if engine == "compiled" and self._blank is None:
            reason = "runs no wrappers" if wrapper else f"does not have {env}"
            raise UsageError(f"the compiled engine {reason}. Use --engine gymnasium")
        self.engine = "gymnasium" if self._blank is None else "compiled"

    def single(self, request: Request) -> Adapter:
        """One real Gymnasium environment, whatever the engine."""
        return Adapter(self._make(), request)

    def batch(self, num_envs: int, request: Request, num_workers: int = 0) -> EnvBatch:
        if self._blank is not None:
            return CompiledBatch(self._blank, self.task.observation_shape[0], num_envs, request)
        make = partial(GymBatch, self._make, request)
        return WorkerBatch(make, num_envs, num_workers) if num_workers else make(num_envs)


def task_code(env: str, wrapper: Sequence[str] = ()) -> str:
    """A digest of what an id and some wrappers' names stand for in this process."""
    spec = find_spec(env)
    registration = spec.kwargs, spec.max_episode_steps, spec.additional_wrappers
    return fingerprint(_creator(spec), registration, *map(WRAPPERS.load, wrapper))


def _creator(spec: EnvSpec) -> Any:
    try:
        return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    except Exception as error:
        raise UsageError(f"cannot start {spec.id}: {describe(error)}") from error


def make_vector_env(env_id: str, num_envs: int, view_size: int | None, extras: Collection[str]) -> VectorEnv:
    if num_envs < 1:
        raise UsageError(f"num_envs must be at least 1, not {num_envs}")
    if isinstance(extras, str) or not set(extras) <= {"grid", "panorama"}:
        raise UsageError(f'extras must be a list of "grid" and "panorama", not {extras!r}')
    make = partial(make_env, find_spec(env_id), [partial(_showing, extras)] if extras else [], view_size)
    with closing(make()) as env:
        if (blank := blank_world(env)) is not None:
            env.reset(seed=0)  # `minigrid` rejects impossible parameters, and the engine does not check them
            return CompiledVectorEnv(env, blank, num_envs, extras)
    return SyncVectorEnv([make] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP)


def make_env(spec: EnvSpec, wrappers: Sequence[Wrapper], view_size: int | None, episodic_life: bool = False) -> gym.Env:
    """One ordinary Gymnasium environment."""
    if inspect.isclass(creator := _creator(spec)) and not issubclass(creator, gym.Env):
        raise UsageError(OLD_API.format(spec.id))
    if view_size is not None and (view_size < 3 or view_size % 2 == 0):
        raise UsageError(f"the view size must be odd and at least 3, not {view_size}")
    make: Callable = partial(atari.make, episodic_life) if spec.entry_point == atari.ENTRY_POINT else gym.make
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the papers used older versions
        env = make(spec, disable_env_checker=True, **({"agent_view_size": view_size} if view_size else {}))
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def _showing(extras: Collection[str], env: gym.Env) -> gym.Env:
    """MiniGrid's own observations, with `extras` beside the image."""
    if not (Adapter(env, Request()).task.is_minigrid and isinstance(env.observation_space, gym.spaces.Dict)):
        raise UsageError("only a MiniGrid task has extras")
    shown = partial(minigrid_extras, env.unwrapped, extras)
    space = gym.spaces.Dict({**env.observation_space, **{name: space_like(array) for name, array in shown().items()}})
    return gym.wrappers.TransformObservation(env, lambda observation: observation | shown(), space)


def _has_gymnasiums_api(core: gym.Env) -> bool:
    parameters = inspect.signature(core.reset).parameters.values()
    if not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
        return False
    first = core.reset(seed=0)
    return isinstance(first, tuple) and isinstance(first[-1], dict) and len(core.step(core.action_space.sample())) == 5
