"""Moves tensors between the CPU, where the environments are, and the device of the networks."""

from collections import deque
from typing import Any

import torch

CPU = torch.device("cpu")


def moved(value: Any, device: torch.device) -> Any:
    """A tensor on `device`, or a plain container of such. Anything else is left as it is."""
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if type(value) is dict:
        return {key: moved(item, device) for key, item in value.items()}
    if type(value) is deque:
        return deque((moved(item, device) for item in value), value.maxlen)
    return type(value)(moved(item, device) for item in value) if type(value) in (list, tuple) else value
