"""Research on exploration in sparse-reward, procedurally generated worlds.

Importing the package registers the papers' Gymnasium ids. torch is imported only when it is needed.
"""

import os
from typing import TYPE_CHECKING, Any

from torchbeast_ext import envs
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.registry import register_method, register_policy

if TYPE_CHECKING:
    from torchbeast_ext.runtime.loop import Result
    from torchbeast_ext.runtime.trained import TrainedAgent

__all__ = ["TrainingError", "UsageError", "envs", "load", "register_method", "register_policy", "train"]


def train(**settings: Any) -> "Result":
    """Train an agent. The keywords are the flags of `torchbeast-ext train`, such as `env`, `model` and `seed`."""
    from torchbeast_ext.runtime import loop

    return loop.train(settings)


def load(run: str | os.PathLike[str]) -> "TrainedAgent":
    """Load the agent in a run folder, to evaluate it or to act with it."""
    from torchbeast_ext.runtime.trained import TrainedAgent

    return TrainedAgent(run)
