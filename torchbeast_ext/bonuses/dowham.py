"""DoWhaM: reward actions that seldom do anything, when they do (Seurin et al., 2021)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS, Bonus
from torchbeast_ext.bonuses.counts import CountSettings, EpisodicCounts
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout


def action_worth(uses: Tensor, effects: Tensor, decay: float) -> Tensor:
    """The authors' code:  B(a) = exp(−decay · E(a) / U(a)), and 0 for an action that has never failed. [A] -> [A].

    The paper has (η^(1 − E/U) − 1) / (η − 1), which is within 1/η of this at η = exp(decay).
    """
    return torch.exp(-decay * effects / uses.clamp(min=1)) * (effects < uses)


def dowham_bonus(worth: Tensor, changed: Tensor, next_visits: Tensor) -> Tensor:
    """r_t = B(a_t) / √N_e(s_{t+1}) if the state changed, else 0. All are [T, B]."""
    return worth * changed / next_visits.sqrt()


class DoWhaMSettings(CountSettings):
    action_decay: NonNegativeFloat = 4.0
    """How fast an action's worth falls with the share of its uses that change the state."""


class DoWhaM(Bonus):
    """The totals take in a rollout before it is rewarded."""

    Settings = DoWhaMSettings
    defaults = RECOMMENDED_DEFAULTS | {"entropy_cost": 0.04, "epochs": 4, "hidden_size": 128, "learning_rate": 0.001}
    saved = ("uses", "effects")

    def __init__(self, task: Task, settings: DoWhaMSettings) -> None:
        super().__init__(task, settings)
        self.decay, self.counts = settings.action_decay, EpisodicCounts()
        self.key, self.extras = settings.key_name, [settings.key_name, "frame_key"]  # the view shows what is carried
        self.uses, self.effects = (torch.zeros(task.num_actions, dtype=torch.int64) for _ in range(2))

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        changed = torch.stack([torch.ne(*rollout.keys(name)[1:]) for name in self.extras]).any(0)
        self.uses += rollout.action[rollout.real].bincount(minlength=len(self.uses))
        self.effects += rollout.action[rollout.real & changed].bincount(minlength=len(self.uses))
        worth = action_worth(self.uses, self.effects, self.decay)[rollout.action]
        return dowham_bonus(worth, changed, self.counts(*rollout.keys(self.key))), {}
