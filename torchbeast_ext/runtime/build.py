"""From settings to environments and an agent."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from numba.core import event

from torchbeast_ext.agents.base import Agent
from torchbeast_ext.agents.flat import FlatAgent
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.config.registry import METHODS, POLICIES
from torchbeast_ext.config.resolve import defaults
from torchbeast_ext.config.settings import ENV_SETTINGS, UPSTREAM, Settings
from torchbeast_ext.envs.batch import EnvBatch, EnvSource, Levels, Request, Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import UsageError
from torchbeast_ext.runtime.seeds import first_level_seed
from torchbeast_ext.runtime.threads import torch_threads
from torchbeast_ext.system import randomness
from torchbeast_ext.system.notices import log

MAX_ROLLOUT_VALUES = 2**31


def make_factory(
    settings: Settings, source: EnvSource | None = None, trained_for: Task | None = None
) -> tuple[EnvSource, Settings]:
    """The environments, unless they are given, and the settings with every value that depends on them filled in."""
    source = source or EnvFactory(**settings.model_dump(include=set(ENV_SETTINGS)))
    task = source.task = source.task if trained_for is None else same_task(trained_for, source.task)
    values = math.prod(task.observation_shape) * settings.num_input_frames + sum(
        math.prod(f.shape) for f in task.others
    )
    if settings.frames_per_rollout * values > MAX_ROLLOUT_VALUES:
        raise UsageError(f"a rollout would hold over {MAX_ROLLOUT_VALUES:,} values. Lower num_envs or unroll_length")
    found = settings.for_task(task) | {"engine": source.engine, "episodic_life": source.episodic_life}
    if "hidden_size" not in settings.model_fields_set:
        found["hidden_size"] = getattr(POLICIES.load(str(found["policy"])), "default_width", settings.hidden_size)
    return source, settings.model_copy(update=found)


def same_task(trained_for: Task, found: Task) -> Task:
    """`found`, to be played by an agent that was made for `trained_for`."""
    if found != trained_for:
        raise UsageError(f"the agent was trained for {trained_for}, and this environment is {found}")
    return replace(found, standard_actions=trained_for.standard_actions)


def check_code(saved: dict[str, str], code: dict[str, str], env: str, is_named: bool) -> None:
    """A run's id must still be registered as it was. The code behind it, or behind a method, may have been mended."""
    before, now = (digests.get("task", "").partition("-")[0] for digests in (saved, code))
    if before and now and before != now and not is_named:
        raise UsageError(f"{env} is not registered as it was for this run. To play it all the same, give --env {env}")
    if any(saved.get(name, code[name]) != code[name] for name in ("task", "parts")):
        log.warning("The code of this run's task, plugins or method has changed since it was saved.")


def unused_settings(agent: Agent, source: EnvSource, asked: Mapping[str, Any], settings: Settings) -> dict[str, str]:
    """Those of the settings `asked` for that do not apply to this run, each with the reason."""
    reasons, usual = settings.unused(source.task), defaults(dict(settings))
    for part in agent.modules():
        reasons |= getattr(part, "unused_settings", {})
    reasons = {name: why for name, why in reasons.items() if name in asked and asked[name] != usual.get(name)}
    for name, value in asked.items():
        if value not in (None, "auto", *UPSTREAM, getattr(settings, name)) and name not in ("model", "plugin"):
            reasons[name] = f"this task and method need it to be {getattr(settings, name)}"
    return reasons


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
    with randomness.apart(seed), torch_threads(1):
        yield


def request_of(agent: Agent, settings: Settings) -> Request:
    first = first_level_seed(settings.seed, "fixed levels", max(settings.num_levels, 1))
    first = first if settings.env_seed is None else settings.env_seed
    levels = Levels(first, settings.num_levels) if settings.num_levels else None
    return Request({*agent.extras, *agent.actor.extras}, levels, None, settings.ignore_wins)


def make_envs(source: EnvSource, agent: Agent, settings: Settings) -> EnvBatch:
    if settings.num_actors and isinstance(source, EnvFactory) and source.engine != "compiled":
        from torchbeast_ext.remote import workers  # gRPC loads only when it is needed

        return workers.batch(
            source, settings.num_envs, request_of(agent, settings), settings.num_actors, settings.plugin
        )
    return source.batch(settings.num_envs, request_of(agent, settings))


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
