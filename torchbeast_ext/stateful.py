"""Puts what is not a tensor into `state_dict`, so that one call saves everything that an agent learns or counts."""

from collections import deque
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn


class Stateful(nn.Module):
    """A module that also saves the attributes named in `saved`.

    They may be optimisers, torch generators, arrays, deques, or containers of tensors and plain values.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def get_extra_state(self) -> dict[str, Any]:
        return {name: _to_plain(getattr(self, name)) for name in self.saved}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            current, value = getattr(self, name), state[name]
            if isinstance(current, torch.optim.Optimizer):
                current.load_state_dict(value)
            elif isinstance(current, torch.Generator):
                current.set_state(value)
            elif isinstance(current, np.ndarray):
                setattr(self, name, value.numpy().copy())
            else:
                setattr(self, name, deque(value, current.maxlen) if isinstance(current, deque) else value)


def _to_plain(value: Any) -> Any:
    if isinstance(value, torch.optim.Optimizer):
        return value.state_dict()
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    return list(value) if isinstance(value, deque) else value


def spawn_generator() -> torch.Generator:
    """A random stream for one owner, seeded from torch's global one. Threads that share none stay repeatable."""
    return torch.Generator().manual_seed(int(torch.randint(2**62, ())))


def gumbel(shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
    """Noise that makes the argmax of logits a sample from their softmax."""
    return torch.rand(shape, generator=generator).log_().neg_().log_().neg_()
