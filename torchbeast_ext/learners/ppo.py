"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchbeast_ext.learners.base import Learner, Losses, Trajectories, plus, policy_terms
from torchbeast_ext.ops.sequences import discounted_sums


def generalised_advantages(discount: Tensor, reward: Tensor, values: Tensor, lam: float) -> Tensor:
    """A_t = δ_t + γ_t λ A_{t+1}, with δ_t = r_t + γ_t V_{t+1} − V_t. values: [T + 1, B]; the rest: [T, B]."""
    return discounted_sums(reward + discount * values[1:] - values[:-1], discount * lam)


def standardise(advantages: Tensor, decides: Tensor | None) -> Tensor:
    """Mean 0 and deviation 1 over the steps that decide, and zero elsewhere."""
    if decides is not None:
        some = standardise(advantages[decides], None) if decides.any() else advantages[decides]
        return torch.zeros_like(advantages).masked_scatter(decides, some)
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)


def clipped_gain(ratio: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """min(ρ A, clip(ρ, 1 − ε, 1 + ε) A), element by element."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages)


def clipped_error(value: Tensor, old_value: Tensor, target: Tensor, clip_range: float) -> Tensor:
    """The larger error of the value, and of the value kept within ε of what it was."""
    held = old_value + (value - old_value).clamp(-clip_range, clip_range)
    return torch.maximum((target - value).abs(), (target - held).abs())


class PPO(Learner):
    """Minibatches are shuffled steps for a feed-forward policy, and whole columns for a recurrent one."""

    def minibatch_losses(self, batch: Trajectories) -> Iterator[Losses]:
        values = self._values(batch)
        advantages = generalised_advantages(batch.discount, batch.reward, values, self.settings.gae_lambda)
        standardised = standardise(plus(advantages, batch.advantage_bonus), batch.decides)
        targets = plus(advantages + values[:-1], batch.target_bonus)
        inputs = {name: tensor[:-1] for name, tensor in batch.inputs.items()}
        labels = torch.stack([batch.log_prob, standardised, targets, values[:-1]], dim=-1)

        steps, width = batch.action.shape
        recurrent = bool(batch.core_state)
        count, splits = (width, 1) if recurrent else (steps * width, self.settings.minibatches)
        for chosen in self.minibatches(count, width, splits):

            def pick(tensor: Tensor, chosen: Tensor = chosen) -> Tensor:
                if recurrent:
                    return tensor.index_select(1, chosen)
                return tensor.flatten(0, 1).index_select(0, chosen).unsqueeze(1)

            outputs, _ = self.run_policy({k: pick(v) for k, v in inputs.items()}, tuple(map(pick, batch.core_state)))
            before, advantage, target, old_value = pick(labels).unbind(-1)
            decides = None if batch.decides is None else pick(batch.decides)
            now, entropy = policy_terms(outputs["policy_logits"], pick(batch.action), decides)
            gain = clipped_gain((now - before).exp(), advantage, self.settings.clip_range)
            error = target - outputs["baseline"]
            if self.settings.clip_values:
                error = clipped_error(outputs["baseline"], old_value, target, self.settings.clip_range)
            yield self.actor_critic_losses(gain, error, entropy)

    @torch.no_grad()
    def _values(self, batch: Trajectories) -> Tensor:
        """[T + 1, B]. Without memory, only the last row needs a pass of the network."""
        if batch.core_state:
            return self.run_policy(batch.inputs, batch.core_state)[0]["baseline"]
        last, _ = self.run_policy({name: tensor[-1:] for name, tensor in batch.inputs.items()}, ())
        return torch.cat([batch.baseline, last["baseline"]])
