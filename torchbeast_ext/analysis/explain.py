"""Each episode's sub-goals in words, as in figure 2 of the CSG paper."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torchbeast_ext.agents.csg.actor import CsgActor
from torchbeast_ext.analysis.episodes import episodes as play
from torchbeast_ext.errors import UsageError
from torchbeast_ext.runtime import threads
from torchbeast_ext.runtime.trained import TrainedAgent


def explain(
    agent: TrainedAgent,
    episodes: int = 3,
    seed: int = 0,
    env: str | None = None,
    greedy: bool = False,
    subgoals: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Each episode's `seed`, `return`, `steps` and `subgoals`. Those in `subgoals` are imposed first, in order."""
    if not isinstance(agent.agent.actor, CsgActor):
        raise UsageError(f"a {agent.settings.model} agent has no sub-goals to explain. Train one with --model csg")
    stories = []
    with threads.torch_threads(1):
        for episode in play(agent, episodes, seed, env, greedy, subgoals):
            episode.finish()
            story = {"seed": episode.seed, "return": episode.total_reward, "steps": episode.steps}
            stories.append(story | {"subgoals": [asdict(subgoal) for subgoal in episode.subgoals]})
    return stories


def in_words(stories: list[dict[str, Any]]) -> str:
    lines = []
    for number, story in enumerate(stories, 1):
        lines.append(f"Episode {number}: return {story['return']:.3f} in {story['steps']} steps")
        for subgoal in story["subgoals"]:
            text = subgoal["text"] + " (imposed)" * subgoal["imposed"]
            lines.append(f"  step {subgoal['step']:3}  {text:44} {subgoal['outcome'].replace('_', ' ')}")
    return "\n".join(lines)
