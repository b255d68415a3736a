"""C-BET: change-based exploration transfer (Parisi et al., 2021)."""

from typing import ClassVar, Literal

import torch
from torch import Tensor

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS, Bonus
from torchbeast_ext.bonuses.counts import LifelongCounts, LifelongSettings
from torchbeast_ext.config.settings import Fraction, unused_where
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.ops.distinct import hash_rows
from torchbeast_ext.rollout import Rollout


def cbet_bonus(state_counts: Tensor, change_counts: Tensor) -> Tensor:
    """r_t = 1 / (N(s_{t+1}) + N(c_t)), where c_t is the change that the step made. Both are [T, B]."""
    return 1 / (state_counts + change_counts)


class CBetSettings(LifelongSettings):
    """From scratch by default. `pretrain` makes an explorer, and `explorer` transfers one."""

    authors_key: ClassVar[str] = "observation"

    change: Literal["panorama", "observation"] | None = None
    """What a change is the difference of. The default is the four views in MiniGrid, and elsewhere the observation."""
    pretrain: bool = False
    """Learn from the bonus alone, in episodes that a win does not end, with counts that are cleared at random."""
    count_reset_odds: Fraction = 0.001
    """In pre-training, the chance at each step that a table is cleared."""

    def for_task(self, task: Task) -> dict[str, object]:
        values = super().for_task(task) | {"change": self.change or ("panorama" if task.is_minigrid else "observation")}
        if self.pretrain and self.explorer:
            raise UsageError("pretrain makes an explorer, and explorer transfers one. Choose one of the two")
        asked = "intrinsic_reward_coef" in self.model_fields_set
        if self.pretrain:
            return values | {"no_reward": True, "ignore_wins": task.is_minigrid}
        return values | ({"intrinsic_reward_coef": 0.0} if self.explorer and not asked else {})

    def unused(self, task: Task) -> dict[str, str]:
        return super().unused(task) | unused_where([(not self.pretrain, "it needs --pretrain", ["count_reset_odds"])])


class CBet(Bonus):
    Settings = CBetSettings
    defaults = RECOMMENDED_DEFAULTS | {"entropy_cost": 0.04, "epochs": 4}

    def __init__(self, task: Task, settings: CBetSettings) -> None:
        super().__init__(task, settings)
        self.key, self.scene = settings.key_name, "panorama" if settings.change == "panorama" else "frame"
        self.extras = {self.key, self.scene} - {"frame"}
        odds = settings.count_reset_odds * settings.pretrain
        self.states, self.changes = (LifelongCounts(settings.shared_counts, odds) for _ in range(2))

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        starts, before, after = rollout.keys(self.scene)
        difference = after - before if after.dtype != torch.uint8 else after.short() - before.short()
        change = hash_rows(difference.flatten(0, 1)).view(starts.shape)
        state_counts = self.states(*rollout.keys(self.key), rollout.real)
        return cbet_bonus(state_counts, self.changes(torch.zeros_like(starts), change, change, rollout.real)), {}
