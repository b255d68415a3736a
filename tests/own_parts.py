"""One of each part that a user can register, as a plugin. None uses the package's own networks."""

import math

import gymnasium as gym
import torch
from minigrid.envs import EmptyEnv
from torch import nn
from torch.nn import functional as F

import torchbeast_ext
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.bonuses.memory import EpisodicMemory


class Mine(nn.Linear):
    """One dense layer on all its inputs."""

    def forward(self, *inputs):
        return super().forward(torch.cat([x.reshape(len(x), -1).float() for x in inputs], dim=1))


class Encoder(nn.Module):
    def __init__(self, observation_shape, latent_size):
        super().__init__()
        self.layer = Mine(math.prod(observation_shape[:2]), 2 * latent_size)

    def forward(self, cells):
        objects = (cells[:, :11] * torch.arange(11)[:, None]).sum(1) if cells.is_floating_point() else cells[..., 0]
        return self.layer(objects / 10).chunk(2, dim=1)


class Generator(Mine):
    def __init__(self, observation_shape, latent_size):
        super().__init__(math.prod(observation_shape) + 1 + latent_size, 7 * math.prod(observation_shape))

    def forward(self, state, action, z):
        return super().forward(state, action, z).view(len(z), 21, -1)


class Discriminator(Mine):
    def __init__(self, observation_shape):
        super().__init__(2 * math.prod(observation_shape) + 1, 1)

    def forward(self, *inputs):
        return super().forward(*inputs).sigmoid().squeeze(1)


class SubgoalNet(nn.Module):
    def __init__(self, observation_shape, num_actions):
        super().__init__()
        self.layer = Mine(math.prod(observation_shape) + 5, num_actions + 1)

    def initial_state(self, batch_size):
        return ()

    def forward(self, inputs, core_state=()):
        out = self.layer(*(inputs[name].flatten(0, 1) / 10 for name in ("frame", "subgoal")))
        out = out.unflatten(0, inputs["done"].shape)
        return {"policy_logits": out[..., 1:], "baseline": out[..., 0]}, core_state


class PolyNet(nn.Module):
    """PolyBeast's convention, with RIDE's name for the view."""

    def __init__(self, num_actions, use_lstm=False):
        super().__init__()
        self.layer = Mine(147 * 11, num_actions + 1)

    def initial_state(self, batch_size=1):
        return ()

    def forward(self, inputs, core_state):
        out = self.layer(F.one_hot(inputs["partial_obs"].flatten(0, 1).long(), 11)).unflatten(0, inputs["done"].shape)
        return (out[..., 1:].argmax(-1), out[..., 1:], out[..., 0]), core_state


class Wary(Bonus):
    """A network, a saved tensor and an episode's embeddings."""

    saved = ("uses",)

    def __init__(self, task, settings):
        super().__init__(task, settings)
        self.embed, self.memory = Mine(math.prod(task.observation_shape), 4), EpisodicMemory()
        self.uses = torch.ones(task.num_actions)

    def forward(self, rollout):
        starts, *frames = rollout.keys("frame")
        before, after = (self.embed(x.flatten(0, 1)).unflatten(0, starts.shape) for x in frames)
        self.uses += F.one_hot(rollout.action, len(self.uses)).sum((0, 1))
        nearest = self.memory(starts, before, after)[0].amin(-1)
        return nearest / self.uses[rollout.action], {"wary_loss": after.square().mean(-1)}


class Room(EmptyEnv):
    def __init__(self, **options):
        super().__init__(size=5, max_steps=4, **options)


class Wages(gym.RewardWrapper):
    def reward(self, reward):
        return 1.0


for name, network in {
    "my-embedding": lambda observation_shape: Mine(math.prod(observation_shape), 6),
    "my-forward": lambda embedding_size: Mine(embedding_size + 1, embedding_size),
    "my-inverse": lambda embedding_size, num_actions: Mine(2 * embedding_size, num_actions),
    "my-encoder": Encoder,
    "my-generator": Generator,
    "my-discriminator": Discriminator,
    "needy": lambda colour: Mine(1, 1),
}.items():
    torchbeast_ext.register_network(name, network)
torchbeast_ext.register_policy("my-subgoals", SubgoalNet)
torchbeast_ext.register_policy("my-poly", PolyNet)
torchbeast_ext.register_env("Room-v0", Room)
torchbeast_ext.register_wrapper("wages", Wages)
