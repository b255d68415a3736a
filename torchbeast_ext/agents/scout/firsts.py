"""Scout's bonus: a little for each first visit of an episode, and more for each first effect."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.bonuses.counts import EpisodicCounts
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.worlds.minigrid.effects import NO_EFFECT, effect_keys


class FirstsSettings(BonusSettings):
    first_visit: NonNegativeFloat = 0.003
    """The bonus for a place, or without notes an observation, that is new to the episode."""
    first_effect: NonNegativeFloat = 0.05
    """The bonus for an interaction whose effect is new to the episode."""


class Firsts(Bonus):
    """Places are the actor's `place` input where it makes one. The last step of an episode earns nothing."""

    Settings = FirstsSettings

    def __init__(self, task: Task, settings: FirstsSettings) -> None:
        super().__init__(task, settings)
        self.settings, self.sees_ahead = settings, task.kind == "view" and task.standard_actions
        self.extras = ["frame_key", *["effect", "effect_key"] * task.offers("effect")]
        self.visits, self.effects = EpisodicCounts(), EpisodicCounts()
        if not (self.sees_ahead or task.offers("effect")):
            self.unused_settings = {"first_effect": "this task's world does not say what an effect is"}

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = rollout.inputs
        starts, places = inputs["done"][:-1], inputs.get("place", inputs["frame_key"])
        bonus = self.settings.first_visit * (self.visits(starts, places[:-1], places[1:]) == 1)
        if (keys := self._effects(rollout)) is not None:
            first = self.effects(starts, torch.full_like(keys, NO_EFFECT), keys) == 1
            bonus += self.settings.first_effect * (first & (keys != NO_EFFECT))
        return bonus * ~rollout.done, {}

    def _effects(self, rollout: Rollout) -> Tensor | None:
        if "effect" in self.extras:
            happened = rollout.successor["effect"].reshape(*rollout.action.shape, -1).any(-1)
            return rollout.successor["effect_key"].where(happened, NO_EFFECT)
        place = rollout.inputs["place"][:-1] if "place" in rollout.inputs else None
        return effect_keys(rollout.inputs["frame"], rollout.action, place) if self.sees_ahead else None
