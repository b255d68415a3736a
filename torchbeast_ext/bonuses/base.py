"""The interface of an intrinsic reward."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from torchbeast_ext.envs.batch import Task
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.settings import Settings
from torchbeast_ext.stateful import Stateful

# Where the search for each method's defaults starts. A bonus of deviation 1 lets one β suit them all.
SEARCH_START: dict[str, Any] = {
    "normalise_bonus": True,
    "intrinsic_reward_coef": 0.005,
    "fade": True,
    "discounting": 0.95,
}


class BonusSettings(Settings):
    intrinsic_reward_coef: NonNegativeFloat = 0.1
    """β, the scale of the bonus."""
    normalise_bonus: bool = False
    """Divide the bonus by its standard deviation so far, before β."""
    bonus_optimizer: Literal["adam", "rmsprop"] | None = None
    """The optimiser of the bonus's networks, with torch's own ε. The default is the policy's."""
    bonus_learning_rate: PositiveFloat | None = None
    """Their learning rate. The default is the policy's at the start."""
    no_reward: bool = False
    """Learn from the bonus alone."""


class Bonus(Stateful):
    """Owns its counts and networks. Each child module is one network, whose gradient is clipped on its own."""

    Settings: ClassVar[type[BonusSettings]] = BonusSettings
    searched: ClassVar[dict[str, Any]] = {}  # the defaults when no preset is named
    extras: Collection[str] = ()  # what it needs of the environment beside `frame`: see `envs.batch.Extra`

    def __init__(self, task: Task, settings: BonusSettings) -> None:
        super().__init__()

    def forward(self, rollout: Rollout) -> tuple[Tensor, dict[str, Tensor]]:
        """The bonus [T, B], before β, and the weighted losses [T, B] that train its networks, by name.

        It is called once for each rollout, in order.
        """
        raise NotImplementedError
