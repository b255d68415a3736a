"""Networks that read MiniGrid's whole grid. A goal is a cell's number, x · height + y."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.envs import codes
from torchbeast_ext.models.convolutions import GridConvolutions
from torchbeast_ext.models.embedded import CellEmbedding
from torchbeast_ext.models.layers import Linear, dense, orthogonal
from torchbeast_ext.models.lstm import CoreState
from torchbeast_ext.models.policies import Inputs, Policy

WIDTHS = (5, 3, 2)  # of the embeddings of object, colour and state


def with_carried(grid: Tensor, view: Tensor) -> Tensor:
    """[..., W, H, 3] -> [..., W + 1, H, 3]. The grid hides the carried object, so a last column starts with it."""
    whole = F.pad(grid, (0, 0, 0, 0, 0, 1))
    whole[..., -1, 0, :] = codes.ahead_and_carried(view)[..., 1, :]
    return whole


class WholeGridEncoder(nn.Module):
    """Five convolutions on embedded cells, and the carried object. `with_carried`'s output -> [N, `width`].

    RIDE's adds an embedding of the agent's cell. AMIGo's, `with_goal`, has a plane that marks the goal instead.
    """

    def __init__(self, grid_shape: tuple[int, ...], with_goal: bool = False) -> None:
        super().__init__()
        self.cells = CellEmbedding(grid_shape, WIDTHS)
        self.convolutions = GridConvolutions((*grid_shape[:2], sum(WIDTHS) + with_goal), (32,) * 5)
        self.place = None if with_goal else nn.Embedding(grid_shape[0] * grid_shape[1], 10)
        self.width = self.convolutions.width + sum(WIDTHS[:2]) + 10 * (not with_goal)

    def forward(self, whole: Tensor, goal: Tensor | None = None) -> Tensor:
        embedded = self.cells(whole.byte()).view(*whole.shape[:3], -1)
        planes, more = embedded[:, :-1], [embedded[:, -1, 0, : sum(WIDTHS[:2])]]
        if self.place:
            more.append(self.place((whole[:, :-1, :, 0] == codes.AGENT).flatten(1).float().argmax(1)))
        else:
            assert goal is not None
            mark = F.one_hot(goal, planes.shape[1] * planes.shape[2]).float().view(*planes.shape[:3], 1)
            planes = torch.cat([planes, mark], dim=3)
        return torch.cat([self.convolutions(planes), *more], dim=1)


class WholeGridPolicy(Policy):
    """RIDE's fully observing policy, or `with_goal` AMIGo's student."""

    kinds = ("view",)

    def __init__(
        self, grid_shape: tuple[int, ...], num_actions: int, hidden_size: int, lstm_layers: int, with_goal: bool = False
    ) -> None:
        super().__init__(hidden_size, num_actions, lstm_layers)
        self.encoder = WholeGridEncoder(grid_shape, with_goal)
        self.fc = dense(self.encoder.width, hidden_size, hidden_size)
        self.reads = ("grid", "frame", "done", *["goal"] * with_goal)

    def encode(self, inputs: Inputs) -> tuple[Tensor, None]:
        whole = with_carried(inputs["grid"], inputs["frame"]).flatten(0, 1)
        return self.fc(self.encoder(whole, inputs["goal"].flatten() if "goal" in self.reads else None)), None


class Teacher(nn.Module):
    """AMIGo's: four convolutions give each cell a logit. The value is a linear map of those."""

    reads = ("grid",)

    def __init__(self, grid_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.cells = CellEmbedding(grid_shape, WIDTHS)
        layers = (nn.Conv2d(*sizes, 3, padding=1) for sizes in [(sum(WIDTHS), 16), (16, 16), (16, 16), (16, 1)])
        self.convolutions = nn.Sequential(*(part for layer in layers for part in (orthogonal(layer), nn.ELU())))
        self.baseline = Linear(grid_shape[0] * grid_shape[1], 1, gain=1.0)

    def forward(self, inputs: Inputs, core_state: CoreState = ()) -> tuple[Inputs, CoreState]:
        steps, grids = inputs["grid"].shape[:2], inputs["grid"].flatten(0, 1)
        logits = self.convolutions(self.cells(grids).view(*grids.shape[:3], -1).permute(0, 3, 1, 2)).flatten(1)
        return {"policy_logits": logits.view(*steps, -1), "baseline": self.baseline(logits).view(steps)}, core_state
