"""Behaviour cloning from a policy's own past episodes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.saving.stateful import Stateful, spawn_rng
from torchbeast_ext.system.placing import moved

SPAN = 16  # consecutive steps in each sample for a recurrent policy, which starts them from a blank state
MAX_BYTES = 2**26  # for a store of steps; with large frames it holds fewer


def cloning_loss(policy: nn.Module, steps: dict[str, Tensor]) -> Tensor:
    """The mean cross-entropy on `steps["action"]` [T, B]. The other entries are the policy's inputs."""
    core = policy.initial_state(steps["action"].shape[1])  # type: ignore[operator]
    steps, core = moved((steps, core), next(policy.parameters(), steps["action"]).device)
    outputs, _ = policy(steps, core)
    return F.cross_entropy(outputs["policy_logits"].flatten(0, 1), steps["action"].flatten())


class Cloning(Stateful):
    """Remembers each environment's last `longest` steps. A subclass picks episodes from those for its `store`."""

    def __init__(self, policy: nn.Module, settings: Settings, longest: int) -> None:
        super().__init__()
        self.policies = [policy]  # not a child module: the actor saves it
        self.span, self.longest, self.rng = SPAN if settings.use_lstm else 1, longest, spawn_rng()
        self.history: dict[str, Tensor] = {}  # rings [L, B, ...] of the inputs, `action` and `key`
        self.store: dict[str, Tensor] = {}  # [S, ...] the same, of the steps to clone
        self.steps_seen = 0

    def episodes(self, rollout: Rollout, inputs: dict[str, Tensor], keys: Tensor, ends: Tensor) -> list[np.ndarray]:
        """Take in a rollout. Returns the steps, for `recall`, of each episode that ends where `ends` [T, B] holds.

        `inputs` are those that the policy reads, and `keys` tell states apart. Both are [T + 1, B, ...].
        """
        rows = {name: tensor[:-1] for name, tensor in (inputs | {"key": keys}).items()} | {"action": rollout.action}
        steps, width = ends.shape
        if not self.history:
            ring = steps + min(self.longest, _fitting(rows) // width)
            self.history = {name: tensor.new_zeros(ring, *tensor.shape[1:]) for name, tensor in rows.items()}
        ring, paths = len(self.history["key"]), []
        places = torch.arange(self.steps_seen, self.steps_seen + steps) % ring
        for name, tensor in rows.items():
            self.history[name].index_copy_(0, places, tensor)
        for (t, copy), length in zip(ends.nonzero().tolist(), rollout.episode_step[ends].tolist(), strict=True):
            paths.append((self.steps_seen + t + np.arange(1 - min(length, ring - steps + 1), 1)) % ring * width + copy)
        self.steps_seen += steps
        return paths

    def keys_of(self, path: np.ndarray) -> np.ndarray:
        return self.history["key"].numpy().take(path)

    def recall(self, path: np.ndarray) -> dict[str, Tensor]:
        index = torch.from_numpy(path)
        return {name: ring.flatten(0, 1).index_select(0, index) for name, ring in self.history.items()}

    def room(self, wanted: int) -> int:
        """How many steps the store may hold."""
        return min(wanted, _fitting(self.history))

    def loss(self, steps: int, first: int, kept: int) -> Tensor:
        """On a sample of `steps`, from the `kept` places of the store that start at `first` and may wrap around."""
        starts = torch.randint(kept, (max(steps // self.span, 1),), generator=self.rng)
        places = (first + (starts + torch.arange(self.span)[:, None]) % kept) % len(self.store["key"])
        index = places.flatten()
        sample = {name: x.index_select(0, index).view(*places.shape, *x.shape[1:]) for name, x in self.store.items()}
        return cloning_loss(self.policies[0], sample)


def _fitting(rows: dict[str, Tensor]) -> int:
    return MAX_BYTES // sum(tensor[0, 0].nbytes for tensor in rows.values())
