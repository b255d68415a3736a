"""Builds the networks that the settings name."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from torchbeast_ext.config.registry import NETWORKS, POLICIES
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.fields import Field
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.models.fields import Reader
from torchbeast_ext.models.lstm import EpisodicLSTM
from torchbeast_ext.models.policies import Policy
from torchbeast_ext.upstream.policies import adapt


def make_network(network: str | Callable[..., nn.Module], task: Task, settings: Settings, **more: Any) -> nn.Module:
    """Call a registered network's constructor with those of the arguments below that it names."""
    offered = {
        "observation_shape": task.observation_shape,
        "kind": task.kind,
        "frame_field": frame_field(task, more.get("observation_shape", task.observation_shape)),
        "fields": task.fields,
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
    built: Any = build(**arguments)
    for part in built.modules():
        if isinstance(part, EpisodicLSTM):
            part.allows_half = settings.bfloat16
    wanted = getattr(built, "reads", ())
    built.extras = {name for name in wanted if task.offers(name) or name in ("grid", "panorama")}
    return built


def frame_field(task: Task, shape: tuple[int, ...]) -> Field:
    """The frame, or a stack of frames of that shape, as one field."""
    if task.kind == "vector" or not task.in_frame:
        kind: Any = {"vector": "numbers", "planes": "numbers", "image": "pixels", "words": "words"}.get(task.kind)
        return Field("frame", kind or "symbols", shape, task.frame_dtype)
    return replace(task.in_frame[0], name="frame", shape=shape)


def make_policy(task: Task, settings: Settings, name: str | None = None, **more: Any) -> nn.Module:
    name = name or settings.policy
    assert name is not None
    build = POLICIES.load(name)
    if task.kind not in getattr(build, "kinds", [task.kind]):
        raise UsageError(f"the policy {name!r} cannot read this task's {task.kind} observations")
    network: Any = make_network(build, task, settings, **more)
    reads, takes = getattr(network, "reads", ["frame"]), inspect.signature(build).parameters
    if settings.use_fullobs_policy and "grid" not in reads:
        raise UsageError(f"use_fullobs_policy needs a policy that reads the grid, which {name!r} does not")
    if settings.num_input_frames > 1 and ("frame" not in reads or "grid" in reads):
        raise UsageError(f"num_input_frames needs a policy that reads the frame alone, which {name!r} does not")
    ignored = {"hidden_size", "lstm_layers", *["use_lstm"] * ("lstm_layers" not in takes)} - takes.keys()
    if name == settings.policy:
        network.unused_settings = dict.fromkeys(ignored, f"the policy {name} does not take it")
    if not isinstance(network, Policy):
        adapt(network)
    elif task.others or (task.has_numbers and settings.normalise_numbers):
        frame = frame_field(task, more.get("observation_shape", task.observation_shape)) if "frame" in reads else None
        network.also_read(Reader(frame, task.others, min(settings.hidden_size, 256), settings.normalise_numbers))
    return network


def inputs_read_by(network: nn.Module, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those that its `reads` attribute names, or all if it has none."""
    try:
        return {name: inputs[name] for name in getattr(network, "reads", inputs)}
    except KeyError as error:
        raise unknown("input in a policy's reads:", error.args[0], inputs) from None
