"""Plays episodes from fresh seeds, without learning."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchbeast_ext.agents.base import Actor
from torchbeast_ext.envs.batch import EnvSource, Levels, Request
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.recent import mean_score
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.runtime.progress import Progress
from torchbeast_ext.system import randomness

MAX_ENVS = 50
QUIET_SECONDS = 3
MAX_EPISODE_STEPS = 108_000  # where a task has no limit of its own, or a longer one


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    mean_return: float
    std_return: float
    success_rate: float | None  # None where the task has no success
    mean_length: float


def playing(actor: Actor, levels: Levels | None = None) -> Request:
    return Request(actor.extras, levels, MAX_EPISODE_STEPS, frozen=True)


@fixed_weights()
def evaluate(
    actor: Actor,
    source: EnvSource,
    episodes: int,
    level_seed: int,
    *,
    greedy: bool = False,
    levels: Levels | None = None,
    wrappers: dict[str, Any] | None = None,
    success_return: float | None = None,
) -> Evaluation:
    """Each environment plays a fixed share of the episodes, so that short ones are not over-counted."""
    count = 1 if source.render_mode else min(episodes, MAX_ENVS)
    owed, ended = np.bincount(np.arange(episodes) % count), list[np.ndarray]()
    player = Player(actor, count, None if greedy else torch.Generator().manual_seed(level_seed), success_return)
    with (
        randomness.apart(level_seed),
        closing(source.batch(count, playing(actor, levels))) as envs,
        closing(Progress(0, episodes, "episodes", QUIET_SECONDS)) as progress,
    ):
        if wrappers and not envs.saves_episodes:
            envs.load_state_dict(wrappers)
        player.start(envs.reset(level_seed))
        while len(ended) < episodes:
            player.act()
            step, totals = player.advance(envs)
            if (counted := (step.terminated | step.truncated) & (owed > 0)).any():
                ended += list(totals[counted])
                owed -= counted
            progress.update(len(ended))
    returns, lengths, scores = np.array(ended).T
    rate = mean_score(np.sign(scores))
    summary = float(returns.mean()), float(returns.std()), None if np.isnan(rate) else rate, float(lengths.mean())
    return Evaluation(episodes, *summary)
