"""OneAdversarialRIDE (Nahirnyi, 2022)."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from torchbeast_ext.bonuses.base import RECOMMENDED_DEFAULTS
from torchbeast_ext.bonuses.dynamics import ImpactBonus, ImpactSettings, impact
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.saving.stateful import gumbel, spawn_rng


def adversarial_bonus(embedding: Tensor, next_embedding: Tensor, guess: Tensor) -> Tensor:
    """Equation 5.1 of the thesis:  r_t = ‖φ(s_{t+1}) − φ(s_t)‖₂ · 1[the classifier, from s_t, says N_e(s_{t+1}) = 1].

    The embeddings are [T, B, D], and `guess` is [T, B].
    """
    return impact(embedding, next_embedding) * (guess == 1)


class AdversarialSettings(ImpactSettings):
    classifier: str = "classifier"
    """The network that guesses, from s, whether s′ will be a first visit."""
    adversarial_loss_coef: NonNegativeFloat = 0.1
    """The weight of its cross-entropy."""


class OneAdversarialRide(ImpactBonus):
    """As in the author's code, the guess is a sample."""

    Settings = AdversarialSettings
    defaults = RECOMMENDED_DEFAULTS | {"epochs": 4}
    saved = ("rng",)

    def __init__(self, task: Task, settings: AdversarialSettings) -> None:
        super().__init__(task, settings)
        self.weight, self.classifier = settings.adversarial_loss_coef, self.state_network(settings.classifier)
        self.rng = spawn_rng()

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        first_visit, steps = self.counts(*rollout.keys(self.key)) == 1, self.transitions(rollout)
        found, logits = self.dynamics(steps), steps.per_step(self.classifier(steps.states)[steps.before])
        guess = torch.argmax(logits.detach() + gumbel(logits, self.rng), dim=-1)
        error = F.cross_entropy(logits.transpose(1, 2), first_visit.long(), reduction="none")
        losses = found.losses | {"adversarial_loss": self.weight * error}
        return adversarial_bonus(found.embedding, found.next_embedding, guess), losses
