"""Measures how readable and how faithful a CSG agent's sub-goals are, and how curiosity responds to the noisy TV."""

import copy
import re
import textwrap
from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from minigrid.minigrid_env import MiniGridEnv

from torchbeast_ext.agents.base import core_state
from torchbeast_ext.agents.csg.actor import GENERATOR_CORE
from torchbeast_ext.analysis.episodes import episodes
from torchbeast_ext.analysis.explain import explain
from torchbeast_ext.analysis.figures import figure
from torchbeast_ext.envs import codes
from torchbeast_ext.envs.batch import Request
from torchbeast_ext.ops.weights import fixed_weights
from torchbeast_ext.runtime.collector import Collector
from torchbeast_ext.runtime.player import Player
from torchbeast_ext.worlds.minigrid.subgoals import AHEAD, FAR, HAND

TrainedAgent = Any  # the checks reach into parts that only these methods have
Figures = dict[str, float]
LEVELS, SEED = 500, 1000


def readability(agent: TrainedAgent, levels: int = LEVELS) -> Figures:
    stories = explain(agent, levels, SEED)
    subgoals = [subgoal for story in stories for subgoal in story["subgoals"]]
    wins = [story["subgoals"] for story in stories if story["return"] > 0]
    return {
        "sub-goals reached": fmean(subgoal["outcome"] == "reached" for subgoal in subgoals),
        "sub-goals an episode": len(subgoals) / levels,
        "wins that name key, door, goal": fmean([names_key_door_goal(win, agent.settings.env) for win in wins] or [0]),
    }


def names_key_door_goal(subgoals: list[dict[str, Any]], env: str) -> bool:
    """Whether sub-goals that were reached name the key, then the door, then the goal: in KeyCorridor, the ball."""
    texts = iter(subgoal["text"] for subgoal in subgoals if subgoal["outcome"] == "reached")
    last = "ball|finish the task" if "KeyCorridor" in env else "go to the goal"
    return all(any(re.search(pattern, text) for text in texts) for pattern in ("key", "door", last))


def feasible(env: Any, actor: Any, limit: int) -> np.ndarray:
    """The sub-goals that a walk of under `limit` steps can reach, with at most one interaction, as its last step."""
    space, choices = actor.space, actor.generator.possible()
    start = (*map(int, env.agent_pos), int(env.agent_dir))
    twin, found = copy.deepcopy(env), set[int]()
    depth, queue = {start: 0}, deque([start])
    while queue:
        pose = queue.popleft()
        twin.agent_pos, twin.agent_dir = pose[:2], pose[2]
        faced = twin.grid.get(*twin.front_pos)
        interactions = [codes.DROP] * bool(twin.carrying and not faced)
        interactions += [codes.PICKUP, codes.TOGGLE] * bool(faced and faced.type not in ("wall", "goal"))
        for action in [codes.LEFT, codes.RIGHT, codes.FORWARD, *interactions]:
            trial = copy.deepcopy(twin) if action > codes.FORWARD else twin
            trial.agent_pos, trial.agent_dir, trial.step_count = pose[:2], pose[2], 0
            observation, reward, terminated, *_ = trial.step(action)
            held = choices[space.holding(choices, observation["image"][None], action)[0]]
            zone = AHEAD if action == codes.TOGGLE else HAND
            shut = action == codes.TOGGLE and observation["image"][space.view_size // 2, -2, 2] == codes.CLOSED
            found.update(held if action <= codes.FORWARD else [] if shut else held[space.zone[held] == zone])
            found.update([space.main] * (reward > 0))
            reached = (*map(int, trial.agent_pos), int(trial.agent_dir))
            if not terminated and reached not in depth and depth[pose] + 1 < limit:
                depth[reached] = depth[pose] + 1
                queue.append(reached)
            twin.agent_pos, twin.agent_dir = pose[:2], pose[2]
    already = choices[space.holding(choices, env.gen_obs()["image"][None])[0]]
    return np.array(sorted(found - set(already)), int)


def faithfulness(agent: TrainedAgent, levels: int = LEVELS) -> Figures:
    """On each level, impose one feasible sub-goal at the generator's first, second or third choice."""
    actor, rng, trials = agent.agent.actor, np.random.default_rng(SEED), []
    for episode in episodes(agent, levels, SEED):
        own_choices = rng.integers(3)
        while not episode.over and not (episode.choosing and len(episode.subgoals) == own_choices):
            episode.decide()
            episode.advance()
        options: Any = [] if episode.over else feasible(episode.env.unwrapped, actor, agent.settings.goal_steps_max)
        if not len(options):
            continue
        is_far = actor.space.zone[options] == FAR
        wanted_far = rng.random() < 0.5
        subgoal = rng.choice(options[is_far == wanted_far] if (is_far == wanted_far).any() else options)
        with torch.no_grad():
            core = core_state(episode.player.state, GENERATOR_CORE)
            logits = actor.generator(actor.generator_inputs(episode.player.inputs), core)[0]["policy_logits"]
        episode.impose(episode.sentences[subgoal])
        episode.decide()
        episode.advance()
        while not (episode.over or episode.choosing):
            episode.decide()
            episode.advance()
        unlikely = logits.softmax(-1).flatten()[subgoal] < 0.01
        trials.append((episode.subgoals[-1].outcome == "reached", actor.space.zone[subgoal] == FAR, bool(unlikely)))
    reached, far, unlikely = np.array(trials, bool).reshape(-1, 3).T
    return {
        "imposed and reached": reached.mean(),
        "… in hand or ahead": reached[~far].mean(),
        "… in a far cell": reached[far].mean(),
        "… under 1% likely to be chosen": reached[unlikely].mean(),
    }


def subgoal_checks(agent: TrainedAgent, levels: int = LEVELS) -> Figures:
    returns = []
    for episode in episodes(agent, max(levels // 5, 1), SEED):
        episode.player.state["random_share"].fill_(1)
        episode.finish()
        returns.append(episode.total_reward)
    return readability(agent, levels) | faithfulness(agent, levels) | {"return with random sub-goals": fmean(returns)}


class Fidget(Player):
    def act(self) -> dict[str, torch.Tensor]:
        intended = super().act()["action"]
        slips = torch.rand(intended.shape, generator=self.rng) < 0.25
        self.last_action = torch.where(slips, torch.randint(7, intended.shape, generator=self.rng), intended)
        return {"action": self.last_action, "intended": intended}


def noise_checks(agent: TrainedAgent, levels: int = 128) -> Figures:
    """Scores the steps of the trained agent, with a quarter of its actions replaced by random ones."""
    settings = agent.settings.model_copy(update={"num_envs": levels, "unroll_length": 140, "seed": SEED})
    player = Fidget(agent.agent.actor, settings.num_envs, torch.Generator().manual_seed(SEED))
    collector = Collector(agent.environments().batch(settings.num_envs, Request()), player, settings)
    collector.reset()
    rollout, bonus = collector.collect(), agent.agent.rewards.bonus
    frames, action = rollout.inputs["frame"][:-1], rollout.action
    tv_in_view = (frames[..., 0] == codes.BALL).flatten(2).any(-1)
    noisy = tv_in_view & (action == codes.DROP)
    still = tv_in_view & (action == codes.DONE)
    with fixed_weights():
        paid = bonus(rollout)[0]
    figures = {
        "share of actions on the button": (rollout.outputs["intended"] == codes.DROP).float().mean().item(),
        "bonus, noisy over ordinary": (paid[noisy].mean() / paid[~noisy].mean()).item(),
        "bonus, noisy over doing nothing": (paid[noisy].mean() / paid[still].mean()).item(),
    }
    if hasattr(bonus, "imagine"):
        views = frames[noisy][torch.linspace(0, noisy.sum() - 1, 50).long()].repeat_interleave(100, dim=0)
        imagined = bonus.imagine(views, torch.full((len(views),), codes.DROP))
        imagined = imagined[views[..., 0] == codes.BALL].view(-1, 100, 3)
        is_ball = imagined[..., 0] == codes.BALL
        counts = torch.stack([(is_ball & (imagined[..., 1] == colour)).sum(1) for colour in range(codes.NUM_COLOURS)])
        figures["samples that keep the ball"] = is_ball.float().mean().item()
        figures["colours in 100 samples"] = (counts > 0).sum(0).float().mean().item()
    return figures


def draw_subgoals(agent: TrainedAgent, path: Path, levels: int = 3, most: int = 6) -> None:
    """For the first evaluation levels: the frame at which each sub-goal is set, and the last."""
    stories = []
    for episode in episodes(agent, levels):
        story, core = [], cast(MiniGridEnv, episode.env.unwrapped)
        while not episode.over:
            choosing = episode.choosing
            episode.decide()
            if choosing:
                story.append((core.get_frame(True, 24), f"step {episode.steps}: {episode.subgoals[-1].text}"))
            episode.advance()
        last = core.get_frame(True, 24), f"step {episode.steps}: return {episode.total_reward:.2f}"
        stories.append([*story[: most - 1], last])
    across = max(map(len, stories))
    with figure(path, 1.7 * across, 1.9 * levels) as drawn:
        for row, story in enumerate(stories):
            for place, (picture, caption) in enumerate(story, row * across + 1):
                axes = drawn.add_subplot(levels, across, place, xticks=[], yticks=[], xlabel=textwrap.fill(caption, 26))
                axes.imshow(picture)


CHECKS: dict[str, Callable[..., Figures]] = {
    "readability": readability,
    "subgoals": subgoal_checks,
    "noise": noise_checks,
}
