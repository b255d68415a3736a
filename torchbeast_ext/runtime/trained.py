"""A trained agent, loaded from its run folder."""

import os
from functools import partial
from typing import Any

import numpy as np
import torch

from torchbeast_ext.envs.adapter import check_codes
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.errors import UsageError
from torchbeast_ext.resolve import validate
from torchbeast_ext.runtime import build, checkpoint, cores
from torchbeast_ext.runtime.evaluation import Evaluation, evaluate
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.runtime.run_folder import expand
from torchbeast_ext.runtime.seeds import first_level_seed

MAX_EPISODES = 1_000_000


def check_episodes(episodes: int, seed: int) -> None:
    if not 1 <= episodes <= MAX_EPISODES:
        raise UsageError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}")
    if not 0 <= seed < 2**32:
        raise UsageError(f"seed must be from 0 to {2**32 - 1}, not {seed}")


class TrainedAgent:
    """Has the run's `settings`, `task` and `frames`, and its whole `agent`: actor, bonus and optimisers."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        path = expand(run)
        saved = checkpoint.load(path if path.is_file() else path / "model.tar")
        self.settings, self.task, self.frames = validate(saved["flags"]), Task(**saved["task"]), saved["frames"]
        self.agent = build.make_agent(self.task, self.settings)
        self.agent.load_state_dict(saved["agent"])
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
        with build.announcing_compilation(), cores.torch_threads(cores.suitable_threads(self.agent.actor)):
            return evaluate(self.agent.actor, factory, episodes, first_level_seed(seed, "evaluation"), greedy)

    def environments(self, env: str | None = None, engine: str = "auto", render_mode: str | None = None) -> EnvFactory:
        """The run's task, or another with the same observations and actions, under the run's wrappers."""
        make = partial(
            EnvFactory, env or self.settings.env, self.settings.wrapper, engine=engine, render_mode=render_mode
        )
        factory, task = make(self.settings.view_size), self.task
        if factory.task != task and factory.task.kind == task.kind == "view":
            factory = make(task.observation_shape[0])  # give it the size of view that it knows
        if factory.task != task:
            raise UsageError(f"the agent was trained for {task}, and this environment is {factory.task}")
        return factory

    @torch.no_grad()
    def act(self, frames: Any, done: Any, reward: Any = 0.0, greedy: bool = False) -> np.ndarray:
        """Actions [B] for your own loop. The agent remembers each episode between calls.

        Args:
            frames: [B, *task.observation_shape], such as the `image` of `make_vec`'s observations.
            done: [B] or one bool: which frames start an episode. All do on the first call.
            reward: [B] or one number: the rewards that came with the frames.
            greedy: take the likeliest actions.
        """
        frames = np.array(frames, np.float32 if self.task.kind in ("planes", "vector") else np.uint8)
        if frames.shape[1:] != self.task.observation_shape:
            raise UsageError(f"expected a batch of frames of shape {self.task.observation_shape}, got {frames.shape}")
        if self.task.kind in ("view", "cells"):
            check_codes(frames)
        count = len(frames)
        if self._player is None or self._player.last_action.shape[1] != count:
            self._player, done = Player(self.agent.actor, count, None), True
        self._player.generator = None if greedy else self._generator
        self._player.see({"frame": frames}, np.full(count, reward, float), np.full(count, done, bool))
        return self._player.act()["action"].numpy()[0].copy()
