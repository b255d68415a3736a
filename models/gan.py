"""The three networks of CSG's BicycleGAN. States are frames, [N, X, Y, 3], or one-hot cells; actions are [N]."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.envs import codes
from torchbeast_ext.models.embedded import NUM_CODES, CellEmbedding, one_hot_cells
from torchbeast_ext.models.layers import Linear, Tanh

LATENT_SIZE = 16
GOAL_WEIGHT = 2.0


def reconstruction_target(frames: Tensor) -> Tensor:
    """One-hot cells, in which the goal tile counts for more."""
    target = one_hot_cells(frames)
    target[:, codes.GOAL] *= GOAL_WEIGHT
    return target


def tanh_layers(inputs: int, hidden_size: int, outputs: int, layers: int) -> nn.Sequential:
    widths = [inputs, *[hidden_size] * (layers - 1)]
    hidden = (part for width in widths[:-1] for part in (Linear(width, hidden_size, gain=1.0), Tanh()))
    return nn.Sequential(*hidden, Linear(hidden_size, outputs, gain=1.0))


class Encoder(nn.Module):
    """E(s′): the mean and log variance of z, each [N, LATENT_SIZE]."""

    def __init__(self, observation_shape: tuple[int, ...], hidden_size: int) -> None:
        super().__init__()
        self.cells = CellEmbedding(observation_shape)
        self.layers = tanh_layers(self.cells.width, hidden_size, 2 * LATENT_SIZE, layers=3)

    def forward(self, successor: Tensor) -> tuple[Tensor, ...]:
        return self.layers(self.cells(successor)).chunk(2, dim=1)


class Generator(nn.Module):
    """G(s, a, z): logits of the object, colour and state of each cell of s′, [N, NUM_CODES, C]."""

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int) -> None:
        super().__init__()
        self.cells, self.num_actions = CellEmbedding(observation_shape), num_actions
        outputs = NUM_CODES * observation_shape[0] * observation_shape[1]
        self.layers = tanh_layers(self.cells.width + num_actions + LATENT_SIZE, hidden_size, outputs, layers=4)

    def forward(self, state: Tensor, action: Tensor, z: Tensor) -> Tensor:
        logits = self.layers(torch.cat([self.cells(state), F.one_hot(action, self.num_actions).float(), z], dim=1))
        return logits.view(len(z), NUM_CODES, -1)


class Discriminator(nn.Module):
    """D(s, a, u): the probability [N] that u is synthetic."""

    def __init__(self, observation_shape: tuple[int, ...], num_actions: int, hidden_size: int) -> None:
        super().__init__()
        self.cells, self.num_actions = CellEmbedding(observation_shape), num_actions
        self.layers = tanh_layers(2 * self.cells.width + num_actions, hidden_size, 1, layers=4)

    def forward(self, state: Tensor, action: Tensor, successor: Tensor) -> Tensor:
        parts = [self.cells(state), F.one_hot(action, self.num_actions).float(), self.cells(successor)]
        return self.layers(torch.cat(parts, dim=1)).sigmoid().squeeze(1)
