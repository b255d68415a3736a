"""Trains with another library until it is stopped: `peers.py LIBRARY ENV SEED FOLDER recommended|matched`.

It runs in that library's own environment. Each episode appends its time, length and return to FOLDER/episodes.
"matched" is our default PPO on the `tanh` policy: 32 environments, 32 steps, 2 minibatches, 2 epochs.
"""

import os
import sys
import time
from typing import Any
from unittest.mock import Mock

import gymnasium as gym
import numpy as np

LIBRARY, ENV, SEED, FOLDER, MATCHED = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4], sys.argv[5] == "matched"
FOR_EVER = 10**10


class Recorded(gym.Wrapper):
    def reset(self, **options: Any) -> Any:
        self.length, self.total = 0, 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, _ = result = self.env.step(action)
        self.length, self.total = self.length + 1, self.total + float(reward)
        if terminated or truncated:
            os.write(episodes, f"{time.time()} {self.length} {self.total}\n".encode())
        return result


episodes = os.open(os.path.join(FOLDER, "episodes"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


class FlatView(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(0, 10, (147,))

    def observation(self, observation: Any) -> np.ndarray:
        return observation["image"].ravel().astype(np.float32)


def make_env(*_: Any, **__: Any) -> gym.Env:
    if not ENV.startswith("MiniGrid"):
        return Recorded(gym.make(ENV))
    from minigrid.envs import MultiRoomEnv

    return Recorded(FlatView(MultiRoomEnv(7, 7, 4) if "N7-S4" in ENV else gym.make(ENV)))


def stable_baselines3() -> None:
    """RL Zoo's settings for MiniGrid."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    if MATCHED:
        agent = PPO("MlpPolicy", DummyVecEnv([make_env] * 32), 2e-3, 32, 512, 2, ent_coef=0.015, seed=SEED)
    else:
        agent = PPO("MlpPolicy", VecNormalize(DummyVecEnv([make_env] * 8)), 2.5e-4, 128, 64, 10, seed=SEED)
    agent.learn(FOR_EVER)


def sample_factory() -> None:
    """It has no settings for MiniGrid, so these are its defaults, with a worker for each core."""
    from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import run_rl

    workers = len(os.sched_getaffinity(0))
    flags = f"--env=task --device=cpu --seed={SEED} --use_rnn=False --num_workers={workers} --num_envs_per_worker=16"
    if MATCHED:
        flags += " --encoder_mlp_layers 64 64 --nonlinearity=tanh --actor_critic_share_weights=False --rollout=32"
        flags += " --batch_size=512 --num_batches_per_epoch=2 --num_epochs=2 --learning_rate=2e-3"
        flags += " --normalize_input=False"
    words = [*flags.split(), f"--train_dir={FOLDER}"]
    register_env("task", make_env)
    run_rl(parse_full_cfg(parse_sf_args(words)[0], words))


def rlexplore() -> None:
    """RIDE on rllte's PPO, both with their defaults."""
    sys.modules["torchvision"] = sys.modules["torchvision.transforms"] = Mock()  # for image noise, which is not used
    from rllte.agent import PPO
    from rllte.env.utils import Gymnasium2Torch
    from rllte.xplore.reward import RIDE

    os.chdir(FOLDER)
    vector: Any = gym.vector.SyncVectorEnv([make_env] * 8)  # before Gymnasium 1.0, any wrapper took one
    envs = Gymnasium2Torch(gym.wrappers.RecordEpisodeStatistics(vector), "cpu")
    agent = PPO(envs, seed=SEED)
    agent.set(reward=RIDE(envs))
    agent.train(FOR_EVER)


if __name__ == "__main__":
    globals()[LIBRARY]()
