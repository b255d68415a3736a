"""Acts in the environments and assembles rollouts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvBatch
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime import seeds
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.system import replicas


class Collector:
    def __init__(self, envs: EnvBatch, player: Player, settings: Settings) -> None:
        self.envs, self.player, self.settings = envs, player, settings
        self.resets = 0
        self._wrappers: dict[str, Any] | None = None  # as last saved, in case the environments are lost

    @torch.no_grad()
    def reset(self) -> None:
        """Start every environment from a seed that this run has not used."""
        count = self.envs.num_envs * replicas.count()
        offset = self.resets % (seeds.PART // 2 // count) * count + replicas.rank() * self.envs.num_envs
        self.player.start(self.envs.reset(seeds.first_level_seed(self.settings.seed, "training") + offset))
        self.resets += 1

    @fixed_weights()
    def collect(self) -> Rollout:
        player = self.player
        initial_state = {name: tensor.clone() for name, tensor in player.actor.recurrent_state(player.state).items()}
        inputs, outputs, advances = [player.inputs], [], []
        timeout_value = torch.zeros(self.settings.unroll_length, self.envs.num_envs)
        for t in range(self.settings.unroll_length):
            outputs.append(player.act())
            advances.append(player.advance(self.envs, timeout_value[t] if self.settings.bootstrap_timeouts else None))
            inputs.append(player.inputs)

        steps, totals = zip(*advances, strict=True)
        returns, lengths, scores = _stack(totals).unbind(-1)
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
            episode_return=returns,
            episode_step=lengths.long(),
            score=scores,
            infos=[info for step in steps for info in step.infos],
        )

    def state_dict(self) -> dict[str, Any]:
        envs = self.envs.state_dict() if self.envs.saves_episodes else self.wrappers()
        return {"envs": envs, "player": self.player.state_dict(), "resets": self.resets}

    def wrappers(self) -> dict[str, Any] | None:
        """What the environments' wrappers have learned."""
        if not self.envs.saves_episodes:
            self._wrappers = self.envs.state_dict() or self._wrappers
        return self._wrappers

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Go on with the saved episodes, or start new ones where the environments could not be saved."""
        self.player.load_state_dict(saved["player"])
        self.resets, self._wrappers = saved["resets"], None if self.envs.saves_episodes else saved["envs"]
        if saved["envs"] is not None:
            self.envs.load_state_dict(saved["envs"])
        if saved["envs"] is None or not self.envs.saves_episodes:
            self.reset()


def _stack(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.array(arrays))
