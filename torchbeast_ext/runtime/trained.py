"""A trained agent, loaded from its run folder."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchbeast_ext import checkpoint
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.envs.frames import check_codes
from torchbeast_ext.errors import UsageError
from torchbeast_ext.resolve import normalise, validate
from torchbeast_ext.runtime import build, threads
from torchbeast_ext.runtime.evaluation import Evaluation, evaluate
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.runtime.seeds import first_level_seed
from torchbeast_ext.settings import ENV_SETTINGS
from torchbeast_ext.upstream_checkpoint import UNREADABLE, upstream_settings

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
        if "format_version" in saved:
            changes = normalise({"device": "cpu"} | ({"plugin": plugin} if plugin else {}))
            self.settings, self.task = validate(saved["flags"] | changes), Task(**saved["task"])
            self.agent, self.frames = build.make_agent(self.task, self.settings), saved["frames"]
            with checkpoint.restoring():
                self.agent.load_state_dict(saved["agent"])
        else:
            settings, self.frames = upstream_settings(saved)
            source, self.settings = build.make_factory(settings)
            self.agent, self.task = build.make_agent(source.task, self.settings), source.task
            try:
                self.agent.actor.policy.load_state_dict(saved["model_state_dict"])
            except RuntimeError:
                raise UsageError(UNREADABLE) from None
        self.agent.eval()
        self._generator = torch.Generator().manual_seed(self.settings.seed)
        self._player: Player | None = None

    def evaluate(
        self,
        episodes: int = 100,
        seed: int = 0,
        env: str | None = None,
        engine: str = "auto",
        greedy: bool = False,
        render: bool = False,
    ) -> Evaluation:
        """Play levels whose seeds no run trains on. Actions are sampled, as in training, unless `greedy`.

        `render` shows the episodes, one at a time, in the environment's own window.
        """
        check_episodes(episodes, seed)
        factory = self.environments(env, engine, "human" if render else None)
        with build.announcing_compilation(), threads.torch_threads(threads.suitable_threads(self.agent.actor)):
            return evaluate(self.agent.actor, factory, episodes, first_level_seed(seed, "evaluation"), greedy)

    def environments(self, env: str | None = None, engine: str = "auto", render_mode: str | None = None) -> EnvFactory:
        """The run's task, or another with the same observations and actions, under the run's wrappers."""
        options = self.settings.model_dump(include=set(ENV_SETTINGS))
        options.update(env=env or self.settings.env, engine=engine, render_mode=render_mode)
        factory, task = EnvFactory(**options), self.task
        if factory.task != task and factory.task.kind == task.kind == "view":
            options["view_size"] = task.observation_shape[0]  # the size that it knows
            factory = EnvFactory(**options)
        if factory.task != task:
            raise UsageError(f"the agent was trained for {task}, and this environment is {factory.task}")
        if "grid" in self.agent.actor.extras and factory.task.grid_shape != task.grid_shape:
            raise UsageError(f"the agent reads grids of {task.grid_shape}, and this one is {factory.task.grid_shape}")
        return factory

    @torch.no_grad()
    def act(self, frames: Any, done: Any, reward: Any = 0.0, greedy: bool = False, **extras: Any) -> np.ndarray:
        """Actions [B] for your own loop. The agent remembers each episode between calls.

        Args:
            frames: [B, *task.observation_shape], such as the `image` of `make_vec`'s observations.
            done: [B] or one bool: which frames start an episode. All do on the first call.
            reward: [B] or one number: the rewards that came with the frames.
            greedy: take the likeliest actions.
            extras: `grid`, [B, W, H, 3], for an agent that reads it. `make_vec` gives it on request.
        """
        frames = np.array(frames, np.float32 if self.task.kind in ("planes", "vector") else np.uint8)
        if frames.shape[1:] != self.task.observation_shape:
            raise UsageError(f"expected a batch of frames of shape {self.task.observation_shape}, got {frames.shape}")
        if self.task.kind in ("view", "cells"):
            check_codes(frames)
        count, seen = len(frames), {"frame": frames}
        for name in self.agent.actor.extras:
            if name not in extras:
                raise UsageError(f"this agent also reads the {name}. Pass it as {name}=")
            seen[name] = np.array(extras[name])
        if "grid" in seen and check_codes(seen["grid"]).shape != (count, *(self.task.grid_shape or ())):
            raise UsageError(f"expected a batch of grids of shape {self.task.grid_shape}, got {seen['grid'].shape}")
        if self._player is None or self._player.last_action.shape[1] != count:
            self._player, done = Player(self.agent.actor, count, None), True
        self._player.generator = None if greedy else self._generator
        self._player.see(seen, np.full(count, reward, float), np.full(count, done, bool))
        return self._player.act()["action"].numpy()[0].copy()
