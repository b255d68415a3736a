"""Builds the policy network that the settings name."""

from typing import Any

from torch import Tensor, nn

from torchbeast_ext.envs.batch import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.models.policies import Policy
from torchbeast_ext.networks import make_network
from torchbeast_ext.registry import POLICIES
from torchbeast_ext.settings import Settings


def inputs_read_by(network: nn.Module, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those that its `reads` attribute names, or all if it has none."""
    return {name: inputs[name] for name in getattr(network, "reads", inputs)}


def make_policy(task: Task, settings: Settings, name: str | None = None, **more: Any) -> nn.Module:
    name = name or settings.policy
    assert name is not None
    build = POLICIES.load(name)
    if task.kind not in getattr(build, "kinds", [task.kind]):
        raise UsageError(f"the policy {name!r} cannot read this task's {task.kind} observations")
    network = make_network(build, task, settings, **more)
    reads = getattr(network, "reads", ["frame"])
    if settings.use_fullobs_policy and "grid" not in reads:
        raise UsageError(f"use_fullobs_policy needs a policy that reads the grid, which {name!r} does not")
    if settings.num_input_frames > 1 and ("frame" not in reads or "grid" in reads):
        raise UsageError(f"num_input_frames needs a policy that reads the frame alone, which {name!r} does not")
    if not isinstance(network, Policy):
        network.register_forward_pre_hook(_with_rides_names)
        network.register_forward_hook(_as_dict)
    return network


def _with_rides_names(_network: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    inputs, *rest = arguments
    return (inputs | {"partial_obs": inputs["frame"]} if "frame" in inputs else inputs, *rest)


def _as_dict(_network: nn.Module, _arguments: Any, result: tuple[Any, Any]) -> tuple[Any, Any]:
    """PolyBeast's networks return the tuple (action, logits, baseline)."""
    outputs, core_state = result
    return outputs if isinstance(outputs, dict) else {"policy_logits": outputs[1], "baseline": outputs[2]}, core_state
