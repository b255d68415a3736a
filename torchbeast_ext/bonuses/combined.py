"""Bonuses multiply and add: `--model 'e3b*rnd'`, or `register_method("mine", combined([E3B, Rnd], [Count]))`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchbeast_ext.bonuses.base import Bonus, BonusSettings, Losses
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.rollout import Rollout


class Combined(Bonus):
    """A sum of products. The parts share their settings, and each trains its own networks."""

    terms: ClassVar[Sequence[Sequence[type[Bonus]]]]

    def __init__(self, task: Task, settings: BonusSettings) -> None:
        super().__init__(task, settings)
        self.parts = {cls: cls(task, settings) for term in self.terms for cls in term}
        self.extras = {name for part in self.parts.values() for name in part.extras}
        for index, part in enumerate(self.parts.values()):
            self.add_module(str(index), part)

    def forward(self, rollout: Rollout) -> tuple[Tensor, Losses]:
        results = {cls: part(rollout) for cls, part in self.parts.items()}
        losses = {name: loss for cls, (_, own) in results.items() for name, loss in _named(cls, own).items()}
        products = [torch.stack([results[cls][0].detach().float() for cls in term]).prod(0) for term in self.terms]
        return torch.stack(products).sum(0), losses

    def updates(self, rollout: Rollout) -> Iterator[Losses]:
        return (_named(cls, losses) for cls, part in self.parts.items() for losses in part.updates(rollout))


def _named(cls: type, losses: Losses) -> Losses:
    return {f"{cls.__name__.lower()}_{name}": loss for name, loss in losses.items()}


def combined(*terms: Sequence[type[Bonus]]) -> type[Bonus]:
    """The sum of each term's product. It has the first bonus's defaults."""
    bonuses = [cls for term in terms for cls in term]
    if whole := [cls for cls in bonuses if not issubclass(cls, Bonus)]:
        raise UsageError(f"only bonuses multiply and add, and {whole[0].__name__} is a whole agent")
    classes = list(dict.fromkeys(cls.Settings for cls in bonuses))
    bases = tuple(cls for cls in classes if not any(other is not cls and issubclass(other, cls) for other in classes))
    own: dict[str, Any] = {"terms": terms, "defaults": bonuses[0].defaults, "__module__": __name__}
    return type("Combined", (Combined,), own | {"Settings": type("CombinedSettings", bases, {"__module__": __name__})})


def named(formula: str) -> type[Bonus]:
    return _cached(*(tuple(METHODS.load(name.strip()) for name in term.split("*")) for term in formula.split("+")))


_cached = functools.cache(combined)
