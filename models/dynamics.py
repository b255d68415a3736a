"""The embedding φ, and the forward and inverse models that train it. They have RIDE's parameter names."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.envs.batch import FrameKind
from torchbeast_ext.models.convolutions import GridConvolutions, PixelConvolutions
from torchbeast_ext.models.layers import Linear, dense

EMBEDDING_SIZE = 128
HIDDEN_SIZE = 256


class Embedding(nn.Module):
    """[N, *observation_shape] -> [N, width]. MiniGrid's codes are divided by 255, as the published β values assume."""

    def __init__(self, observation_shape: tuple[int, ...], kind: FrameKind) -> None:
        super().__init__()
        self.scale = 255.0 if kind in ("view", "cells") else 1.0
        self.width = EMBEDDING_SIZE
        self.feat_extract: nn.Module
        if kind == "vector":
            self.feat_extract = dense(observation_shape[0], EMBEDDING_SIZE, EMBEDDING_SIZE, activation=nn.ELU)
        elif kind == "image":
            pixels = PixelConvolutions(observation_shape)
            self.feat_extract = nn.Sequential(pixels, Linear(pixels.width, EMBEDDING_SIZE), nn.ELU())
        else:
            self.feat_extract = GridConvolutions(observation_shape, (32, 32, EMBEDDING_SIZE))
            self.width = self.feat_extract.width

    def forward(self, frames: Tensor) -> Tensor:
        return self.feat_extract(frames / self.scale)


class ForwardModel(nn.Module):
    """φ(s) [N, width] and the action [N] -> a guess of φ(s′)."""

    def __init__(self, width: int, num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.forward_dynamics = dense(width + num_actions, HIDDEN_SIZE)
        self.fd_out = Linear(HIDDEN_SIZE, width, gain=1.0)

    def forward(self, embedding: Tensor, action: Tensor) -> Tensor:
        return self.fd_out(
            self.forward_dynamics(torch.cat([embedding, F.one_hot(action, self.num_actions).float()], dim=1))
        )


class InverseModel(nn.Module):
    """φ(s) and φ(s′), each [N, width] -> logits [N, A] of the action between them."""

    def __init__(self, width: int, num_actions: int) -> None:
        super().__init__()
        self.inverse_dynamics = dense(2 * width, HIDDEN_SIZE)
        self.id_out = Linear(HIDDEN_SIZE, num_actions, gain=1.0)

    def forward(self, embedding: Tensor, next_embedding: Tensor) -> Tensor:
        return self.id_out(self.inverse_dynamics(torch.cat([embedding, next_embedding], dim=1)))
