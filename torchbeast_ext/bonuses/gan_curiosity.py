"""CSG's curiosity: what a BicycleGAN cannot reconstruct, and thinks synthetic (van Rossum et al., 2021)."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.func import functional_call

from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.bonuses.transitions import Transitions
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.models.construction import make_network
from torchbeast_ext.models.embedded import VOCABULARIES, one_hot_cells
from torchbeast_ext.models.gan import LATENT_SIZE, reconstruction_target
from torchbeast_ext.ops.symbols import best_symbols
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.saving.stateful import gumbel, spawn_rng


def curiosity(successor: Tensor, reconstruction: Tensor, p_synthetic: Tensor) -> Tensor:
    """Equation 1, before α:  r_t = ‖s_{t+1} − ŝ_{t+1}‖ · d_t. The norm is the share of codes that differ.

    Args:
        successor: [N, X, Y, 3] s_{t+1}.
        reconstruction: [N, X, Y, 3] G(s_t, a_t, z), with z drawn from E(s_{t+1}).
        p_synthetic: [N] d_t, the discriminator's belief that the real transition is synthetic.
    """
    return (successor != reconstruction).flatten(1).float().mean(1) * p_synthetic


def maligan_weights(p_synthetic: Tensor) -> Tensor:
    """[N] -> [N]: each fake's odds of being real, normalised over the batch, less their mean (Che et al., 2017)."""
    odds = (1 - p_synthetic) / p_synthetic.clamp(min=1e-3) + 1e-8
    return odds / odds.sum() - 1 / len(odds)


def kl_from_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(mean, variance) ‖ N(0, 1)). [N, Z] -> [N]."""
    return 0.5 * (log_variance.exp() + mean.square() - log_variance - 1).sum(1)


class GanSettings(BonusSettings):
    fade: bool = True

    gan_encoder: str = "encoder"
    """The network E(s′)."""
    gan_generator: str = "generator"
    """The network G(s, a, z)."""
    gan_discriminator: str = "discriminator"
    """The network D(s, a, s′)."""
    gan_hidden_size: Annotated[int, Field(ge=1, le=8192)] = 64
    """The width of the GAN's layers."""
    gan_samples: Annotated[int, Field(ge=2, le=2**16)] = 64
    """Steps of each rollout that the GAN trains on."""
    lambda_pixel: NonNegativeFloat = 25.0
    """The weight of the reconstruction loss."""
    lambda_latent: NonNegativeFloat = 0.5
    """The weight of the latent recovery loss."""
    lambda_kl: NonNegativeFloat = 0.01
    """The weight of the KL term."""
    lambda_mali: NonNegativeFloat = 0.005
    """The weight of the MaliGAN term."""


class GanCuriosity(Bonus):
    """β, `intrinsic_reward_coef`, is the paper's α."""

    Settings = GanSettings
    saved = ("rng",)

    def __init__(self, task: Task, settings: GanSettings) -> None:
        super().__init__(task, settings)
        if task.kind not in ("view", "cells"):
            raise UsageError(f"the GAN models MiniGrid's cells, and this task has {task.kind} observations")
        self.settings, self.rng = settings, spawn_rng()
        self.encoder, self.gan_generator, self.discriminator = (
            make_network(name, task, settings, hidden_size=settings.gan_hidden_size, latent_size=LATENT_SIZE)
            for name in (settings.gan_encoder, settings.gan_generator, settings.gan_discriminator)
        )

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        steps = Transitions(rollout)
        frames, successors = steps.frames[steps.before], steps.frames[steps.after]
        bonus = steps.per_step(self.score(frames, steps.action, successors))
        some = steps.of_step[torch.randperm(len(steps.of_step), generator=self.rng)[: self.settings.gan_samples]]
        losses = self.losses(frames[some], steps.action[some], successors[some])
        return bonus, {name: loss.view(1, 1) for name, loss in losses.items()}  # means, whatever the reduction

    @fixed_weights()
    def score(self, state: Tensor, action: Tensor, successor: Tensor) -> Tensor:
        """The curiosity [N] of transitions between frames [N, X, Y, 3]."""
        likeliest = _best_codes(
            self.gan_generator(state, action, self._latent(*self.encoder(successor))), like=successor
        )
        return curiosity(successor, likeliest, self.discriminator(state, action, successor))

    @torch.no_grad()
    def imagine(self, state: Tensor, action: Tensor) -> Tensor:
        """A possible successor of each frame [N, X, Y, 3], with z from the prior."""
        return self._sample(self.gan_generator(state, action, self._noise(state)), like=state)

    def losses(self, state: Tensor, action: Tensor, successor: Tensor) -> dict[str, Tensor]:
        """BicycleGAN's two paths, s′ → z → ŝ′ and z → ŝ′ → ẑ. They go through G and D as one batch, in that order."""
        settings, (mean, log_variance), z = self.settings, self.encoder(successor), self._noise(state)
        states, actions = torch.cat([state, state]), action.repeat(2)
        logits = self.gan_generator(states, actions, torch.cat([self._latent(mean, log_variance), z]))
        log_p = torch.cat([part.log_softmax(1) for part in logits.split(VOCABULARIES, dim=1)], dim=1)
        fakes = self._sample(logits, like=states)
        on_real, on_fakes = self.discriminator(state, action, successor), self.discriminator(states, actions, fakes)
        (encoded_log_p, prior_log_p), drawn = log_p.chunk(2), one_hot_cells(fakes)

        # The latent loss passes straight through the sample to the generator. As in BicycleGAN, it leaves E alone.
        frozen = {name: parameter.detach() for name, parameter in self.encoder.named_parameters()}
        probabilities = prior_log_p.exp()
        recovered, _ = functional_call(self.encoder, frozen, drawn[len(z) :] + probabilities - probabilities.detach())

        target = reconstruction_target(successor)
        weights = torch.cat([maligan_weights(verdicts) for verdicts in on_fakes.detach().chunk(2)])
        return {
            "pixel_loss": -settings.lambda_pixel * (target * encoded_log_p).sum(1).mean(),
            "kl_loss": settings.lambda_kl * kl_from_prior(mean, log_variance).mean(),
            "latent_loss": settings.lambda_latent * (recovered - z).abs().mean(),
            "mali_loss": -settings.lambda_mali * (weights * (drawn * log_p).sum(1).mean(1)).sum(),
            "discriminator_loss": 2 * on_real.square().mean() + 2 * (1 - on_fakes).square().mean(),
        }

    def _noise(self, batch: Tensor) -> Tensor:
        return torch.randn(len(batch), LATENT_SIZE, generator=self.rng).to(batch.device)

    def _latent(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        return mean + (0.5 * log_variance).exp() * self._noise(mean)

    def _sample(self, logits: Tensor, like: Tensor) -> Tensor:
        return _best_codes(logits.detach() + gumbel(logits, self.rng), like)


def _best_codes(scores: Tensor, like: Tensor) -> Tensor:
    """[N, NUM_CODES, C] -> frames that hold each cell's best object, colour and state."""
    return best_symbols(scores, VOCABULARIES).to(like.dtype).view_as(like)
