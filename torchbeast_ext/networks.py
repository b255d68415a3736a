"""Builds the networks that the settings name, on the device that they name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from torchbeast_ext.envs.batch import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.models.lstm import EpisodicLSTM
from torchbeast_ext.registry import NETWORKS
from torchbeast_ext.settings import Settings


def make_network(network: str | Callable[..., nn.Module], task: Task, settings: Settings, **more: Any) -> nn.Module:
    """Call a registered network's constructor with those of the arguments below that it names."""
    offered = {
        "observation_shape": task.observation_shape,
        "kind": task.kind,
        "grid_shape": task.grid_shape,
        "num_actions": task.num_actions,
        "hidden_size": settings.hidden_size,
        "use_lstm": settings.use_lstm,
        "lstm_layers": settings.lstm_layers if settings.use_lstm else 0,
        **more,
    }
    build = NETWORKS.load(network) if isinstance(network, str) else network
    signature = inspect.signature(build)
    arguments = {name: offered[name] for name in signature.parameters if name in offered}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UsageError(f"cannot build {network}: {error}. It can be given {', '.join(offered)}") from None
    built = build(**arguments)
    for part in built.modules():
        if isinstance(part, EpisodicLSTM):
            part.allows_half = settings.bfloat16
    return placed(built, settings.device)


def placed(network: nn.Module, device: str) -> nn.Module:
    """A network that computes on `device`, and takes and returns tensors on the CPU, where everything else stays."""
    if device not in ("auto", "cpu"):
        network.to(device)
        network.register_forward_pre_hook(partial(_move_last, device))
        network.register_forward_hook(partial(_move_last, "cpu"))
    return network


def _move_last(device: str, *hook_arguments: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(torch.device(device)), hook_arguments[-1])
