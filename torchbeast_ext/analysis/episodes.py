"""Plays a trained agent one step at a time, on a real Gymnasium environment that can be drawn."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import torch

from torchbeast_ext.agents.base import Actor
from torchbeast_ext.agents.csg.actor import NONE, CsgActor
from torchbeast_ext.envs.gym_batch import GymBatch
from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.runtime.evaluation import playing
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.runtime.seeds import first_level_seed
from torchbeast_ext.runtime.trained import TrainedAgent, check_episodes

Outcome = Literal["reached", "abandoned", "cut_short"]


@dataclass
class Subgoal:
    step: int  # at which it was set
    text: str
    imposed: bool
    outcome: Outcome = "cut_short"  # by the end of the episode


class Episode:
    """One episode. Between `decide` and `advance`, the environment shows what the agent has just decided on."""

    def __init__(self, actor: Actor, envs: GymBatch, seed: int, greedy: bool, imposed: Sequence[str]) -> None:
        self.envs, self.seed, self.actor = envs, seed, actor
        self.sentences = self.actor.sentences() if isinstance(self.actor, CsgActor) else []
        self.player = Player(self.actor, 1, None if greedy else torch.Generator().manual_seed(seed))
        self.steps, self.total_reward, self.over = 0, 0.0, False
        self.subgoals: list[Subgoal] = []
        self._weights: dict[Any, Any] = {}
        self._imposed: list[int] = []
        for text in imposed:
            self.impose(text)
        self.player.start(envs.reset(seed))
        self.world, self.env = envs.copies[0].world, envs.copies[0].env

    def impose(self, text: str) -> None:
        """Queue a sub-goal, by its sentence. It takes the generator's place at the next choice."""
        if not self.sentences:
            raise UsageError("only an agent trained with --model csg has sub-goals")
        sentence = " ".join(text.lower().split()).rstrip(".")
        if sentence not in self.sentences:
            raise unknown("sub-goal", text, self.sentences)
        self._imposed.append(self.sentences.index(sentence))

    @property
    def choosing(self) -> bool:
        """Whether `decide` will set a new sub-goal."""
        return bool(self.sentences and self.player.inputs["decides"])

    @torch.no_grad()
    def decide(self) -> None:
        choosing, imposed = self.choosing, bool(self._imposed)
        if choosing:
            self.player.state["imposed"].fill_(self._imposed.pop(0) if imposed else NONE)
        with fixed_weights(self._weights):
            self._outputs = self.player.act()
        if choosing:
            self.subgoals.append(Subgoal(self.steps, self.sentences[int(self._outputs["subgoal"])], imposed))

    @torch.no_grad()
    def advance(self) -> None:
        step, totals = self.player.advance(self.envs)
        self.total_reward, self.steps, self.over = float(totals[0, 0]), self.steps + 1, bool(self.player.inputs["done"])
        if isinstance(self.actor, CsgActor):
            won, outputs = torch.from_numpy(step.success[None] > 0), self._outputs
            if self.actor.space.reached(outputs["subgoal"], outputs["action"], self.player.inputs["frame"], won):
                self.subgoals[-1].outcome = "reached"
            elif self.choosing and not self.over:
                self.subgoals[-1].outcome = "abandoned"

    def finish(self) -> None:
        while not self.over:
            self.decide()
            self.advance()


def episodes(
    agent: TrainedAgent,
    count: int,
    seed: int = 0,
    env: str | None = None,
    greedy: bool = False,
    subgoals: Sequence[str] = (),
    render_mode: str | None = None,
    actor: Actor | None = None,
) -> Iterator[Episode]:
    """Episodes from fresh seeds, each at its start. They share one environment, so play each before taking the next."""
    check_episodes(count, seed)
    imposed = [subgoals] if isinstance(subgoals, str) else subgoals
    actor = actor or agent.agent.actor
    with closing(agent.environments(env, render_mode=render_mode).gym_batch(1, playing(actor))) as single:
        single.restarts = False
        single.load_state_dict(agent.wrappers or {"wrappers": ()})
        for index in range(count):
            yield Episode(actor, single, first_level_seed(seed, "evaluation") + index, greedy, imposed)
