"""Puts what is not a tensor into `state_dict`, so that one call saves everything that an agent learns or counts."""

import random
from collections import deque
from enum import Enum
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

ARRAY = "numpy array"


class Stateful(nn.Module):
    """A module that also saves the attributes named in `saved`.

    They may be optimisers, random generators, arrays, tensors, plain values and containers of those. Each comes back
    as the type that the constructor gives it.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def get_extra_state(self) -> dict[str, Any]:
        return {name: _to_plain(getattr(self, name)) for name in self.saved}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            setattr(self, name, _restored(state[name], getattr(self, name)))


def _to_plain(value: Any) -> Any:
    """Arrays are marked, to come back as arrays wherever they lie."""
    if isinstance(value, torch.optim.Optimizer):
        return value.state_dict()
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.random.Generator | random.Random):
        return _to_plain(value.getstate() if isinstance(value, random.Random) else value.bit_generator.state)
    if isinstance(value, np.ndarray):
        return {ARRAY: value.copy()}
    if isinstance(value, dict):
        return {key: item if type(item) is int else _to_plain(item) for key, item in value.items()}
    if isinstance(value, list | deque | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_to_plain, value))
    return value


def _restored(value: Any, like: Any = None) -> Any:
    if isinstance(like, torch.optim.Optimizer | torch.Generator):
        like.load_state_dict(value) if isinstance(like, torch.optim.Optimizer) else like.set_state(value)
        return like
    if isinstance(value, dict) and ARRAY in value:
        return np.array(np.asarray(value[ARRAY]))
    if isinstance(value, dict):
        value = {key: item if type(item) is int else _restored(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = (tuple if isinstance(value, tuple) else list)(map(_restored, value))
    if isinstance(like, random.Random):
        like.setstate(value)
    elif isinstance(like, np.random.Generator):
        like.bit_generator.state = value
    elif isinstance(like, dict | deque) and isinstance(value, dict | list):  # it may be a Counter, or have a limit
        like.clear()
        like.update(value) if isinstance(like, dict) else like.extend(value)
    elif isinstance(like, np.ndarray) and isinstance(value, torch.Tensor):
        return value.numpy().copy()
    elif isinstance(like, Enum):
        return type(like)(value)
    else:
        return type(like)(*value) if hasattr(like, "_fields") else value
    return like


def spawn_rng() -> torch.Generator:
    """A random stream for one owner, seeded from torch's global one. Threads that share none stay repeatable."""
    return torch.Generator().manual_seed(int(torch.randint(2**62, ())))


def gumbel(logits: torch.Tensor, rng: torch.Generator) -> torch.Tensor:
    """Noise that makes the argmax of `logits` a sample from their softmax."""
    return torch.rand(logits.shape, generator=rng).to(logits.device).log_().neg_().log_().neg_()
