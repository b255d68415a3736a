"""A value function of its own for one stream of rewards, as RND has for its bonus (Burda et al., 2018)."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.learners.base import Learner, Losses, Trajectories
from torchbeast_ext.learners.optimizer import reduce
from torchbeast_ext.learners.ppo import generalised_advantages


class Critic(Learner):
    """Its network starts as a copy of the policy's, of which only the value is used."""

    saved = ("rng", "core_state")

    def __init__(self, policy: nn.Module, settings: Settings) -> None:
        super().__init__(network := copy.deepcopy(policy), settings)
        self.network, self.core_state = network, ()

    def advantages(self, batch: Trajectories, frames: int) -> tuple[Tensor, dict[str, float]]:
        """[T, B] for the rewards and discounts in `batch`, and the losses of learning from it. Call it in order."""
        batch = batch.to(self.optimizer.device)
        state = tuple(part.to(batch.reward.device) for part in self.core_state or batch.core_state)
        with torch.no_grad():
            values = self.network(batch.inputs, state)[0]["baseline"]
            if state:
                self.core_state = self.network({name: x[:-1] for name, x in batch.inputs.items()}, state)[1]
        advantages = generalised_advantages(batch.discount, batch.reward, values, self.settings.gae_lambda)
        return advantages, self.update(replace(batch, core_state=state, baseline=advantages + values[:-1]), frames)

    def minibatch_losses(self, batch: Trajectories) -> Iterator[Losses]:
        """`batch.baseline` holds the targets."""
        for columns in self.minibatches(width := batch.action.shape[1], width):
            inputs = {name: tensor[:-1, columns] for name, tensor in batch.inputs.items()}
            values = self.network(inputs, tuple(part[:, columns] for part in batch.core_state))[0]["baseline"]
            error = reduce((batch.baseline[:, columns] - values).square(), self.settings.loss_reduction)
            yield {"bonus_baseline_loss": self.settings.baseline_cost * 0.5 * error}
