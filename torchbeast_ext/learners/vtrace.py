"""IMPALA's learner (Espeholt et al., 2018)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchbeast_ext.learners.base import Learner, Losses, Trajectories, plus, policy_terms
from torchbeast_ext.ops.sequences import discounted_sums


@torch.no_grad()
def vtrace(ratio: Tensor, discount: Tensor, reward: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """V-trace's value targets and advantages, with ρ̄ = c̄ = 1.

        v_t = V_t + ρ_t (r_t + γ_t V_{t+1} − V_t) + γ_t ρ_t (v_{t+1} − V_{t+1}),   ρ_t = min(1, π/μ)
        A_t = ρ_t (r_t + γ_t v_{t+1} − V_t)

    Args:
        ratio: [T, B] π(a_t) / μ(a_t).
        discount: [T, B] γ_t.
        reward: [T, B] r_t.
        values: [T + 1, B] V_t; the last row is the bootstrap.

    Returns:
        v and A, each [T, B].
    """
    rho, now = ratio.clamp(max=1), values[:-1]
    targets = now + discounted_sums(rho * (reward + discount * values[1:] - now), discount * rho)
    return targets, rho * (reward + discount * torch.cat([targets[1:], values[-1:]]) - now)


class VTrace(Learner):
    def minibatch_losses(self, batch: Trajectories) -> Iterator[Losses]:
        width = batch.action.shape[1]
        for columns in self.minibatches(width, width):
            inputs = {name: tensor.index_select(1, columns) for name, tensor in batch.inputs.items()}
            outputs, _ = self.run_policy(inputs, tuple(part[:, columns] for part in batch.core_state))
            values, decides = outputs["baseline"], None if batch.decides is None else batch.decides[:, columns]
            chosen, entropy = policy_terms(outputs["policy_logits"][:-1], batch.action[:, columns], decides)
            ratio = (chosen.detach() - batch.log_prob[:, columns]).exp()
            targets, advantages = vtrace(ratio, batch.discount[:, columns], batch.reward[:, columns], values)
            advantages = plus(advantages, batch.advantage_bonus, columns)
            targets = plus(targets, batch.target_bonus, columns)
            yield self.actor_critic_losses(chosen * advantages, targets - values[:-1], entropy)
