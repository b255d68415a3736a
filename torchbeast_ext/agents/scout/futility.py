"""Learns which actions do nothing or lose, from the cell ahead and the carried object, and mostly rules them out."""

import torch
from torch import Tensor, nn

from torchbeast_ext.agents.base import Tensors
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.system import replicas
from torchbeast_ext.worlds.minigrid.effects import NUM_SITUATIONS, situations_of

PATIENCE = 16  # an action is always offered if it has worked at least once in this many tries
EAGERNESS = 8
RULED_OUT = -20.0  # added to the logit


class FutilityMask(nn.Module):
    """Wraps a policy. An action is on offer with probability min(1, PATIENCE · (effects + 1) / (tries + 1)).

    The draw is an input, `ruled_out`, so that learners see the distribution that the action came from.
    """

    odds: Tensor
    counts: Tensor

    def __init__(self, network: nn.Module, num_actions: int) -> None:
        super().__init__()
        self.network, self.num_actions = network, num_actions
        self.register_buffer("counts", torch.zeros(NUM_SITUATIONS * num_actions, 2, dtype=torch.int64))
        self.register_buffer("odds", torch.ones(NUM_SITUATIONS, num_actions))
        if hasattr(network, "reads"):
            self.reads = (*network.reads, "ruled_out")  # type: ignore[misc]

    def initial_state(self, batch_size: int) -> tuple[Tensor, ...]:
        return self.network.initial_state(batch_size)  # type: ignore[operator]

    def forward(self, inputs: Tensors, core_state: tuple[Tensor, ...] = ()) -> tuple[Tensors, tuple[Tensor, ...]]:
        outputs, core_state = self.network(inputs, core_state)
        logits = torch.add(outputs["policy_logits"], inputs["ruled_out"], alpha=RULED_OUT)
        return outputs | {"policy_logits": logits}, core_state

    def draw(self, frames: Tensor, rng: torch.Generator | None) -> Tensor:
        """`ruled_out` [1, B, A] for frames [1, B, V, V, 3]."""
        odds = self.odds.cpu().numpy()[situations_of(frames)]
        return torch.from_numpy(odds < (0.5 if rng is None else torch.rand(odds.shape, generator=rng).numpy()))

    def urge(self, frames: Tensor, rng: torch.Generator | None) -> Tensor:
        """[1, B, A] bool: actions to insist on, each with odds of EAGERNESS / tries, so that a rare one gets tried."""
        tries = self.counts.cpu().numpy()[:, 0].reshape(-1, self.num_actions)[situations_of(frames)]
        return torch.rand(tries.shape, generator=rng) < torch.from_numpy(EAGERNESS / (tries + 4 * EAGERNESS))

    def update(self, rollout: Rollout) -> None:
        """An action has an effect if it is paid, or changes the view without ending the episode."""
        tried = (
            torch.from_numpy(situations_of(rollout.inputs["frame"][:-1])) * self.num_actions + rollout.action
        ).flatten()
        changed = rollout.inputs["frame_key"][:-1] != rollout.successor["frame_key"]
        worked = ((changed & ~rollout.terminated) | (rollout.reward > 0)).flatten().long()
        tally = torch.stack([torch.ones_like(worked), worked], dim=1) * rollout.real.view(-1, 1)
        new = replicas.total(tally.new_zeros(self.counts.shape).index_add_(0, tried, tally))
        self.counts += new.to(self.counts.device)
        tries, effects = self.counts.unbind(1)
        self.odds.copy_((PATIENCE * (effects + 1) / (tries + 1)).view_as(self.odds))
