"""What acting hands to bonuses and learners."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchbeast_ext.system.placing import CPU, moved

_DERIVED: Any = None


@dataclass
class Rollout:
    """T steps of B environments. Step t takes `action[t]` on row t of `inputs`, and leads to `successor[t]`.

    Row t + 1 of `inputs` is the same as `successor[t]` unless the step ended an episode. Row T is row 0 of the next
    rollout.
    """

    inputs: dict[str, Tensor]  # [T + 1, B, ...] what the actor saw; `done` marks an episode's first row
    successor: dict[str, Tensor]  # [T, B, ...] the observation that each action led to, in its own episode
    outputs: dict[str, Tensor]  # [T, B, ...] what the actor returned: `action`, `policy_logits`, `baseline` and more
    initial_state: dict[str, Tensor]  # the actor's state before it acted on row 0
    reward: Tensor  # [T, B] from the environment
    terminated: Tensor  # [T, B] bool
    truncated: Tensor  # [T, B] bool
    timeout_value: Tensor  # [T, B] the successor's value where a time-out bootstraps, else 0
    episode_return: Tensor  # [T, B] float64, the sum of the episode's rewards up to and with this step
    episode_step: Tensor  # [T, B] the number of those steps
    score: Tensor = _DERIVED  # [T, B] float64, the episode's success so far, from 0 to 1; nan if the task has none
    won: Tensor = _DERIVED  # [T, B] whether the step ended an episode in success
    infos: list[dict[str, float]] = field(default_factory=list)  # the numbers in `info` of the episodes that ended
    streams: dict[str, Tensor] = field(default_factory=dict)  # [T, B] rewards that the agent derives
    stats: dict[str, float] = field(default_factory=dict)  # for the log
    device = CPU  # of the networks that will learn from it

    def __post_init__(self) -> None:
        self.score = torch.full_like(self.episode_return, torch.nan) if self.score is None else self.score
        self.won = self.done & (self.score > 0) if self.won is None else self.won

    @property
    def on_device(self) -> "Rollout":
        """The same steps on `device`, to which they are copied once. Streams and stats are shared, and stay here."""
        return self if self.device == CPU else self._copy

    @cached_property
    def _copy(self) -> "Rollout":
        steps = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("infos", "streams", "stats")}
        return replace(self, **moved(steps, self.device))

    @property
    def action(self) -> Tensor:
        return self.outputs["action"]

    @property
    def done(self) -> Tensor:
        """[T, B] whether the step ended its episode."""
        return self.inputs["done"][1:]

    @property
    def real(self) -> Tensor:
        """[T, B] whether the successor is known. It is, unless the source says otherwise."""
        return self.successor["real"] if "real" in self.successor else torch.ones_like(self.done)

    def keys(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        """What counts take, each [T, B]: whether the step is its episode's first, the key of s, and that of s′."""
        return self.inputs["done"][:-1], self.inputs[name][:-1], self.successor[name]
