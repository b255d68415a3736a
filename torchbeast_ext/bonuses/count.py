"""COUNT: exact lifelong counts, as in RIDE's baseline. Bellemare et al. (2016) estimate them with a density model."""

from torch import Tensor

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS, Bonus
from torchbeast_ext.bonuses.counts import LifelongCounts, LifelongSettings
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout


class Count(Bonus):
    """r_t = 1 / √N(s_{t+1})."""

    Settings = LifelongSettings
    defaults = RECOMMENDED_DEFAULTS | {"entropy_cost": 0.04, "epochs": 4, "hidden_size": 128}

    def __init__(self, task: Task, settings: LifelongSettings) -> None:
        super().__init__(task, settings)
        self.key, self.extras = settings.key_name, [settings.key_name]
        self.counts = LifelongCounts(settings.shared_counts)

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        return self.counts(*rollout.keys(self.key), rollout.real).rsqrt(), {}
