"""Builds the policy network that the settings name."""

import inspect
from typing import Any

from torch import nn

from torchbeast_ext.envs.batch import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.registry import POLICIES
from torchbeast_ext.settings import Settings

READS = {"cells": ("view", "cells"), "grid": ("view", "cells", "planes"), "pixels": ("image",)}


def make_policy(task: Task, settings: Settings, **more: Any) -> nn.Module:
    """Call the network's constructor with those of the arguments below that it names."""
    assert settings.policy is not None
    if task.kind not in READS.get(settings.policy, [task.kind]):
        raise UsageError(f"the policy {settings.policy!r} cannot read this task's {task.kind} observations")
    network = POLICIES.load(settings.policy)
    offered = {
        "observation_shape": task.observation_shape,
        "num_actions": task.num_actions,
        "hidden_size": settings.hidden_size,
        "use_lstm": settings.use_lstm,
        "lstm_layers": settings.lstm_layers if settings.use_lstm else 0,
        **more,
    }
    return network(**{name: offered[name] for name in inspect.signature(network).parameters if name in offered})
