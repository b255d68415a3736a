"""Research on exploration in sparse-reward, procedurally generated worlds.

Importing the package registers the papers' Gymnasium ids. torch is imported only when it is needed.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchbeast_ext import envs
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.registry import register_method, register_policy

if TYPE_CHECKING:
    from torchbeast_ext.runtime.loop import Result
    from torchbeast_ext.runtime.trained import TrainedAgent

__all__ = [
    "TrainingError",
    "UsageError",
    "envs",
    "explain",
    "load",
    "register_method",
    "register_policy",
    "train",
    "watch",
]


def train(**settings: Any) -> "Result":
    """Train an agent. The keywords are the flags of `torchbeast-ext train`, such as `env`, `model` and `seed`."""
    from torchbeast_ext.runtime import loop

    return loop.train(settings)


def load(run: str | os.PathLike[str]) -> "TrainedAgent":
    """Load the agent in a run folder, to evaluate it or to act with it."""
    from torchbeast_ext.runtime.trained import TrainedAgent

    return TrainedAgent(run)


def explain(run: str | os.PathLike[str], **options: Any) -> list[dict[str, Any]]:
    """A CSG agent's sub-goals in each episode. Options: `episodes`, `seed`, `env`, `greedy`, `subgoals` to impose."""
    from torchbeast_ext.analysis import explain

    return explain.explain(load(run), **options)


def watch(run: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any) -> Path:
    """Record an agent's episodes as a GIF. The options are those of `explain`."""
    from torchbeast_ext.analysis import watch

    return watch.watch(load(run), out, **options)
