"""Lets a network that was written for TorchBeast or RIDE serve as a policy."""

from typing import Any

from torch import nn


def adapt(network: nn.Module) -> None:
    network.register_forward_pre_hook(_with_rides_names)
    network.register_forward_hook(_as_dict)


def _with_rides_names(_network: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    inputs, *rest = arguments
    return (inputs | {"partial_obs": inputs["frame"]} if "frame" in inputs else inputs, *rest)


def _as_dict(_network: nn.Module, _arguments: Any, result: tuple[Any, Any]) -> tuple[Any, Any]:
    """PolyBeast's networks return the tuple (action, logits, baseline)."""
    outputs, core_state = result
    return outputs if isinstance(outputs, dict) else {"policy_logits": outputs[1], "baseline": outputs[2]}, core_state
