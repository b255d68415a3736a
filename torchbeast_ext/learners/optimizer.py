"""The gradient step that every network takes."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import TrainingError
from torchbeast_ext.system import replicas

MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "rmsprop": ("square_avg",)}
NORM = "the norm of the gradient of"


def reduce(per_step: Tensor, how: str) -> Tensor:
    """[T, B] losses -> one number, by the `loss_reduction` setting."""
    if how == "mean" or not per_step.dim():
        return per_step.mean()
    return per_step.sum() / per_step.shape[1] if how == "sum_time" else per_step.sum()


class Optimizer(nn.Module):
    """Steps some networks together, clipping the gradient of each on its own.

    It calls torch's update functions. Their classes would import its compiler, which takes a third of the start-up.
    """

    def __init__(self, networks: Iterable[nn.Module], settings: Settings) -> None:
        super().__init__()
        self.settings, self.rate = settings, settings.learning_rate
        self.groups = [[p for p in network.parameters() if p.requires_grad] for network in networks]
        self.weights = list(dict.fromkeys(p for group in self.groups for p in group))
        self.state: dict[int, dict[str, Tensor]] = {}  # by place in `weights`, with torch's names
        self._unread: dict[str, list[Tensor]] = {}  # the losses and gradient norms of the latest steps

    def schedule(self, frames: int) -> None:
        """Set the learning rate for an update that follows `frames` frames."""
        self.rate = self.settings.learning_rate_at(frames)

    @property
    def device(self) -> torch.device:
        return self.weights[0].device

    def step(self, losses: dict[str, Tensor], clip: bool = True) -> None:
        """Descend the sum of `losses`, together with any other learners. It waits for no result from the device."""
        for name, loss in losses.items():
            self._unread.setdefault(name, []).append(loss.detach())
        for weight in self.weights:
            weight.grad = None
        torch.autograd.backward(list(losses.values()))
        limit = self.settings.grad_norm_clipping
        for group in self.groups:
            if gradients := [p.grad for p in group if p.grad is not None]:
                self._pool(gradients)
                norm = vector_norm(torch.stack(list(map(vector_norm, gradients))), dtype=torch.float64)
                self._unread.setdefault(f"{NORM} {' + '.join(losses)}", []).append(norm)
                if norm.is_cpu and not math.isfinite(norm.item()):
                    self.mean_losses()  # raises before the weights are harmed
                if clip and not (norm.is_cpu and norm.item() <= limit):
                    scale = (limit / (norm + 1e-6)).clamp(max=1)
                    for gradient in gradients:
                        gradient.mul_(scale)
        self._descend()

    def mean_losses(self) -> dict[str, float]:
        """This learner's, over the steps since the last call. It raises if a loss or a gradient was not finite."""
        values = {name: torch.stack(tensors).flatten().tolist() for name, tensors in self._unread.items()}
        self._unread = {}
        faults = [(n, name, x) for name, each in values.items() for n, x in enumerate(each) if not math.isfinite(x)]
        if faults:
            raise TrainingError("{1} is {2}".format(*min(faults, key=lambda fault: fault[0])))
        return {name: fmean(each) for name, each in values.items() if not name.startswith(NORM)}

    @torch.no_grad()
    def _descend(self) -> None:
        settings, places = self.settings, [n for n, weight in enumerate(self.weights) if weight.grad is not None]
        states = [self.state.get(n) or self.state.setdefault(n, self._blank(self.weights[n])) for n in places]

        def each(name: str) -> list[Tensor]:
            return [state[name] for state in states if name in state]

        weights: list[Tensor] = [self.weights[n] for n in places]
        grads: list[Any] = [weight.grad for weight in weights]
        options: dict[str, Any] = {"lr": self.rate, "eps": settings.epsilon, "weight_decay": 0, "maximize": False}
        if settings.optimizer == "adam":
            options |= {"beta1": 0.9, "beta2": 0.999, "amsgrad": False, "fused": True}
            adam(weights, grads, each("exp_avg"), each("exp_avg_sq"), [], each("step"), **options)
        else:
            options |= {"alpha": settings.alpha, "momentum": settings.momentum, "centered": False, "foreach": True}
            options |= {"momentum_buffer_list": each("momentum_buffer"), "state_steps": each("step")}
            rmsprop(weights, grads, each("square_avg"), [], **options)

    def _blank(self, weight: Tensor) -> dict[str, Tensor]:
        has_momentum = self.settings.optimizer == "rmsprop" and self.settings.momentum > 0
        names = *MOMENTS[self.settings.optimizer], *["momentum_buffer"] * has_momentum
        return {"step": weight.new_zeros((), dtype=torch.float32)} | {name: torch.zeros_like(weight) for name in names}

    def _pool(self, gradients: list[Tensor]) -> None:
        """Make them the gradients of all the learners' batches, taken as one."""
        if replicas.count() > 1:
            joined = replicas.total(torch.cat([gradient.flatten() for gradient in gradients]))
            joined /= 1 if self.settings.loss_reduction == "sum" else replicas.count()
            for gradient, part in zip(gradients, joined.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(part.view_as(gradient))

    def get_extra_state(self) -> dict[str, Any]:
        return {"inner": {"state": self.state, "param_groups": [{"lr": self.rate}]}}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.rate = state["inner"]["param_groups"][0]["lr"]
        self.state = {
            n: {name: tensor.to(self.weights[n].device, copy=True) for name, tensor in saved.items()}
            for n, saved in state["inner"]["state"].items()
        }
