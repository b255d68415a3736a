"""Acts in the environments and assembles rollouts."""

from typing import Any

import numpy as np
import torch

from torchbeast_ext import replicas
from torchbeast_ext.envs.batch import EnvBatch
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime import seeds
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.settings import Settings


class Collector:
    def __init__(self, envs: EnvBatch, player: Player, settings: Settings) -> None:
        self.envs, self.player, self.settings = envs, player, settings
        self.resets = 0
        self.episode_return = np.zeros(envs.num_envs)
        self.episode_step = np.zeros(envs.num_envs, np.int64)

    @torch.no_grad()
    def reset(self) -> None:
        """Start every environment from a seed that this run has not used."""
        count = self.envs.num_envs * replicas.count()
        offset = self.resets % (seeds.PART // count) * count + replicas.rank() * self.envs.num_envs
        self.player.start(self.envs.reset(seeds.first_level_seed(self.settings.seed, "training") + offset))
        self.resets += 1

    @fixed_weights()
    def collect(self) -> Rollout:
        player = self.player
        initial_state = {name: tensor.clone() for name, tensor in player.actor.recurrent_state(player.state).items()}
        inputs, outputs, steps, returns, lengths = [player.inputs], [], [], [], []
        timeout_value = torch.zeros(self.settings.unroll_length, self.envs.num_envs)
        for t in range(self.settings.unroll_length):
            outputs.append(player.act())
            step = self.envs.step(outputs[-1]["action"].numpy()[0])
            if self.settings.bootstrap_timeouts and (cut_off := step.truncated & ~step.terminated).any():
                timeout_value[t] = player.value_if_continued(step.successor, step.reward) * torch.from_numpy(cut_off)
            done = step.terminated | step.truncated
            inputs.append(player.see(step.observation, step.reward, done))
            steps.append(step)
            returns.append(self.episode_return + step.reward)
            lengths.append(self.episode_step + 1)
            self.episode_return, self.episode_step = np.where(done, 0.0, returns[-1]), np.where(done, 0, lengths[-1])

        seen = {name: torch.cat([row[name] for row in inputs]) for name in inputs[0]}
        return Rollout(
            inputs=seen,
            successor={name: _stack([step.successor[name] for step in steps]) for name in steps[0].successor},
            outputs={name: torch.cat([row[name] for row in outputs]) for name in outputs[0]},
            initial_state=initial_state,
            reward=seen["reward"][1:],
            terminated=_stack([step.terminated for step in steps]),
            truncated=_stack([step.truncated for step in steps]),
            timeout_value=timeout_value,
            episode_return=_stack(returns),
            episode_step=_stack(lengths),
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "envs": self.envs.state_dict(),
            "player": self.player.state_dict(),
            "resets": self.resets,
            "episode_return": self.episode_return.tolist(),
            "episode_step": self.episode_step.tolist(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Go on with the saved episodes, or start new ones where the environments could not be saved."""
        self.player.load_state_dict(saved["player"])
        self.resets = saved["resets"]
        if saved["envs"] is None or self.envs.state_dict() is None:
            self.reset()
        else:
            self.envs.load_state_dict(saved["envs"])
            self.episode_return, self.episode_step = np.array(saved["episode_return"]), np.array(saved["episode_step"])


def _stack(arrays: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.array(arrays))
