"""Tasks as Gymnasium vector environments, for users' own loops."""

import copy
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.engine.batch import CompiledBatch
from torchbeast_ext.envs.engine.vector import CompiledVectorEnv
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.envs.fields import space_like
from torchbeast_ext.envs.wrapper_state import WrapperState
from torchbeast_ext.errors import UsageError


def make_vector_env(
    factory: EnvFactory, num_envs: int, extras: Collection[str], learned: Sequence[str] = ()
) -> VectorEnv:
    """`learned` is what each copy's wrappers had learned in a run. It is restored, and frozen."""
    if num_envs < 1:
        raise UsageError(f"num_envs must be at least 1, not {num_envs}")
    task = factory.task
    if isinstance(extras, str) or not set(extras) <= task.fields.keys():
        raise UsageError(f"extras must be a list of this task's {', '.join(task.fields)}, not {extras!r}")
    added = [name for name in extras if task.fields[name].path is None]
    make = partial(_showing, factory, added)
    if factory.engine == "compiled" and "mission" not in extras:
        batch = factory.batch(num_envs, Request({"direction", *added}))
        assert isinstance(batch, CompiledBatch)
        return CompiledVectorEnv(make(), batch, added)
    makers = [partial(make, learned[index % len(learned)]) if learned else make for index in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.SAME_STEP)


def _showing(factory: EnvFactory, added: list[str], learned: str | None = None) -> gym.Env:
    """Its observations are copies, or an episode's last could be overwritten by the reset."""
    world = factory.world(env := factory.make_env())
    if learned is not None:
        WrapperState(env, frozen=True).load(learned, env.reset)
    if not added:
        return gym.wrappers.TransformObservation(env, copy.deepcopy, None)
    if not isinstance(env.observation_space, gym.spaces.Dict):
        raise UsageError("extras need a task whose observations are a dict")

    def shown(observation: Any) -> dict[str, Any]:
        return {name: factory.task.fields[name].read([getattr(world, name)(observation)])[0] for name in added}

    space = gym.spaces.Dict({**env.observation_space, **space_like(shown(env.reset(seed=0)[0])).spaces})  # type: ignore[attr-defined]
    return gym.wrappers.TransformObservation(env, lambda seen: copy.deepcopy(seen) | shown(seen), space)
