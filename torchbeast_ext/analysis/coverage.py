"""How much of each level an agent explores, beside a random policy."""

import os
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch

from torchbeast_ext.agents.base import Actor, Tensors
from torchbeast_ext.analysis.episodes import Episode
from torchbeast_ext.analysis.episodes import episodes as play
from torchbeast_ext.analysis.figures import figure, figure_path
from torchbeast_ext.errors import UsageError
from torchbeast_ext.runtime import threads
from torchbeast_ext.runtime.trained import TrainedAgent
from torchbeast_ext.worlds.minigrid.survey import Survey

MEASURES = ("seen", "visited", "interactions", "steps")
MAPPED, TILE = 4, 16  # levels in the figure, and pixels in a cell


class RandomActor(Actor):
    def __init__(self, num_actions: int) -> None:
        super().__init__()
        self.num_actions, self.rng = num_actions, torch.Generator().manual_seed(0)

    def initial_state(self, batch_size: int) -> Tensors:
        return {}

    def act(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        return {"action": torch.randint(self.num_actions, inputs["done"].shape, generator=rng or self.rng)}


@dataclass
class Explored:
    shares: dict[str, float | None]
    visits: np.ndarray
    picture: np.ndarray | None  # of the level at its start


def coverage(
    agent: TrainedAgent, episodes: int = 50, out: str | os.PathLike[str] | None = None, **options: Any
) -> dict[str, dict[str, Any]]:
    """For `agent` and `random`, on the same levels: the mean of each measure, and each episode's under `episodes`.

    `out` gets heat maps of the visits on the first levels. The options are `seed`, `env` and `greedy`.
    """
    path = None if out is None else figure_path(out)
    if not agent.task.is_minigrid:
        raise UsageError("coverage is measured on MiniGrid's cells, and this agent plays another task")
    actors = {"agent": agent.agent.actor, "random": RandomActor(agent.task.num_actions)}
    with threads.torch_threads(1):
        explored = {
            name: [
                _explore(episode, n < MAPPED) for n, episode in enumerate(play(agent, episodes, actor=actor, **options))
            ]
            for name, actor in actors.items()
        }
    if path:
        with figure(path, 2.1 * min(episodes, MAPPED) + 0.8, 4.6) as drawn:
            _draw(drawn, {name: each[:MAPPED] for name, each in explored.items()})
    return {name: _summary([one.shares for one in each]) for name, each in explored.items()}


def _explore(episode: Episode, with_picture: bool) -> Explored:
    survey = Survey(episode.env.unwrapped)
    picture = survey.core.get_frame(False, TILE) if with_picture else None
    while not episode.over:
        episode.decide()
        episode.advance()
        survey.look()
    return Explored(survey.shares(), survey.visits, picture)


def _summary(episodes: list[dict[str, float | None]]) -> dict[str, Any]:
    known = {name: [value for one in episodes if (value := one[name]) is not None] for name in MEASURES}
    return {name: fmean(values) if values else None for name, values in known.items()} | {"episodes": episodes}


def _draw(drawn: Any, explored: dict[str, list[Explored]]) -> None:
    grid = drawn.subplots(len(explored), len(explored["agent"]), squeeze=False)
    most = max(2, *(one.visits.max() for each in explored.values() for one in each))
    for row, (name, each) in zip(grid, explored.items(), strict=True):
        for axes, one in zip(row, each, strict=True):
            extent = (0, one.visits.shape[0], one.visits.shape[1], 0)
            axes.imshow(one.picture, extent=extent)
            visits = np.ma.masked_equal(one.visits.T, 0)
            heat = axes.imshow(visits, "plasma", norm="log", vmin=1, vmax=most, alpha=0.75, extent=extent)
            axes.set(xticks=[], yticks=[], title=f"saw {one.shares['seen']:.0%}, visited {one.shares['visited']:.0%}")
        row[0].set_ylabel(name.capitalize())
    bar = drawn.colorbar(heat, ax=grid, label="Steps in the cell", shrink=0.7, format="%d")
    bar.set_ticks([tick for tick in (1, 3, 10, 30, 100, 300, 1000) if tick <= most])
    bar.minorticks_off()


def in_words(result: dict[str, dict[str, Any]]) -> str:
    lines = [f"{'':8}{'Seen':>8}{'Visited':>9}{'Interactions':>14}{'Steps':>8}"]
    for name, means in result.items():
        seen, visited, made = ("none" if means[key] is None else f"{means[key]:.1%}" for key in MEASURES[:3])
        lines.append(f"{name:8}{seen:>8}{visited:>9}{made:>14}{means['steps']:>8.0f}")
    return "\n".join(lines)
