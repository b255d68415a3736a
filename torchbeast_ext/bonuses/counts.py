"""Exact visit counts within an episode."""

from typing import Literal

import torch
from torch import Tensor

from torchbeast_ext.bonuses.base import BonusSettings
from torchbeast_ext.envs.batch import Extra, Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.stateful import Stateful

MAX_KEYS = 2**16  # for each environment; an episode that meets more forgets the oldest half


class CountSettings(BonusSettings):
    count_key: Literal["grid", "observation"] | None = None
    """What makes two states the same. The default is MiniGrid's whole grid, and elsewhere the observation."""

    def for_task(self, task: Task) -> dict[str, object]:
        if self.count_key == "grid" and not task.is_minigrid:
            raise UsageError("count_key grid needs a MiniGrid task")
        return super().for_task(task) | {"count_key": self.count_key or ("grid" if task.is_minigrid else "observation")}

    @property
    def key_name(self) -> Extra:
        return "grid_key" if self.count_key == "grid" else "frame_key"


class EpisodicCounts(Stateful):
    """N_e: how often each environment has met each key since its episode began."""

    saved = ("tables",)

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
        visits = []
        for copy, column in enumerate(zip(*(x.t().tolist() for x in (starts, keys, next_keys)), strict=True)):
            table = self.tables.get(copy, {})
            for start, key, next_key in zip(*column, strict=True):
                if start:
                    table = {key: 1}
                table[next_key] = count = table.get(next_key, 0) + 1
                visits.append(count)
            self.tables[copy] = table if len(table) <= MAX_KEYS else dict(list(table.items())[-MAX_KEYS // 2 :])
        return torch.tensor(visits).view(starts.shape[::-1]).t()
