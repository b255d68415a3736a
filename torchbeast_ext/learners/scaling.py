"""Brings rewards and bonuses to the scale that the default learning rates and clip norms suit."""

import math

import torch
from torch import Tensor

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.ops.sequences import discounted_sums
from torchbeast_ext.saving.stateful import Stateful


class RewardLimit(Stateful):
    """Applies `reward_clipping`. "scale" divides by the root mean square of the discounted sums so far, if above 1."""

    saved = ("carried", "squares", "count")

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, self.carried, self.squares, self.count = settings, torch.zeros(()), 0.0, 0

    def forward(self, reward: Tensor, starts: Tensor) -> Tensor:
        """reward: [T, B]; starts: [T, B] bool, whether the step is its episode's first. -> [T, B]."""
        if self.settings.reward_clipping != "scale":
            return reward.clamp(-1, 1) if self.settings.reward_clipping == "abs_one" else reward
        decay, terms = self.settings.discounting * ~starts, reward.clone()
        terms[0] += decay[0] * self.carried
        sums = discounted_sums(terms.flip(0), decay.flip(0))  # the latest step first
        self.carried = sums[0]
        self.squares += sums.square().sum().item()
        self.count += sums.numel()
        return reward / max(math.sqrt(self.squares / self.count), 1)


class Deviation(Stateful):
    """Divides values by the standard deviation of all that it has seen, these included. It does not centre them."""

    saved = ("sums",)

    def __init__(self) -> None:
        super().__init__()
        self.sums = torch.zeros(3, dtype=torch.float64)  # of the powers 0, 1 and 2

    def forward(self, values: Tensor) -> Tensor:
        self.sums += (values.double().reshape(-1, 1) ** torch.arange(3)).sum(0)
        _, mean, square = (self.sums / self.sums[0]).tolist()
        deviation = math.sqrt(max(square - mean**2, 0))
        return values / deviation if deviation > 1e-4 * abs(mean) else values.sign()  # all equal so far
