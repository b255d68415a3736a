"""RAPID: rank the episodes, and clone the best (Zha et al., 2021)."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from torchbeast_ext.agents.base import Tensors
from torchbeast_ext.agents.flat import FlatAgent
from torchbeast_ext.bonuses.counts import LifelongCounts
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.task import Task
from torchbeast_ext.learners.cloning import Cloning
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.system import replicas

LONGEST = 4096  # steps of an episode that are scored and kept, counted from its end


def own_score(episode_return: float, keys: np.ndarray, local_weight: float) -> float:
    """S_ext + w₁ S_local, where S_local is the share of the episode's states `keys` [L] that are distinct."""
    return episode_return + local_weight * len(np.unique(keys)) / len(keys)


def global_scores(visits: Tensor, episode: Tensor) -> Tensor:
    """For each step [S], its episode's S_global: the mean of 1/√N over the steps with the same number in `episode`."""
    _, group, lengths = episode.unique_consecutive(return_inverse=True, return_counts=True)
    return (group.bincount(visits.double().rsqrt()) / lengths)[group]


def clones_in(rollout_number: int, progress: float) -> bool:
    """Cloning follows one of every ⌊1 / (1 − progress)⌋ rollouts, and none once `progress` reaches 1."""
    return progress < 1 and rollout_number % int(1 / (1 - progress)) == 0


class RapidSettings(Settings):
    local_weight: NonNegativeFloat = 0.1
    """The weight in an episode's score of its share of distinct views. Its return has 1."""
    global_weight: NonNegativeFloat = 0.001
    """The weight of its mean 1/√N, with N the lifelong count of a view."""
    buffer_size: Annotated[int, Field(ge=1, le=2**22)] = 10_000
    """Steps that are kept, of the episodes with the best scores."""
    clone_steps: Annotated[int, Field(ge=0, le=1000)] = 5
    """Gradient steps of cloning for each episode."""
    max_clone_steps: PositiveInt = 8
    """The most after one rollout. The authors have no limit."""
    clone_batch_size: Annotated[int, Field(ge=1, le=2**16)] = 256
    """The kept steps that each draws."""
    clone_horizon: PositiveInt = 100_000_000
    """Frames over which cloning thins out and stops."""


class Ranking(Cloning):
    """The store holds whole episodes in order of arrival, but for the worst, which the limit may cut."""

    saved = ("history", "store", "steps_seen", "episodes_seen", "rng")

    def __init__(self, policy: nn.Module, settings: RapidSettings) -> None:
        super().__init__(policy, settings, LONGEST)
        self.settings, self.counts, self.episodes_seen = settings, LifelongCounts(shared=True), 0

    def record(self, rollout: Rollout, inputs: Tensors) -> int:
        """Rank the episodes that `rollout` ends among those that are kept. Returns how many it ends."""
        paths = self.episodes(rollout, inputs, rollout.inputs["frame_key"], rollout.done)
        if not paths:
            return 0
        returns, lengths = rollout.episode_return[rollout.done].tolist(), torch.tensor([len(path) for path in paths])
        weight = self.settings.local_weight
        scores = [own_score(value, self.keys_of(path), weight) for value, path in zip(returns, paths, strict=True)]
        steps = self.recall(np.concatenate(paths))
        steps["score"] = torch.tensor(scores, dtype=torch.float64).repeat_interleave(lengths)
        steps["episode"] = self.episodes_seen + torch.repeat_interleave(lengths)
        self.episodes_seen += len(paths)
        self.counts.add(steps["key"])
        self._keep_best({name: torch.cat([self.store.get(name, new[:0]), new]) for name, new in steps.items()})
        return len(paths)

    def _keep_best(self, steps: Tensors) -> None:
        novelty = global_scores(self.counts.look_up(steps["key"]), steps["episode"])
        order = np.argsort((steps["score"] + self.settings.global_weight * novelty).numpy(), kind="stable")
        best = torch.from_numpy(np.sort(order[-self.room(self.settings.buffer_size) :]))
        self.store = {name: tensor.index_select(0, best) for name, tensor in steps.items()}


class Rapid(FlatAgent):
    """No intrinsic reward. Cloning shares the learner's optimiser, and its gradient is not clipped."""

    Settings = RapidSettings
    defaults: ClassVar[dict[str, Any]] = {"fade": True, "discounting": 0.95, "max_clone_steps": 32}
    settings: RapidSettings

    def __init__(self, task: Task, settings: RapidSettings) -> None:
        super().__init__(task, settings)
        self.ranking, self.extras = Ranking(self.actor.policy, settings), ["frame_key"]

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        settings, ranking, losses = self.settings, self.ranking, super().learn(rollout, frames)
        episodes = ranking.record(rollout, self.actor.policy_inputs(rollout.inputs))
        episodes = sum(map(int, replicas.each(torch.tensor([episodes]))))
        kept, number = len(ranking.store.get("key", ())), ranking.steps_seen // len(rollout.action)
        if replicas.least(kept) and clones_in(number, frames / settings.clone_horizon):
            for _ in range(min(settings.clone_steps * episodes, settings.max_clone_steps)):
                loss = ranking.loss(settings.clone_batch_size, 0, kept)
                self.learner.optimizer.step({"cloning_loss": loss}, clip=False)
        return losses | {"cloning_loss": 0.0} | self.learner.optimizer.mean_losses()
