"""The embedding φ, and the forward and inverse models that train it. They have RIDE's parameter names."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torchbeast_ext.envs.fields import Field
from torchbeast_ext.models.convolutions import GridConvolutions, PixelConvolutions
from torchbeast_ext.models.fields import encoder_of
from torchbeast_ext.models.layers import Linear, dense
from torchbeast_ext.models.whole_grid import WholeGridEncoder

HIDDEN_SIZE = 256


class Embedding(nn.Module):
    """[N, *observation_shape] -> [N, D]. MiniGrid's codes are divided by 255, as the published β values assume.

    The kind "whole" is the output of `with_carried`.
    """

    def __init__(self, observation_shape: tuple[int, ...], kind: str, embedding_size: int, frame_field: Field) -> None:
        super().__init__()
        self.scale = 255.0 if kind in ("view", "cells") else 0 if kind in ("symbols", "words") else 1.0
        self.feat_extract: nn.Module
        if kind == "vector":
            self.feat_extract = dense(observation_shape[0], embedding_size, embedding_size, activation=nn.ELU)
        elif kind in ("symbols", "words"):
            self.feat_extract = nn.Sequential(encoder_of(frame_field, embedding_size), nn.ELU())
        elif kind == "whole":
            encoder = WholeGridEncoder((observation_shape[0] - 1, *observation_shape[1:]))
            self.feat_extract = nn.Sequential(encoder, dense(encoder.width, embedding_size, embedding_size))
        elif kind == "image":
            pixels = PixelConvolutions(observation_shape)
            self.feat_extract = nn.Sequential(pixels, Linear(pixels.width, embedding_size), nn.ELU())
        else:
            self.feat_extract = GridConvolutions(observation_shape, (32, 32, embedding_size))

    def forward(self, frames: Tensor) -> Tensor:
        return self.feat_extract(frames / self.scale if self.scale else frames)


class ForwardModel(nn.Module):
    """φ(s) [N, D] and the action [N] -> a guess of φ(s′)."""

    def __init__(self, embedding_size: int, num_actions: int) -> None:
        super().__init__()
        self.num_actions = num_actions
        self.forward_dynamics = dense(embedding_size + num_actions, HIDDEN_SIZE)
        self.fd_out = Linear(HIDDEN_SIZE, embedding_size, gain=1.0)

    def forward(self, embedding: Tensor, action: Tensor) -> Tensor:
        return self.fd_out(
            self.forward_dynamics(torch.cat([embedding, F.one_hot(action, self.num_actions).float()], dim=1))
        )


class InverseModel(nn.Module):
    """φ(s) and φ(s′), each [N, D] -> logits [N, A] of the action between them."""

    def __init__(self, embedding_size: int, num_actions: int) -> None:
        super().__init__()
        self.inverse_dynamics = dense(2 * embedding_size, HIDDEN_SIZE)
        self.id_out = Linear(HIDDEN_SIZE, num_actions, gain=1.0)

    def forward(self, embedding: Tensor, next_embedding: Tensor) -> Tensor:
        return self.id_out(self.inverse_dynamics(torch.cat([embedding, next_embedding], dim=1)))
