"""OneRIDE whose bonus comes back with time, as the thesis proposes (5.2) after Dyna-Q+. It gives no formula."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS
from torchbeast_ext.bonuses.counts import EpisodicCounts
from torchbeast_ext.bonuses.dynamics import ImpactBonus, ImpactSettings, impact
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout

NEVER = -1


def timed_bonus(embedding: Tensor, next_embedding: Tensor, absence: Tensor, kappa: float) -> Tensor:
    """r_t = ‖φ(s_{t+1}) − φ(s_t)‖₂ · (1 on a first visit, else min(1, κ √τ)). With κ = 0 it is OneRIDE.

    Args:
        embedding: [T, B, D] φ(s_t).
        next_embedding: [T, B, D] φ(s_{t+1}).
        absence: [T, B] τ, the steps since the episode's last visit to s_{t+1}, or NEVER.
        kappa: κ.
    """
    return impact(embedding, next_embedding) * torch.where(absence == NEVER, 1, (kappa * absence.sqrt()).clamp(max=1))


class Absences(EpisodicCounts):
    """Its tables hold the time of each key's last visit, and it returns τ."""

    saved = ("tables", "clock")
    clock = 0  # the time of the rollout's first row

    def forward(self, starts: Tensor, keys: Tensor, next_keys: Tensor) -> Tensor:
        absence = super().forward(starts, keys, next_keys)
        self.clock += len(starts)
        return absence

    def visit(self, table: dict[int, int], keys: list[int], row: int) -> list[int]:
        absences = []
        for now, key in enumerate(keys, self.clock + row):
            absences.append(now - table[key] if key in table else NEVER)
            table[key] = now
        return absences


class TimedSettings(ImpactSettings):
    recovery_rate: NonNegativeFloat = 0.02
    """κ: a state that was last visited τ steps ago pays min(1, κ √τ) of a first visit."""


class TimedOneRide(ImpactBonus):
    Settings = TimedSettings
    defaults = RECOMMENDED_DEFAULTS | {"epochs": 4}

    def __init__(self, task: Task, settings: TimedSettings) -> None:
        super().__init__(task, settings)
        self.kappa, self.counts = settings.recovery_rate, Absences()

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        absence, found = self.counts(*rollout.keys(self.key)), self.dynamics(self.transitions(rollout))
        return timed_bonus(found.embedding, found.next_embedding, absence, self.kappa), found.losses
