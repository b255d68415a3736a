"""The gradient step that every network takes."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from torchbeast_ext import replicas
from torchbeast_ext.errors import TrainingError
from torchbeast_ext.settings import Settings
from torchbeast_ext.stateful import Stateful


def reduce(per_step: Tensor, how: str) -> Tensor:
    """[T, B] losses -> one number, by the `loss_reduction` setting."""
    if how == "mean":
        return per_step.mean()
    return per_step.sum() / per_step.shape[1] if how == "sum_time" else per_step.sum()


class Optimizer(Stateful):
    """Steps some networks together, clipping the gradient of each on its own."""

    saved = ("inner",)

    def __init__(self, networks: Iterable[nn.Module], settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.groups = [[p for p in network.parameters() if p.requires_grad] for network in networks]
        parameters = [p for group in self.groups for p in group]
        rate, epsilon = settings.learning_rate, settings.epsilon
        self.inner = (
            torch.optim.Adam(parameters, rate, eps=epsilon, fused=True)
            if settings.optimizer == "adam"
            else torch.optim.RMSprop(
                parameters, rate, settings.alpha, epsilon, momentum=settings.momentum, foreach=True
            )
        )

    def schedule(self, frames: int) -> None:
        """Set the learning rate for an update that follows `frames` frames."""
        horizon = self.settings.lr_horizon
        self.inner.param_groups[0]["lr"] = self.settings.learning_rate * (
            max(1 - frames / horizon, 0) if horizon else 1
        )

    def step(self, losses: dict[str, Tensor], clip: bool = True) -> dict[str, float]:
        """Descend the sum of `losses`, together with any other learners. Returns this one's values."""
        values = {name: loss.item() for name, loss in losses.items()}
        for name, value in values.items():
            if not math.isfinite(value):
                raise TrainingError(f"{name} is {value}")
        self.inner.zero_grad()
        torch.autograd.backward(list(losses.values()))
        for group in self.groups:
            if gradients := [p.grad for p in group if p.grad is not None]:
                self._pool(gradients)
                norm = math.hypot(*torch.stack(torch._foreach_norm(gradients)).tolist())
                if not math.isfinite(norm):
                    raise TrainingError(f"the gradient of {' + '.join(losses)} has norm {norm}")
                if clip and norm > self.settings.grad_norm_clipping:
                    torch._foreach_mul_(gradients, self.settings.grad_norm_clipping / (norm + 1e-6))
        self.inner.step()
        return values

    def _pool(self, gradients: list[Tensor]) -> None:
        """Make them the gradients of all the learners' batches, taken as one."""
        if replicas.count() > 1:
            joined = replicas.total(torch.cat([gradient.flatten() for gradient in gradients]))
            joined /= 1 if self.settings.loss_reduction == "sum" else replicas.count()
            for gradient, part in zip(gradients, joined.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(part.view_as(gradient))
