"""Plays episodes from fresh seeds, without learning."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from torchbeast_ext.agents.base import Actor
from torchbeast_ext.envs.batch import EnvSource, Request
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.runtime.player import Player

MAX_ENVS = 50
MAX_EPISODE_STEPS = 108_000  # where a task has no limit of its own, or a longer one


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    mean_return: float
    std_return: float
    success_rate: float  # the share of episodes with a positive return
    mean_length: float


@fixed_weights()
def evaluate(actor: Actor, factory: EnvSource, episodes: int, level_seed: int, greedy: bool = False) -> Evaluation:
    """Each environment plays a fixed share of the episodes, so that short ones are not over-counted."""
    count = 1 if factory.render_mode else min(episodes, MAX_ENVS)
    owed = np.bincount(np.arange(episodes) % count)
    running, returns, lengths = np.zeros(count), [], []
    steps = np.zeros(count, np.int64)
    player = Player(actor, count, None if greedy else torch.Generator().manual_seed(level_seed))
    with closing(factory.batch(count, Request(actor.extras, max_steps=MAX_EPISODE_STEPS))) as envs:
        player.start(envs.reset(level_seed))
        while owed.any():
            step = envs.step(player.act()["action"].numpy()[0])
            done = step.terminated | step.truncated
            player.see(step.observation, step.reward, done)
            running, steps = running + step.reward, steps + 1
            counted = done & (owed > 0)
            returns += running[counted].tolist()
            lengths += steps[counted].tolist()
            owed -= counted
            running[done], steps[done] = 0, 0
    summary = np.mean(returns), np.std(returns), np.mean(np.array(returns) > 0), np.mean(lengths)
    return Evaluation(len(returns), *map(float, summary))
