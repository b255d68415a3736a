"""From settings to environments and an agent."""

import logging
import math
from typing import Any

import torch
from numba.core import event

from torchbeast_ext.agents.base import Agent
from torchbeast_ext.agents.flat import FlatAgent
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import UsageError
from torchbeast_ext.registry import METHODS
from torchbeast_ext.runtime.cores import torch_threads
from torchbeast_ext.settings import Settings

log = logging.getLogger("torchbeast_ext")
MAX_ROLLOUT_VALUES = 2**31


def make_factory(settings: Settings) -> tuple[EnvFactory, Settings]:
    """The environments, and the settings with every value that depends on them filled in."""
    factory = EnvFactory(settings.env, settings.wrapper, settings.view_size, settings.engine)
    if settings.frames_per_rollout * math.prod(factory.task.observation_shape) > MAX_ROLLOUT_VALUES:
        raise UsageError(f"a rollout would hold over {MAX_ROLLOUT_VALUES:,} values. Lower num_envs or unroll_length")
    return factory, settings.model_copy(update=settings.for_task(factory.task) | {"engine": factory.engine})


def make_agent(task: Task, settings: Settings) -> Agent:
    """The method's agent, with weights drawn from the run's seed. A bonus is given to a flat agent."""
    method = METHODS.load(settings.model)
    with torch.random.fork_rng([]), torch_threads(1):
        torch.manual_seed(settings.seed)
        return (
            FlatAgent(task, settings, method(task, settings)) if issubclass(method, Bonus) else method(task, settings)
        )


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
