"""Scout's bonus: a little for each first visit of an episode, and more for each first effect."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.bonuses.counts import EpisodicCounts
from torchbeast_ext.envs import codes
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.rollout import Rollout

NO_EFFECT = 0


def effect_keys(near: Tensor, action: Tensor, place: Tensor) -> Tensor:
    """A key for what each interaction did, or NO_EFFECT. A change of colour alone is no effect.

    Moving a thing is the same effect anywhere, so that dropping it cannot be farmed. Opening one is tied to its place.

    Args:
        near: [T + 1, B, 2, 3] the cell ahead, then the carried object, each as (object, colour, state).
        action: [T, B].
        place: [T, B] below 2^31, where the action was taken.
    """
    objects, colours, states = near.long().unbind(-1)
    kinds = objects * codes.NUM_STATES + states
    changed = (kinds[1:] != kinds[:-1]) & (action >= codes.PICKUP)[..., None]
    both = (kinds * 8 + colours) @ torch.tensor([512, 1])
    moved = both[:-1] << 18 | both[1:]
    opened = -(place << 12 | kinds[:-1, :, 0] << 6 | kinds[1:, :, 0])
    return torch.where(changed[..., 1], moved, opened * changed[..., 0])


class FirstsSettings(BonusSettings):
    first_visit: NonNegativeFloat = 0.003
    """The bonus for a place, or without notes an observation, that is new to the episode."""
    first_effect: NonNegativeFloat = 0.05
    """The bonus for an interaction whose effect is new to the episode."""


class Firsts(Bonus):
    """Places are the actor's `place` input where it makes one. The last step of an episode earns nothing."""

    Settings = FirstsSettings
    extras = ("frame_key",)

    def __init__(self, task: Task, settings: FirstsSettings) -> None:
        super().__init__(task, settings)
        self.settings, self.sees_ahead = settings, task.kind == "view"
        self.visits, self.effects = EpisodicCounts(), EpisodicCounts()

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        inputs = rollout.inputs
        starts, places = inputs["done"][:-1], inputs.get("place", inputs["frame_key"])
        bonus = self.settings.first_visit * (self.visits(starts, places[:-1], places[1:]) == 1)
        if self.sees_ahead:
            near = codes.ahead_and_carried(inputs["frame"])
            where = inputs["place"][:-1] if "place" in inputs else near[:-1, :, 0, 1].long()  # or else, which colour
            keys = effect_keys(near, rollout.action, where)
            first = self.effects(starts, torch.full_like(keys, NO_EFFECT), keys) == 1
            bonus += self.settings.first_effect * (first & (keys != NO_EFFECT))
        return bonus * ~rollout.done, {}
