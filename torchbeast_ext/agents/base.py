"""The two interfaces that the runtime drives."""

from collections.abc import Collection
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from torchbeast_ext.config import settings as shared
from torchbeast_ext.envs.task import Task
from torchbeast_ext.ops.sampling import at_quantiles
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.saving.stateful import Stateful
from torchbeast_ext.system.placing import CPU, moved

Tensors = dict[str, Tensor]


class Actor(nn.Module):
    """All that playing needs: weights, and no state of its own. The runtime may act with a copy that lags behind.

    Inputs and outputs are [1, B, ...] on the CPU. The state is a dict, which the methods update.
    """

    policy: nn.Module  # the network that picks actions; `model_state_dict` in a checkpoint
    device = CPU  # of the networks

    @property
    def extras(self) -> set[str]:
        """What it needs of the environment beside `frame`: whatever its networks name in `reads`."""
        return {name for network in self.modules() if network is not self for name in vars(network).get("extras", ())}

    def initial_state(self, batch_size: int) -> Tensors:
        raise NotImplementedError

    def observe(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        """Called once for each row. Returns inputs of the actor's own making, such as its notes or a sub-goal."""
        return {}

    def act(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        """Returns `action`, `baseline`, and whatever else learning needs. With no `rng`, it acts greedily."""
        raise NotImplementedError

    def run(self, network: nn.Module, inputs: Tensors, core: tuple[Tensor, ...]) -> tuple[Tensors, tuple[Tensor, ...]]:
        """One of its networks' outputs, on the CPU, and its new recurrent state, which stays on the device."""
        if self.device == CPU:
            return network(inputs, core)
        outputs, core = network(*moved((inputs, core), self.device))
        return moved(outputs, CPU), core

    def recurrent_state(self, state: Tensors) -> Tensors:
        """The part of the state that learning needs in order to replay a rollout."""
        return state


class Agent(Stateful):
    """`assess` runs beside acting and `learn` may overlap with both, so those two must share nothing that changes."""

    Settings: ClassVar[type[shared.Settings]] = shared.Settings
    defaults: ClassVar[dict[str, Any]] = {}  # settings to train with, unless a preset or the user says otherwise
    actor: Actor
    extras: Collection[str] = ()  # what `assess` and `learn` need of the environment beside `frame`

    def __init__(self, task: Task, settings: shared.Settings) -> None:
        super().__init__()

    def begin(self) -> None:
        """Called before a new run's first step, and never for an agent that is loaded."""

    def assess(self, rollout: Rollout) -> None:
        """Fill `rollout.streams` and `rollout.stats`, and train the networks that make those rewards."""
        raise NotImplementedError

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        """Update the actor's weights from an assessed rollout, which follows `frames` frames. Returns the losses."""
        raise NotImplementedError


def core_state(state: Tensors, prefix: str = "core") -> tuple[Tensor, ...]:
    """A network's recurrent state, out of an actor's."""
    return tuple(tensor for name, tensor in state.items() if name.startswith(prefix))


def named_core_state(parts: tuple[Tensor, ...], prefix: str = "core") -> Tensors:
    return {f"{prefix}_{index}": tensor for index, tensor in enumerate(parts)}


def choose(logits: Tensor, rng: torch.Generator | None) -> Tensor:
    """A sample from each row's softmax, or with no `rng` the likeliest. [..., A] -> [...]."""
    if rng is None:
        return logits.argmax(-1)
    return at_quantiles(logits.softmax(-1), torch.rand(logits.shape[:-1], generator=rng))
