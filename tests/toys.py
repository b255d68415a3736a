"""Small environments, wrappers and networks, as a user would write them. Importing this registers the ids."""

import os
import signal

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Errand(gym.Env):
    """Has a field of each kind but pixels, drawn at random."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        spaces = gym.spaces
        parts = {"map": spaces.Box(0, 9, (4, 4), np.uint8), "note": spaces.Text(8), "purse": spaces.Box(0, 1e3, (2,))}
        self.observation_space = spaces.Dict(parts | {"floor": spaces.Discrete(3)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


class Cue(gym.Env):
    """Shows one of two cues, then blanks for `delay` steps. The last action pays 1 if it names the cue."""

    action_space = spaces.Discrete(2, start=5)

    def __init__(self, space=None, delay=0):
        self.observation_space, self.delay = spaces.Discrete(3) if space is None else space, delay

    def show(self, symbol):
        space = self.observation_space
        if isinstance(space, spaces.Dict):
            return {"symbol": symbol, "zero": np.zeros(2, np.float32)}
        if isinstance(space, spaces.Box):
            picture = np.zeros(space.shape, space.dtype)
            picture.reshape(3, -1)[symbol] = space.high.max()
            return picture
        return symbol

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.show(self.cue), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        ended = self.steps > self.delay
        return self.show(2), float(ended and action - 5 == self.cue), ended, False, {}


class Clock(gym.Env):
    """Shows the step's number and pays 1, for ever."""

    observation_space, action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault, self.lifetime = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.lifetime = self.steps + 1, self.lifetime + 1
        fault = self.fault if self.lifetime > 40 else None
        if fault == "raise":
            raise KeyError("the spring broke")
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return np.full(1, self.steps, np.float32), np.nan if fault == "nan" else 1.0, False, False, {}


class OldReset(Clock):
    def reset(self):
        return np.zeros(1, np.float32)


class OldReturn(Clock):
    def reset(self, **_):
        return np.zeros(1, np.float32)


class OldStep(Clock):
    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, {}


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward + 1


class UpstreamStyleNet(nn.Module):
    """Written to TorchBeast's contract."""

    def __init__(self, observation_shape, num_actions, use_lstm=False):
        super().__init__()
        self.num_actions = num_actions
        self.head = nn.Linear(int(np.prod(observation_shape)) + 1, num_actions + 1)

    def initial_state(self, batch_size):
        return ()

    def forward(self, inputs, core_state=()):
        out = self.head(torch.cat([inputs["frame"].flatten(2).float(), inputs["reward"].unsqueeze(-1)], dim=-1))
        action = torch.multinomial(out[..., 1:].flatten(0, 1).softmax(-1), 1).view(inputs["last_action"].shape)
        return {"policy_logits": out[..., 1:], "baseline": out[..., 0], "action": action}, core_state


SPACES = {
    "Discrete": spaces.Discrete(3),
    "Vector": spaces.Box(-1, 1, (6,)),
    "Dict": spaces.Dict({"symbol": spaces.Discrete(3), "zero": spaces.Box(0, 1, (2,))}),
    "Grid": spaces.Box(0, 4, (9, 5), np.int64),
    "Planes": spaces.Box(0, 1, (3, 8, 8)),
    "Pixels": spaces.Box(0, 255, (48, 40, 3), np.uint8),
}
for name, space in SPACES.items():
    gym.register(f"Cue{name}-v0", Cue, kwargs={"space": space})
gym.register("Errand-v0", Errand, max_episode_steps=5)
gym.register("Recall-v0", Cue, kwargs={"delay": 2})
gym.register("Clock-v0", Clock, max_episode_steps=3)
for fault in ("raise", "die", "nan"):
    gym.register(f"Clock-{fault}-v0", Clock, max_episode_steps=3, kwargs={"fault": fault})
gym.register("OldReset-v0", OldReset)
gym.register("OldReturn-v0", OldReturn)
gym.register("OldStep-v0", OldStep, max_episode_steps=5)
