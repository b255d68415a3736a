"""A trained agent, loaded from its run folder."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv

from torchbeast_ext.config import plugins
from torchbeast_ext.config.resolve import code_of, normalise, validate
from torchbeast_ext.config.settings import ENV_SETTINGS
from torchbeast_ext.envs.batch import Request, Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.envs.vector import make_vector_env
from torchbeast_ext.errors import UsageError
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.runtime import build, threads
from torchbeast_ext.runtime.evaluation import Evaluation, evaluate
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.runtime.reading import read_batch
from torchbeast_ext.runtime.seeds import first_level_seed
from torchbeast_ext.saving import checkpoint
from torchbeast_ext.system.notices import log
from torchbeast_ext.upstream.checkpoints import UNREADABLE, upstream_settings

MAX_EPISODES = 1_000_000


def check_episodes(episodes: int, seed: int) -> None:
    if not 1 <= episodes <= MAX_EPISODES:
        raise UsageError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}")
    if not 0 <= seed < 2**32:
        raise UsageError(f"seed must be from 0 to {2**32 - 1}, not {seed}")


class TrainedAgent:
    """Has the run's `settings`, `task` and `frames`, and its whole `agent`: actor, bonus and optimisers."""

    def __init__(self, run: str | os.PathLike[str], plugin: Sequence[str] = ()) -> None:
        saved = checkpoint.load(run, upstreams_too=True)
        self._code, self.wrappers = saved.get("code", {}), saved.get("collector", {}).get("envs")
        if "format_version" in saved:
            changes = {
                "device": "cpu",
                "plugin": plugins.merged(saved["flags"]["plugin"], normalise({"plugin": plugin})["plugin"]),
            }
            self.settings, self.task = validate(saved["flags"] | changes), Task.from_plain(saved["task"])
            self.agent, self.frames = build.make_agent(self.task, self.settings), saved["frames"]
            with checkpoint.restoring():
                self.agent.load_state_dict(saved["agent"])
            self.wrappers = self.wrappers if self.wrappers and "wrappers" in self.wrappers else None
        else:
            settings, self.frames = upstream_settings(saved)
            source, self.settings = build.make_factory(settings)
            self.agent, self.task = build.make_agent(source.task, self.settings), source.task
            try:
                self.agent.actor.policy.load_state_dict(saved["model_state_dict"])
            except RuntimeError:
                raise UsageError(UNREADABLE) from None
        self.agent.eval()
        self._rng = torch.Generator().manual_seed(self.settings.seed)
        self._weights: dict[Any, Any] = {}
        self._player: Player | None = None
        self._has_said = not (self.wrappers and any(self.wrappers["wrappers"]))

    def evaluate(
        self,
        episodes: int = 100,
        seed: int = 0,
        env: str | None = None,
        engine: str | None = None,
        greedy: bool = False,
        render: bool = False,
    ) -> Evaluation:
        """Play levels whose seeds no run trains on. Actions are sampled, as in training, unless `greedy`.

        `render` shows the episodes, one at a time, in the environment's own window.
        """
        check_episodes(episodes, seed)
        factory = self.environments(env, engine, "human" if render else None)
        first = first_level_seed(seed, "evaluation")
        task = {"wrappers": self.wrappers, "success_return": self.settings.success_return}
        with build.announcing_compilation(), threads.torch_threads(threads.suitable_threads(self.agent.actor)):
            return evaluate(self.agent.actor, factory, episodes, first, greedy=greedy, **task)

    def environments(
        self, env: str | None = None, engine: str | None = None, render_mode: str | None = None
    ) -> EnvFactory:
        """The run's task, or another with the same observations and actions, under the run's wrappers and engine."""
        settings, task = self.settings, self.task
        plugins.load(settings.plugin)
        options: dict[str, Any] = settings.model_dump(include=set(ENV_SETTINGS))
        options.update(env=env or settings.env, render_mode=render_mode)
        options.update(engine=engine or settings.engine.replace("compiled", "auto"))
        factory = EnvFactory(**options)
        if env is None:
            build.check_code(self._code, code_of(settings, factory.code), settings.env, is_named=False)
        if factory.task.world != task.world and env is None:
            options["world"] = task.world
            factory = EnvFactory(**options)
        if factory.task != task and factory.task.kind == task.kind == "view":
            options["view_size"] = task.observation_shape[0]  # the size that it knows
            factory = EnvFactory(**options)
        factory.task = build.same_task(task, factory.task)
        factory.check(Request(self.agent.actor.extras))
        if "grid" in self.agent.actor.extras and factory.task.grid_shape != task.grid_shape:
            raise UsageError(f"the agent reads grids of {task.grid_shape}, and this one is {factory.task.grid_shape}")
        return factory

    def make_vec(self, num_envs: int) -> VectorEnv:
        """The run's task for a loop with `act`: with its wrappers, what they learned, and all that the agent reads."""
        factory, self._has_said = self.environments(), True
        extras = sorted(self.agent.actor.extras & factory.task.fields.keys())
        return make_vector_env(factory, num_envs, extras, self.wrappers["wrappers"] if self.wrappers else ())

    def act(self, frames: Any, done: Any, reward: Any = 0.0, greedy: bool = False, **extras: Any) -> np.ndarray:
        """The environment's own actions [B], for your own loop. The agent remembers each episode between calls.

        Args:
            frames: a vector environment's observations, as it gives them. Or the one field that the agent reads.
            done: [B] or one bool: which observations start an episode. All do on the first call.
            reward: [B] or one number: the rewards that came with them.
            greedy: take the likeliest actions.
            extras: fields by name, such as `grid` for an agent that reads it. `make_vec` gives it on request.
        """
        if not self._has_said:
            log.warning("This run's wrappers have learned statistics. To play with those, use the agent's make_vec.")
        task, self._has_said = self._task_with_fields, True
        seen = read_batch(task, frames, extras, self.agent.actor.extras)
        count = len(seen["frame"])
        if {np.size(done), np.size(reward)} - {1, count}:
            raise UsageError(f"done and reward must each be one value, or one for each of the {count} observations")
        if self._player is None or self._player.last_action.shape[1] != count:
            self._player, done = Player(self.agent.actor, count, None), True
        self._weights = {} if np.all(done) else self._weights  # they may be changed between episodes
        self._player.rng = None if greedy else self._rng
        with fixed_weights(self._weights):
            self._player.see(seen, np.full(count, reward, float), np.full(count, done, bool))
            return self._player.act()["action"].numpy()[0] + task.first_action

    @cached_property
    def _task_with_fields(self) -> Task:
        """A checkpoint of format 1 does not say how its frames were made."""
        return self.task if self.task.in_frame else self.environments().task
