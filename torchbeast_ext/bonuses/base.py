"""The interface of an intrinsic reward."""

from collections.abc import Collection
from typing import ClassVar

from pydantic import NonNegativeFloat
from torch import Tensor

from torchbeast_ext.envs.batch import Task
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.settings import Settings
from torchbeast_ext.stateful import Stateful


class BonusSettings(Settings):
    intrinsic_reward_coef: NonNegativeFloat = 0.1
    """β, the scale of the bonus."""
    fade: bool = False
    """Multiply the bonus by 1 − the recent mean return, so that a solved task is left with its own reward."""
    no_reward: bool = False
    """Learn from the bonus alone."""


class Bonus(Stateful):
    """Owns its counts and networks. Each child module is one network, whose gradient is clipped on its own."""

    Settings: ClassVar[type[BonusSettings]] = BonusSettings
    extras: Collection[str] = ()  # what it needs of the environment beside `frame`: see `envs.batch.Extra`

    def __init__(self, task: Task, settings: BonusSettings) -> None:
        super().__init__()

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        """The bonus [T, B], before β, and the weighted losses [T, B] that train its networks, by name.

        It is called once for each rollout, in order.
        """
        raise NotImplementedError
