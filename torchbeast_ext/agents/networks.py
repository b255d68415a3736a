"""Builds the policy network that the settings name."""

import inspect
from typing import Any

from torch import Tensor, nn

from torchbeast_ext.envs.batch import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.registry import POLICIES
from torchbeast_ext.settings import Settings

CODES = ("view", "cells")
READS = {"cells": CODES, "embedded": CODES, "grid": (*CODES, "planes"), "pixels": ("image",)}


def inputs_read_by(network: nn.Module, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those that its `reads` attribute names, or all if it has none."""
    return {name: inputs[name] for name in getattr(network, "reads", inputs)}


def make_policy(task: Task, settings: Settings, name: str | None = None, **more: Any) -> nn.Module:
    """Call the network's constructor with those of the arguments below that it names."""
    name = name or settings.policy
    assert name is not None
    if task.kind not in READS.get(name, [task.kind]):
        raise UsageError(f"the policy {name!r} cannot read this task's {task.kind} observations")
    network = POLICIES.load(name)
    offered = {
        "observation_shape": task.observation_shape,
        "num_actions": task.num_actions,
        "hidden_size": settings.hidden_size,
        "use_lstm": settings.use_lstm,
        "lstm_layers": settings.lstm_layers if settings.use_lstm else 0,
        **more,
    }
    return network(**{name: offered[name] for name in inspect.signature(network).parameters if name in offered})
