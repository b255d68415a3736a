"""From settings to environments and an agent."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numba.core import event

from torchbeast_ext.agents.base import Agent
from torchbeast_ext.agents.flat import FlatAgent
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.envs.batch import EnvBatch, EnvSource, Levels, Request, Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import UsageError
from torchbeast_ext.notices import log
from torchbeast_ext.registry import METHODS
from torchbeast_ext.runtime.seeds import first_level_seed
from torchbeast_ext.runtime.threads import torch_threads
from torchbeast_ext.settings import ENV_SETTINGS, Settings

MAX_ROLLOUT_VALUES = 2**31


def make_factory(settings: Settings, source: EnvSource | None = None) -> tuple[EnvSource, Settings]:
    """The environments, unless they are given, and the settings with every value that depends on them filled in."""
    source = source or EnvFactory(**settings.model_dump(include=set(ENV_SETTINGS)))
    if (
        settings.frames_per_rollout * math.prod(source.task.observation_shape) * settings.num_input_frames
        > MAX_ROLLOUT_VALUES
    ):
        raise UsageError(f"a rollout would hold over {MAX_ROLLOUT_VALUES:,} values. Lower num_envs or unroll_length")
    found = {"engine": source.engine, "episodic_life": source.episodic_life}
    return source, settings.model_copy(update=settings.for_task(source.task) | found)


def make_agent(task: Task, settings: Settings) -> Agent:
    """The method's agent, with weights drawn from the run's seed. A bonus is given to a flat agent."""
    method = METHODS.load(settings.model)
    with seeded(settings.seed):
        return (
            FlatAgent(task, settings, method(task, settings)) if issubclass(method, Bonus) else method(task, settings)
        )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making networks. The caller's random state is left as it was."""
    with torch.random.fork_rng([]), torch_threads(1):
        torch.default_generator.manual_seed(seed)
        yield


def request_of(agent: Agent, settings: Settings) -> Request:
    first = first_level_seed(settings.seed, "fixed levels") if settings.env_seed is None else settings.env_seed
    levels = Levels(first, settings.num_levels) if settings.num_levels else None
    return Request({*agent.extras, *agent.actor.extras}, levels, None, settings.ignore_wins)


def make_envs(source: EnvSource, agent: Agent, settings: Settings) -> EnvBatch:
    return source.batch(settings.num_envs, request_of(agent, settings), settings.num_actors)


class CompileNotice(event.Listener):
    """Explains the pause when Numba has nothing cached."""

    said = False

    def on_start(self, _event: Any) -> None:
        if not self.said:
            self.said = True
            log.info("Compiling. This takes up to 30 s, once.")

    def on_end(self, _event: Any) -> None:
        pass


def announcing_compilation() -> Any:
    return event.install_listener("numba:compile", CompileNotice())
