"""RIDE: rewarding impact-driven exploration (Raileanu and Rocktäschel, 2020), and its two ablations."""

from torch import Tensor

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS, Bonus
from torchbeast_ext.bonuses.counts import CountSettings, EpisodicCounts
from torchbeast_ext.bonuses.dynamics import DynamicsBonus, ImpactBonus, impact
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout


def ride_bonus(embedding: Tensor, next_embedding: Tensor, next_visits: Tensor) -> Tensor:
    """Reward a change of embedding, less with each visit:  r_t = ‖φ(s_{t+1}) − φ(s_t)‖₂ / √N_e(s_{t+1}).

    Args:
        embedding: [T, B, D] φ(s_t).
        next_embedding: [T, B, D] φ(s_{t+1}), from the same episode as s_t.
        next_visits: [T, B] N_e(s_{t+1}), this visit included.
    """
    return impact(embedding, next_embedding) / next_visits.sqrt()


class Ride(ImpactBonus):
    formula = staticmethod(ride_bonus)
    defaults = RECOMMENDED_DEFAULTS | {"intrinsic_reward_coef": 0.015, "epochs": 4}


class ImpactAlone(DynamicsBonus):
    """r_t = ‖φ(s_{t+1}) − φ(s_t)‖₂."""

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        found = self.dynamics(self.transitions(rollout))
        return impact(found.embedding, found.next_embedding), found.losses


class CountsAlone(Bonus):
    """r_t = 1 / √N_e(s_{t+1})."""

    Settings = CountSettings
    defaults = RECOMMENDED_DEFAULTS

    def __init__(self, task: Task, settings: CountSettings) -> None:
        super().__init__(task, settings)
        self.key, self.extras, self.counts = settings.key_name, [settings.key_name], EpisodicCounts()

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        return self.counts(*rollout.keys(self.key)).rsqrt(), {}
