"""Scout: PPO on first visits and first effects, with notes, a futility mask, a fade and self-imitation."""

import torch
from pydantic import NonNegativeFloat

from torchbeast_ext.agents.base import Tensors
from torchbeast_ext.agents.flat import FlatActor, FlatAgent
from torchbeast_ext.agents.scout.firsts import Firsts, FirstsSettings
from torchbeast_ext.agents.scout.futility import FutilityMask
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.worlds.minigrid.notes import MARKS_SHAPE, blank_notes, take_notes


class ScoutSettings(FirstsSettings):
    intrinsic_reward_coef: NonNegativeFloat = 1.0
    fade: bool = True
    imitation_cost: NonNegativeFloat = 0.5

    notes: bool = True
    """Keep a map of the episode by dead reckoning. It needs MiniGrid's view and its usual actions."""
    futility_mask: bool = True
    """Learn which actions do nothing or lose, and mostly rule them out. It applies to MiniGrid's view."""

    def for_task(self, task: Task) -> dict[str, object]:
        is_view = task.kind == "view"
        notes = self.notes and is_view and task.standard_actions
        own = {"notes": notes, "futility_mask": self.futility_mask and is_view}
        reads_notes = notes and self.policy is None and not self.use_fullobs_policy and self.num_input_frames == 1
        return super().for_task(task) | own | ({"policy": "mirror"} if reads_notes else {})


class ScoutActor(FlatActor):
    def __init__(self, task: Task, settings: ScoutSettings) -> None:
        super().__init__(task, settings, marks_shape=MARKS_SHAPE if settings.notes else None)
        if settings.futility_mask:
            self.policy = FutilityMask(self.policy, task.num_actions)
        self.takes_notes = settings.notes

    def initial_state(self, batch_size: int) -> Tensors:
        return super().initial_state(batch_size) | (blank_notes(batch_size) if self.takes_notes else {})

    def observe(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        made = super().observe(inputs, state, rng) | (take_notes(inputs, state) if self.takes_notes else {})
        made.pop("around", None)  # `marks` has it in brief
        if isinstance(self.policy, FutilityMask):
            made["ruled_out"] = self.policy.draw(inputs["frame"], rng)
        return made


class Scout(FlatAgent):
    Settings = ScoutSettings

    def __init__(self, task: Task, settings: ScoutSettings) -> None:
        super().__init__(task, settings, Firsts(task, settings), ScoutActor(task, settings))

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        if isinstance(self.actor.policy, FutilityMask):
            self.actor.policy.update(rollout)
        return super().learn(rollout, frames)
