"""Self-imitation: clone the latest wins, with their loops cut out."""

from collections import deque

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.rollout import Rollout
from torchbeast_ext.settings import Settings
from torchbeast_ext.stateful import Stateful, spawn_generator

EPISODES = 100  # wins that are kept
WARM_UP = 10  # wins before the loss has its full weight
STEPS = 128  # cloned in each gradient step
SPAN = 16  # consecutive steps in each sample for a recurrent policy, which starts them from a blank state
HISTORY = 1024  # steps before a win that can be cloned
CAPACITY = 16_384  # steps of wins that are kept
MAX_BYTES = 2**26  # for each of the two stores; with large frames they hold fewer steps


@njit(cache=True)
def without_loops(keys: np.ndarray) -> np.ndarray:
    """The steps of a path that are left when, from each state, it skips to its last visit there. [L] -> indices."""
    last_visit = {key: step for step, key in enumerate(keys)}
    steps = [last_visit[keys[0]]]
    while steps[-1] + 1 < len(keys):
        steps.append(last_visit[keys[steps[-1] + 1]])
    return np.array(steps)


class SelfImitation(Stateful):
    """States are told apart by the input `state_key` where the actor makes one, and otherwise by their frames."""

    saved = ("history", "store", "lengths", "steps_seen", "steps_stored", "generator")

    def __init__(self, policy: nn.Module, settings: Settings) -> None:
        super().__init__()
        self.run_policy, self.initial_state = policy.__call__, policy.initial_state  # not a child module
        self.span = SPAN if settings.use_lstm else 1
        self.history: dict[str, Tensor] = {}  # rings [L, B, ...] of the latest steps
        self.store: dict[str, Tensor] = {}  # rings [S, ...] of the wins' steps
        self.lengths: deque[int] = deque(maxlen=EPISODES)
        self.steps_seen = self.steps_stored = 0
        self.generator = spawn_generator()

    def record(self, rollout: Rollout, inputs: dict[str, Tensor]) -> None:
        """Keep the episodes that `rollout` wins. `inputs` are those that the policy reads, [T + 1, B, ...]."""
        keys = rollout.inputs.get("state_key", rollout.inputs["frame_key"])
        rows = {name: tensor[:-1] for name, tensor in (inputs | {"key": keys}).items()} | {"action": rollout.action}
        if not self.history:
            self._allocate(rows)
        steps, ring = len(rollout.action), len(self.history["key"])
        for name, tensor in rows.items():
            self.history[name].index_copy_(0, torch.arange(self.steps_seen, self.steps_seen + steps) % ring, tensor)

        paths, past_keys, won = [], self.history["key"].numpy(), rollout.won
        for (t, copy), length in zip(won.nonzero().tolist(), rollout.episode_step[won].tolist(), strict=True):
            times = (self.steps_seen + t + np.arange(1 - min(length, ring - steps + 1), 1)) % ring
            paths.append(times[without_loops(past_keys[times, copy])] * won.shape[1] + copy)
        self.steps_seen += steps
        if paths:
            self._keep(torch.from_numpy(np.concatenate(paths)))
            self.lengths.extend(map(len, paths))

    def losses(self, weight: float) -> dict[str, Tensor]:
        """Cross-entropy on a sample of the kept steps, times `weight`."""
        if not (weight and self.lengths):
            return {"imitation_loss": torch.zeros((), requires_grad=True)}
        capacity = len(self.store["key"])
        kept = min(sum(self.lengths), capacity)
        starts = torch.randint(kept, (STEPS // self.span,), generator=self.generator)
        places = (self.steps_stored - kept + (starts + torch.arange(self.span)[:, None]) % kept) % capacity
        sample = {name: tensor[places] for name, tensor in self.store.items()}
        outputs, _ = self.run_policy(sample, self.initial_state(len(starts)))  # type: ignore[operator]
        loss = F.cross_entropy(outputs["policy_logits"].flatten(0, 1), sample["action"].flatten())
        return {"imitation_loss": weight * min(len(self.lengths) / WARM_UP, 1) * loss}

    def _allocate(self, rows: dict[str, Tensor]) -> None:
        steps, width = rows["key"].shape
        fitting = MAX_BYTES // sum(tensor[0, 0].nbytes for tensor in rows.values())
        ring = steps + min(HISTORY, fitting // width)
        self.history = {name: tensor.new_zeros(ring, *tensor.shape[1:]) for name, tensor in rows.items()}
        self.store = {
            name: tensor.new_zeros(min(CAPACITY, fitting), *tensor.shape[2:]) for name, tensor in rows.items()
        }

    def _keep(self, steps: Tensor) -> None:
        capacity = len(self.store["key"])
        self.steps_stored += len(steps)
        steps = steps[-capacity:]
        places = torch.arange(self.steps_stored - len(steps), self.steps_stored) % capacity
        for name, tensor in self.history.items():
            self.store[name].index_copy_(0, places, tensor.flatten(0, 1).index_select(0, steps))
