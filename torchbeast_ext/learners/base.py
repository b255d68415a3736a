"""What the learners share."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.learners.optimizer import Optimizer, reduce
from torchbeast_ext.saving.stateful import Stateful, spawn_rng
from torchbeast_ext.system.placing import moved

Losses = dict[str, Tensor]


@dataclass
class Trajectories:
    """One policy's experience, with the rewards and discounts that it learns from."""

    inputs: dict[str, Tensor]  # [T + 1, B, ...]; the last row gives the bootstrap value
    core_state: tuple[Tensor, ...]  # each [layers, B, H], from before row 0
    action: Tensor  # [T, B]
    log_prob: Tensor  # [T, B] of each action, under the policy that took it
    baseline: Tensor  # [T, B] its values
    reward: Tensor  # [T, B]
    discount: Tensor  # [T, B], zero where the return ends
    decides: Tensor | None = None  # [T, B] bool, for a policy that only chooses at some; elsewhere log_prob is 0
    advantage_bonus: Tensor | None = None  # [T, B] added to the advantages, once they have been estimated
    target_bonus: Tensor | None = None  # [T, B] added to the value targets

    def to(self, device: torch.device) -> "Trajectories":
        return Trajectories(**moved(vars(self), device))


class Learner(Stateful):
    """Owns a policy's optimiser. A subclass supplies `minibatch_losses`."""

    saved: ClassVar[tuple[str, ...]] = ("rng",)

    def __init__(self, policy: nn.Module, settings: Settings) -> None:
        super().__init__()
        self.settings, self.rng = settings, spawn_rng()
        self.optimizer = Optimizer([policy], settings)
        self.run_policy = policy.__call__  # not a child module: the actor saves the policy

    def update(self, batch: Trajectories, frames: int, extra: Callable[[], Losses] = dict) -> dict[str, float]:
        """Learn from `batch`, after `frames` frames, adding `extra()` to each step's losses. Returns their means."""
        self.optimizer.schedule(frames)
        for losses in self.minibatch_losses(batch.to(self.optimizer.device)):
            self.optimizer.step(losses | extra())
        return self.optimizer.mean_losses()

    def minibatch_losses(self, batch: Trajectories) -> Iterator[Losses]:
        """The losses of each gradient step. The weights change between one and the next."""
        raise NotImplementedError

    def minibatches(self, count: int, batch_width: int, splits: int = 1) -> Iterator[Tensor]:
        """For each epoch, `count` indices shuffled and cut into `splits` parts for each `batch_size` environments."""
        parts = min(math.ceil(batch_width / self.settings.batch_size) * splits, count)
        for _ in range(self.settings.epochs):
            yield from torch.randperm(count, generator=self.rng).to(self.optimizer.device).tensor_split(parts)

    def actor_critic_losses(self, gain: Tensor, value_error: Tensor, entropy: Tensor) -> Losses:
        """TorchBeast's three terms, from [T, B] tensors."""
        settings, how = self.settings, self.settings.loss_reduction
        return {
            "pg_loss": -reduce(gain, how),
            "baseline_loss": settings.baseline_cost * 0.5 * reduce(value_error.square(), how),
            "entropy_loss": -settings.entropy_cost * reduce(entropy, how),
        }


def plus(values: Tensor, bonus: Tensor | None, columns: Tensor | slice = slice(None)) -> Tensor:
    return values if bonus is None else values + bonus[:, columns]


def log_probability(log_policy: Tensor, action: Tensor) -> Tensor:
    """[..., A], [...] -> [...]."""
    return log_policy.gather(-1, action.unsqueeze(-1)).squeeze(-1)


def policy_terms(logits: Tensor, action: Tensor, decides: Tensor | None) -> tuple[Tensor, Tensor]:
    """log π(a) and the entropy, each [T, B]. Both are zero at the steps that `decides` leaves out."""
    if decides is not None:
        terms = policy_terms(logits[decides], action[decides], None)
        chosen, entropy = (logits.new_zeros(decides.shape).masked_scatter(decides, term) for term in terms)
        return chosen, entropy
    log_policy = logits.log_softmax(-1)
    return log_probability(log_policy, action), -(log_policy.exp() * log_policy).sum(-1)
