"""Runs a bonus for an agent: scales it, fades it, logs it, and trains its networks."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from torchbeast_ext.bonuses.base import Bonus, BonusSettings, Losses
from torchbeast_ext.bonuses.fade import Fade
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import TrainingError
from torchbeast_ext.learners.optimizer import Optimizer, reduce
from torchbeast_ext.learners.scaling import Deviation
from torchbeast_ext.rollout import Rollout

TORCH_EPSILON = 1e-8


class Rewards(nn.Module):
    def __init__(self, settings: Settings, bonus: Bonus | None) -> None:
        super().__init__()
        self.settings, self.bonus, self.fade, self.optimizer = settings, bonus, Fade(), None
        if bonus is not None and isinstance(settings, BonusSettings):
            self.normalise = Deviation() if settings.normalise_bonus else nn.Identity()
            if any(parameter.requires_grad for parameter in bonus.parameters()):
                own = (
                    {"optimizer": settings.bonus_optimizer, "epsilon": TORCH_EPSILON}
                    if settings.bonus_optimizer
                    else {}
                )
                own["learning_rate"] = settings.bonus_learning_rate or settings.learning_rate
                loose = nn.ParameterList(bonus.parameters(recurse=False))
                self.optimizer = Optimizer([*bonus.children(), loose], settings.model_copy(update=own))
        if self.optimizer is None:
            self.unused_settings = dict.fromkeys(
                ["bonus_optimizer", "bonus_learning_rate"], "the bonus has no networks"
            )

    def forward(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The extrinsic and the intrinsic reward, each [T, B]. It adds to `rollout.stats`."""
        reward, bonus, losses = self.score(rollout)
        rollout.stats.update(self.learn(rollout, losses))
        return reward, bonus

    def score(self, rollout: Rollout) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The two rewards, and the losses for `learn`."""
        reward, settings, stats = rollout.reward, self.settings, rollout.stats
        unpaid = isinstance(settings, BonusSettings) and settings.no_reward
        stats["mean_rewards"] = reward.mean().item()
        stats["fade"] = self.fade(rollout) if settings.fade and not unpaid else 1.0
        if unpaid:  # from here on, nothing can learn from the task's reward
            rollout.reward = reward = torch.zeros_like(reward)
            rollout.won = torch.zeros_like(rollout.won)
        if self.bonus is None or not isinstance(settings, BonusSettings):
            return reward, torch.zeros_like(reward), {}

        bonus, losses = _checked(self.bonus(rollout.on_device), reward.shape)
        if not rollout.real.all():
            real = rollout.on_device.real
            bonus, losses = bonus * real, {name: x * real if x.shape == real.shape else x for name, x in losses.items()}
        bonus = settings.intrinsic_reward_coef * stats["fade"] * self.normalise(bonus.detach().float().cpu())
        stats.update(mean_intrinsic_rewards=bonus.mean().item(), mean_total_rewards=(reward + bonus).mean().item())
        return reward, bonus, losses

    def learn(self, rollout: Rollout, losses: Losses) -> dict[str, float]:
        """Take the gradient step of `score`'s losses, and then the bonus's own. Returns each loss's mean."""
        if not (self.optimizer and self.bonus):
            return {}
        how = self.settings.loss_reduction
        for some in filter(None, chain([losses], self.bonus.updates(rollout.on_device))):
            if detached := [name for name, loss in some.items() if not loss.requires_grad]:
                raise TrainingError(f"the bonus's loss {detached[0]!r} has no gradient. Detach the bonus alone")
            self.optimizer.step({name: reduce(x, how if x.dim() >= 2 else "mean") for name, x in some.items()})
        return self.optimizer.mean_losses()


def _checked(result: Any, shape: torch.Size) -> tuple[Tensor, dict[str, Tensor]]:
    match result:
        case Tensor() as bonus, dict() as losses if all(isinstance(loss, Tensor) for loss in losses.values()):
            if bonus.shape != shape:
                raise TrainingError(f"the bonus has shape {list(bonus.shape)}, not [T, B] = {list(shape)}")
            return bonus, losses
    raise TrainingError("a bonus's forward must return two things: a tensor [T, B], and a dict of losses as tensors")
