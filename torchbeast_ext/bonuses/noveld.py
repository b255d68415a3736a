"""NovelD: reward crossing the boundary of what is known (Zhang et al., 2021)."""

from pydantic import NonNegativeFloat
from torch import Tensor, nn

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS
from torchbeast_ext.bonuses.counts import CountSettings, EpisodicCounts
from torchbeast_ext.bonuses.embedding import EmbeddingBonus
from torchbeast_ext.bonuses.rnd import RndSettings, rnd_bonus
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.models.baselines import NovelDTrunk, relu_layers
from torchbeast_ext.rollout import Rollout

TRUNK_SIZE = 1024
PREDICTOR, TARGET = (TRUNK_SIZE, 1024, 1024, 128, 128, 128), (TRUNK_SIZE, 128, 128, 128, 128)


def noveld_bonus(novelty: Tensor, next_novelty: Tensor, next_visits: Tensor, alpha: float) -> Tensor:
    """r_t = max(n(s_{t+1}) − α n(s_t), 0) · 1[N_e(s_{t+1}) = 1], where n is RND's error. All are [T, B]."""
    return (next_novelty - alpha * novelty).clamp(min=0) * (next_visits == 1)


class NovelDSettings(RndSettings, CountSettings):
    rnd_loss_coef: NonNegativeFloat = 1.0

    scale_fac: NonNegativeFloat = 0.5
    """α."""
    frozen_trunk: bool = False
    """The authors' RND: dense layers on a frozen, random copy of their policy's trunk, in place of --embedding."""


class NovelD(EmbeddingBonus):
    Settings = NovelDSettings
    defaults = RECOMMENDED_DEFAULTS | {"intrinsic_reward_coef": 0.015}

    def __init__(self, task: Task, settings: NovelDSettings) -> None:
        super().__init__(task, settings)
        self.alpha, self.weight = settings.scale_fac, settings.rnd_loss_coef
        self.key, self.extras, self.counts = settings.key_name, [*self.extras, settings.key_name], EpisodicCounts()
        if not settings.frozen_trunk:
            networks = [nn.Identity(), self.state_network(settings.embedding), self.state_network(settings.embedding)]
        elif task.kind in ("image", "vector", "words"):
            raise UsageError(f"frozen_trunk cannot read this task's {task.kind} observations")
        else:
            trunk = self.state_network(NovelDTrunk, hidden_size=TRUNK_SIZE)
            networks = [trunk, *(self.network(relu_layers, widths=widths) for widths in (PREDICTOR, TARGET))]
            self.unused_settings = dict.fromkeys(["embedding", "embedding_size"], "frozen_trunk takes its place")
        self.trunk, self.predictor, self.target = networks
        for frozen in (self.trunk, self.target):
            frozen.requires_grad_(False)

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        steps = self.transitions(rollout)
        features = self.trunk(steps.states)
        error = rnd_bonus(self.predictor(features), self.target(features))
        novelty, next_novelty = steps.per_step(error[steps.before]), steps.per_step(error[steps.after])
        bonus = noveld_bonus(novelty, next_novelty, self.counts(*rollout.keys(self.key)), self.alpha)
        return bonus.detach(), {"rnd_loss": self.weight * next_novelty.mean().view(1, 1)}  # whatever the reduction
