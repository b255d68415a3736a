"""Exact visit counts, within an episode or over all of training."""

from collections import defaultdict
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.bonuses.base import BonusSettings
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.saving.stateful import Stateful, spawn_rng

MAX_KEYS = 2**16  # for each environment; an episode that meets more forgets the oldest half
MAX_LIFELONG_KEYS = 2**20  # about 100 MB; beyond it, the half that was met longest ago is forgotten


class CountSettings(BonusSettings):
    authors_key: ClassVar[str] = "grid"

    count_key: str | None = None
    """What makes two states the same: grid, position, observation or a field. MiniGrid's default is the authors'."""

    def for_task(self, task: Task) -> dict[str, object]:
        key = self.count_key or (self.authors_key if task.is_minigrid and not task.offers("state") else "observation")
        if key != "observation" and key not in (*task.fields, *["grid", "position"] * task.is_minigrid):
            raise UsageError(
                f"count_key {key} needs a MiniGrid task, or a field of that name: {', '.join(task.fields)}"
            )
        return super().for_task(task) | {"count_key": key}

    @property
    def key_name(self) -> str:
        return "frame_key" if self.count_key == "observation" else f"{self.count_key}_key"


class LifelongSettings(CountSettings):
    shared_counts: bool = False
    """One lifelong table for all environments. The authors keep one for each."""


class EpisodicCounts(Stateful):
    """N_e: how often each environment has met each key since its episode began."""

    saved: ClassVar[tuple[str, ...]] = ("tables",)

    def __init__(self) -> None:
        super().__init__()
        self.tables: dict[int, dict[int, int]] = {}

    def forward(self, starts: Tensor, keys: Tensor, next_keys: Tensor) -> Tensor:
        """Count each step's successor once, and each episode's first state once.

        Args:
            starts: [T, B] bool, whether the step is its episode's first.
            keys: [T, B] int64 keys of s_t.
            next_keys: [T, B] keys of s_{t+1}, from the same episode as s_t.

        Returns:
            [T, B] N_e(s_{t+1}), this visit included.
        """
        results, firsts = list[int](), defaultdict(list)
        for (t, copy), key in zip(starts.nonzero().tolist(), keys[starts].tolist(), strict=True):
            firsts[copy].append((t, key))
        for copy, column in enumerate(next_keys.t().tolist()):
            table, begun = self.tables.get(copy, {}), 0
            for t, key in firsts[copy]:
                results += self.visit(table, column[begun:t], begun + 1)
                self.visit(table := {}, [key], begun := t)
            results += self.visit(table, column[begun:], begun + 1)
            self.tables[copy] = table if len(table) <= MAX_KEYS else dict(list(table.items())[-MAX_KEYS // 2 :])
        return torch.from_numpy(np.fromiter(results, np.int64)).view(starts.shape[::-1]).t().to(starts.device)

    def visit(self, table: dict[int, int], keys: list[int], row: int) -> list[int]:
        """Enter the keys of consecutive rows, from `row` on. Returns each one's count."""
        counts = []
        for key in keys:
            table[key] = count = table.get(key, 0) + 1
            counts.append(count)
        return counts


class LifelongCounts(Stateful):
    """N: how often each key has been met in all of training, by one environment or, if `shared`, by any.

    Before each step, each table is cleared with probability `reset_odds`.
    """

    saved = ("clearings", "rng")

    def __init__(self, shared: bool, reset_odds: float = 0.0) -> None:
        super().__init__()
        self.shared, self.reset_odds, self.rng = shared, reset_odds, spawn_rng()
        self.table: dict[int, int] = {}  # in the order that they were last met
        self.clearings = torch.zeros(1, dtype=torch.int64)

    def forward(self, starts: Tensor, keys: Tensor, next_keys: Tensor, real: Tensor) -> Tensor:
        """As `EpisodicCounts`, with the steps in order of time. One that is not `real` is not counted, and gets 1."""
        salt = self._salt(*keys.shape)
        counted = torch.stack([starts & real, real], dim=1)
        visits = torch.ones_like(counted, dtype=torch.int64)
        visits[counted] = self.add(torch.stack([keys ^ salt, next_keys ^ salt], dim=1)[counted])
        return visits[:, 1]

    def add(self, keys: Tensor) -> Tensor:
        """Count keys [N] in turn. Returns each one's count, that visit included."""
        table, counts = self.table, []
        for key in keys.tolist():
            table[key] = count = table.pop(key, 0) + 1
            counts.append(count)
        if len(table) > MAX_LIFELONG_KEYS:
            self.table = dict(islice(table.items(), len(table) - MAX_LIFELONG_KEYS // 2, None))
        return torch.from_numpy(np.fromiter(counts, np.int64)).to(keys.device)

    def look_up(self, keys: Tensor) -> Tensor:
        """The counts of keys [N] that went through `add`. One that has been forgotten has 1."""
        unique, inverse = keys.unique(return_inverse=True)
        return torch.tensor([self.table.get(key, 1) for key in unique.tolist()])[inverse]

    def _salt(self, steps: int, width: int) -> Tensor:
        """One dict holds every table: a key is mixed with a number for its table, which a clearing changes."""
        tables = 1 if self.shared else width
        cleared = torch.rand(steps, tables, generator=self.rng) < self.reset_odds
        clearings = self.clearings + cleared.cumsum(0).to(self.clearings.device)
        self.clearings = clearings[-1]
        return (clearings * tables + torch.arange(tables, device=clearings.device)) * 0x2545F4914F6CDD1D

    def get_extra_state(self) -> dict[str, Any]:
        table = torch.tensor([list(self.table), list(self.table.values())], dtype=torch.int64)
        return super().get_extra_state() | {"table": table}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.table = dict(zip(*state["table"].tolist(), strict=True))
