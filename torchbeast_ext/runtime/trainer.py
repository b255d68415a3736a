"""One step of training: environments → actor → rollout → bonus → learner."""

import copy
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from itertools import chain
from typing import Any

import numpy as np
import torch

from torchbeast_ext.agents.base import Agent
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvBatch
from torchbeast_ext.errors import EnvironmentFailure
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime.collector import Collector
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.system import replicas


class Trainer:
    """With a policy lag of L, update k learns from a rollout made with the weights from before update k − L.

    That order is fixed, so it makes no difference to the result whether acting runs on a second thread.
    """

    def __init__(
        self, agent: Agent, envs: EnvBatch, settings: Settings, pool: ThreadPoolExecutor | None = None
    ) -> None:
        self.agent, self.settings, self.pool = agent, settings, pool
        self.actor = copy.deepcopy(agent.actor) if settings.policy_lag else agent.actor
        rng = torch.Generator().manual_seed(settings.seed + 2**31 + 2**20 * replicas.rank())
        self.collector = Collector(envs, Player(self.actor, envs.num_envs, rng, settings.success_return), settings)
        self.waiting: deque[Rollout] = deque()
        self.frames = 0
        np.empty(30 << 20, np.uint8)  # once it has freed such a block, glibc keeps smaller ones for the next rollout
        self._failure: EnvironmentFailure | None = None

    def step(self) -> tuple[Rollout, dict[str, float]]:
        """Collect one rollout and learn from one. Returns the one learned from, and the losses.

        `EnvironmentFailure` is raised only between updates, so that the state can still be saved.
        """
        if self.actor is not self.agent.actor:
            with torch.no_grad():
                ours, latest = (chain(actor.parameters(), actor.buffers()) for actor in (self.actor, self.agent.actor))
                for stale, fresh in zip(ours, latest, strict=True):
                    stale.copy_(fresh)
        while not self._failure and len(self.waiting) < self.settings.policy_lag + (self.pool is None):
            self._collect()
        if self._failure:
            raise self._failure
        rollout = self.waiting.popleft()
        collecting = self.pool.submit(self._collect) if self.pool else None
        losses = self.agent.learn(rollout, self.frames)
        if collecting:
            collecting.result()
        self.frames += self.settings.frames_per_rollout * replicas.count()
        return rollout, losses

    def _collect(self) -> None:
        try:
            rollout = self.collector.collect()
        except EnvironmentFailure as failure:
            self._failure = failure
        if replicas.anyone(self._failure is not None):
            self._failure = self._failure or EnvironmentFailure("another learner has lost its environments")
        else:
            rollout.device = self.actor.device
            self.agent.assess(rollout)
            self.waiting.append(rollout)

    def state_dict(self) -> dict[str, Any]:
        return {
            "frames": self.frames,
            "agent": self.agent.state_dict(),
            "collector": self.collector.state_dict(),
            "waiting": [{f.name: getattr(rollout, f.name) for f in fields(rollout)} for rollout in self.waiting],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.frames = saved["frames"]
        self.agent.load_state_dict(saved["agent"])
        self.actor.load_state_dict(self.agent.actor.state_dict())
        self.collector.load_state_dict(saved["collector"])
        self.waiting.extend(Rollout(**rollout) for rollout in saved["waiting"])
        for rollout in self.waiting:
            rollout.device = self.actor.device
