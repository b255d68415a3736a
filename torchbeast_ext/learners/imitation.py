"""Self-imitation: clone the latest wins, with their loops cut out."""

from collections import deque

import numpy as np
import torch
from torch import Tensor, nn

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.learners.cloning import Cloning
from torchbeast_ext.rollout import Rollout

EPISODES = 100  # wins that are kept
WARM_UP = 10  # wins before the loss has its full weight
STEPS = 128  # cloned in each gradient step
HISTORY = 1024  # steps before a win that can be cloned
CAPACITY = 16_384  # steps of wins that are kept


def without_loops(keys: list[int]) -> list[int]:
    """The steps of a path that are left when, from each state, it skips to its last visit there."""
    last_visit = {key: step for step, key in enumerate(keys)}
    steps = [last_visit[keys[0]]]
    while steps[-1] + 1 < len(keys):
        steps.append(last_visit[keys[steps[-1] + 1]])
    return steps


class SelfImitation(Cloning):
    """States are told apart by the input `state_key` where the actor makes one, and otherwise by their frames."""

    saved = ("history", "store", "lengths", "steps_seen", "steps_stored", "rng")

    def __init__(self, policy: nn.Module, settings: Settings) -> None:
        super().__init__(policy, settings, HISTORY)
        self.lengths: deque[int] = deque(maxlen=EPISODES)
        self.steps_stored = 0  # the store is a ring

    def record(self, rollout: Rollout, inputs: dict[str, Tensor]) -> None:
        """Keep the episodes that `rollout` wins. `inputs` are those that the policy reads, [T + 1, B, ...]."""
        wins = self.episodes(rollout, inputs, rollout.inputs.get("state_key", rollout.inputs["frame_key"]), rollout.won)
        if paths := [path[without_loops(self.keys_of(path).tolist())] for path in wins]:
            self._keep(np.concatenate(paths))
            self.lengths.extend(map(len, paths))

    def losses(self, weight: float) -> dict[str, Tensor]:
        """Cross-entropy on a sample of the kept steps, times `weight`."""
        if not (weight and self.lengths):
            return {"imitation_loss": torch.zeros((), requires_grad=True)}
        kept = min(sum(self.lengths), len(self.store["key"]))
        loss = self.loss(STEPS, self.steps_stored - kept, kept)
        return {"imitation_loss": weight * min(len(self.lengths) / WARM_UP, 1) * loss}

    def _keep(self, path: np.ndarray) -> None:
        if not self.store:
            self.store = {name: x.new_zeros(self.room(CAPACITY), *x.shape[2:]) for name, x in self.history.items()}
        capacity = len(self.store["key"])
        self.steps_stored += len(path)
        places = torch.arange(self.steps_stored - min(len(path), capacity), self.steps_stored) % capacity
        for name, tensor in self.recall(path[-capacity:]).items():
            self.store[name].index_copy_(0, places, tensor)
