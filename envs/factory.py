"""From an id to environments, on the compiled engine where it can play the task and on Gymnasium otherwise."""

import copy
import inspect
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from torchbeast_ext.config.registry import WORLDS, WRAPPERS
from torchbeast_ext.envs import atari
from torchbeast_ext.envs.adapter import Adapter
from torchbeast_ext.envs.batch import EnvBatch, EnvSource, Request
from torchbeast_ext.envs.engine import stock
from torchbeast_ext.envs.engine.batch import CompiledBatch
from torchbeast_ext.envs.engine.catalogue import blank_world
from torchbeast_ext.envs.fields import field_like
from torchbeast_ext.envs.gym_batch import GymBatch
from torchbeast_ext.envs.ids import OLD_API, find_spec
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError, describe
from torchbeast_ext.system import randomness
from torchbeast_ext.system.fingerprints import fingerprint

Wrapper = Callable[[gym.Env], gym.Env]
TRIAL_STEPS = 16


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
        world: str | None = None,
        field: Sequence[str] = (),
    ) -> None:
        self.spec, self.render_mode, self.code = find_spec(env), render_mode, task_code(env, wrapper, world)
        spec, self._patches = self.spec, stock.patches()
        if render_mode:
            spec, engine = replace(spec, kwargs=spec.kwargs | {"render_mode": render_mode}), "gymnasium"
        self.episodic_life = episodic_life and spec.entry_point == atari.ENTRY_POINT
        self.make_env = partial(make_env, spec, [WRAPPERS.load(name) for name in wrapper], view_size, episodic_life)
        draws = randomness.Stream(0)
        try:
            with draws, closing(self.make_env()) as trial:
                if not _has_gymnasiums_api(trial.unwrapped):
                    raise UsageError(OLD_API.format(env))
                world = world or _world_of(trial)
                self.world = WORLDS.load(world)
                self._blank = None if engine == "gymnasium" or world != "minigrid" else blank_world(trial)
                self.task = _describe(self.world(trial), world, field)
                if self._blank is not None and not stock.plays_alike(self._blank, self.task, trial):
                    self._blank = None
        except UsageError:
            raise
        except Exception as error:
            if render_mode and "render_mode" in str(error):
                raise UsageError(f"{env} cannot be drawn: it needs a render_mode argument, and render()") from error
            raise UsageError(f"cannot start {env}: {describe(error)}") from error
        if engine == "compiled" and self._blank is None:
            reason = "runs no wrappers" if wrapper else f"does not have {env} as it is set up here"
            raise UsageError(f"the compiled engine {reason}. Use --engine gymnasium")
        self.engine, self._draws_globally = "gymnasium" if self._blank is None else "compiled", draws.was_used
        self._mission = getattr(trial.unwrapped, "mission", "")

    def batch(self, num_envs: int, request: Request) -> EnvBatch:
        if self._blank is not None:
            return CompiledBatch(self._blank, self.task, self._mission, num_envs, request)
        return self.gym_batch(num_envs, request)

    def gym_batch(self, num_envs: int, request: Request) -> GymBatch:
        """Real Gymnasium environments, whatever the engine."""

        def make(seed: int) -> Adapter:
            turn = randomness.Stream(seed) if self._draws_globally else None
            return Adapter(lambda: self.world(self.make_env()), self.task, request, turn)

        stock.apply(self._patches)  # this may be another process
        return GymBatch(make, self.task, request, num_envs)


def task_code(env: str, wrapper: Sequence[str] = (), world: str | None = None) -> str:
    """Digests of how an id is registered in this process, and of the code behind it, its wrappers and its world."""
    spec, worlds = find_spec(env), [WORLDS.load(world)] if world else WORLDS.additions().values()
    creator, options = _creator(spec), (spec.kwargs, spec.max_episode_steps, spec.additional_wrappers)
    code = fingerprint(creator, stock.patches(), *map(WRAPPERS.load, wrapper), *worlds)
    return f"{fingerprint(getattr(creator, '__name__', None), options)}-{code}"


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


def _creator(spec: EnvSpec) -> Any:
    try:
        return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    except Exception as error:
        raise UsageError(f"cannot start {spec.id}: {describe(error)}") from error


def _world_of(env: gym.Env) -> str:
    """The one that was registered last, of those that recognise it."""
    return next((name for name in reversed(WORLDS) if WORLDS.load(name).recognises(env)), "general")


def _describe(world: Any, name: str, overruled: Sequence[str]) -> Task:
    """The task, from a short walk."""
    env, actions = world.env, world.env.action_space
    samples = [copy.deepcopy(env.reset(seed=0)[0])]
    shown = tuple(field_like(method, getattr(world, method)(samples[0])) for method in world.shows())
    for step in range(TRIAL_STEPS if isinstance(actions, gym.spaces.Discrete) else 0):
        observation, _, terminated, truncated, _ = env.step(int(actions.start + step % actions.n))
        samples.append(copy.deepcopy(observation))
        if terminated or truncated:
            env.reset()
    task = Task.of(env.observation_space, actions, samples, overruled, world.unread)
    spare = *task.on_request, *(field for field in shown if field.name not in task.fields)
    return world.checked(replace(task, world=name, on_request=spare))


def _has_gymnasiums_api(core: gym.Env) -> bool:
    parameters = inspect.signature(core.reset).parameters.values()
    if not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
        return False
    first = core.reset(seed=0)
    core.action_space.seed(0)
    return isinstance(first, tuple) and isinstance(first[-1], dict) and len(core.step(core.action_space.sample())) == 5
