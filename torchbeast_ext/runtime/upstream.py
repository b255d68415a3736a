"""Reads the policy out of a model.tar that RIDE's or OneRIDE's own code wrote."""

from typing import Any

from torchbeast_ext.agents.base import Agent
from torchbeast_ext.envs.batch import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.resolve import resolve
from torchbeast_ext.runtime import build
from torchbeast_ext.settings import Settings

RENAMED = {"MiniGrid-MultiRoom-N4-S5-v0": "MiniGrid-MultiRoom-N4-S5-v1"}  # today's v0 has six rooms


def upstream_agent(saved: dict[str, Any]) -> tuple[Agent, Settings, Task, int]:
    """An agent that can play, with its settings, task and frames. The bonus's networks are left out."""
    try:
        weights, flags = saved["model_state_dict"], saved["flags"]
        sizes = {
            "hidden_size": len(weights["fc.0.weight"]),
            "lstm_layers": sum("weight_hh" in name for name in weights),
        }
        frames = saved["scheduler_state_dict"]["last_epoch"] * flags["batch_size"] * flags["unroll_length"]
        given = {"env": RENAMED.get(flags["env"], flags["env"]), "preset": "ride-paper", "model": "impala", **sizes}
        if flags.get("use_fullobs_policy") or not sizes["lstm_layers"]:
            raise KeyError
    except (KeyError, TypeError):
        raise UsageError(
            "of upstream's checkpoints, only RIDE's and OneRIDE's on MiniGrid's view can be read"
        ) from None
    source, settings = build.make_factory(resolve(given))
    agent = build.make_agent(source.task, settings)
    try:
        agent.actor.policy.load_state_dict(weights)
    except RuntimeError:
        raise UsageError(f"this checkpoint's policy is not RIDE's network for {settings.env}") from None
    return agent, settings, source.task, frames
