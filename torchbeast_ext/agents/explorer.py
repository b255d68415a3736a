"""C-BET's transfer: a new policy that starts from the habits of a frozen one."""

import copy

from torch import Tensor, nn

from torchbeast_ext.agents.base import Tensors
from torchbeast_ext.errors import UsageError
from torchbeast_ext.saving import checkpoint


class Guided(nn.Module):
    """The logits are the sum of the two networks'. The value is the new one's, and each keeps its own state."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.explorer = network, copy.deepcopy(network).requires_grad_(False).eval()
        if hasattr(network, "reads"):
            self.reads = network.reads

    def take_explorer_from(self, run: str) -> None:
        weights = checkpoint.load(run)["model_state_dict"]
        if any("explorer" in name.split(".") for name in weights):
            raise UsageError(f"the explorer {run} has an explorer itself. Name that one, or a run without one")
        try:
            self.explorer.load_state_dict(weights)
        except RuntimeError:
            raise UsageError(f"the explorer {run} has another policy. Give this run its policy settings") from None

    def initial_state(self, batch_size: int) -> tuple[Tensor, ...]:
        return (*self.network.initial_state(batch_size), *self.explorer.initial_state(batch_size))  # type: ignore[operator]

    def forward(self, inputs: Tensors, core_state: tuple[Tensor, ...] = ()) -> tuple[Tensors, tuple[Tensor, ...]]:
        half = len(core_state) // 2
        outputs, own_state = self.network(inputs, core_state[:half])
        habits, explorer_state = self.explorer(inputs, core_state[half:])
        logits = outputs["policy_logits"] + habits["policy_logits"]
        return outputs | {"policy_logits": logits}, (*own_state, *explorer_state)
