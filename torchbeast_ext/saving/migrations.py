"""Brings the checkpoints of earlier releases up to today's format, one version at a time."""

import math
from collections.abc import Callable
from typing import Any

import torch

Checkpoint = dict[str, Any]


def _from_1(saved: Checkpoint) -> None:
    flags = saved["flags"]
    flags.setdefault("fade", True)  # methods without the setting always faded their imitation
    flags["hidden_size"] = {"pixels": 512, "resnet": 256}.get(flags["policy"], flags["hidden_size"])
    if flags["num_levels"] and flags["env_seed"] is None:
        flags["env_seed"] = (4 * flags["seed"] + 1) * 2**22

    flags |= {"plugin": [], "device": "auto"} | flags
    task, saved["code"] = saved["task"], {}
    task["world"] = "minigrid" if task["is_minigrid"] else "general"
    read_as = {"vector": "flat", "planes": "bounded", "image": "pixels"}.get(task["kind"], "symbols")
    flags |= {"field": [f"frame={read_as}", "*=ignore"], "normalise_numbers": False}  # the frame was all that it read

    no_episodes = {"episodes": torch.empty(0, 5, dtype=torch.float64), "clock": 0}
    for learner in (saved, *saved.get("replicas", ())):
        learner["random"], collector = {"torch": learner.pop("rng_state").numpy().tobytes()}, learner["collector"]
        returns = torch.tensor([collector.pop("episode_return"), collector.pop("episode_step")], dtype=torch.float64)
        collector["player"]["totals"] = torch.stack([*returns, returns[0].clamp(0, 1)], dim=1)
        for rollout in learner["waiting"]:
            rollout["score"] = rollout["episode_return"].clamp(0, 1)
        collector["player"]["rng"] = collector["player"].pop("generator")
        if flags["model"] in ("csg", "gan-curiosity"):
            learner["agent"] = {_with_gan_generator(name): state for name, state in learner["agent"].items()}
        for name, state in learner["agent"].items():
            if name.endswith("_extra_state") and isinstance(state, dict):  # a user's bonus may still use the old name
                state.setdefault("rng", state.get("generator", state.get("random")))
            if name.endswith("fade._extra_state"):
                recent = state["returns"] or [0]
                learner["agent"][name] = no_episodes | {"value": 1 - sum(recent) / len(recent)}
    recent = saved["scores"]["recent"]
    figure = sum(recent) / len(recent) if len(recent) == 100 else math.nan
    saved["scores"] = no_episodes | {"ended": saved["scores"]["episodes"], "recent_return": figure}


def _with_gan_generator(name: str) -> str:
    return name.replace("rewards.bonus.generator.", "rewards.bonus.gan_generator.")


MIGRATIONS: dict[int, Callable[[Checkpoint], None]] = {1: _from_1}
FORMAT_VERSION = max(MIGRATIONS) + 1
