"""The MonoBeast launcher: `train`'s flags, with upstream's defaults."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torchbeast_ext
from torchbeast_ext.cli.flags import read_flags
from torchbeast_ext.cli.main import in_words
from torchbeast_ext.cli.shell import Parser, command, with_underscores
from torchbeast_ext.presets import PRESETS
from torchbeast_ext.registry import METHOD_ALIASES
from torchbeast_ext.settings import Settings

TEST_EPISODES = 10
RIDE_MODELS = {"ride", "rnd", "icm", *METHOD_ALIASES}
RIDE_FLAGS = ("--total_frames", "--max_grad_norm", "--intrinsic_reward_coef")  # MonoBeast has none of these
RIDE_DEFAULTS = {
    "preset": "ride-paper",
    "model": "impala",
    "env": "MiniGrid-ObstructedMaze-2Dlh-v0",
    "total_steps": 100_000_000,
    "entropy_cost": 0.001,
    "intrinsic_reward_coef": 0.5,
    "savedir": "../",
}


def upstream_defaults(choice: Mapping[str, Any], argv: Sequence[str]) -> dict[str, Any]:
    """The defaults of the program that the command line was written for. A preset, once named, decides instead."""
    model, flags = choice.get("model"), {with_underscores(word).partition("=")[0] for word in argv}
    if "preset" in choice:
        return {}
    if model == "oneride":
        return {"preset": "thesis", "env": "MiniGrid-MultiRoom-N2-S4-v0"}
    if model == "csg":
        return {"preset": "csg-paper", "env": "MiniGrid-DoorKey-Rand-5x5-v0"}
    if model in RIDE_MODELS or (model is None and flags.intersection(RIDE_FLAGS)):
        has_bonus = model not in (None, "vanilla")
        return {name: value for name, value in RIDE_DEFAULTS.items() if has_bonus or name != "intrinsic_reward_coef"}
    if model in (None, "impala"):
        return {"preset": "monobeast", "env": "PongNoFrameskip-v4"}
    return {}  # a method that upstream lacks keeps its own settings


def main() -> None:
    argv = sys.argv[1:]
    with command():
        parser = Parser("python -m torchbeast_ext.monobeast", "%(prog)s [flags]", argument_default=argparse.SUPPRESS)
        modes = ["train", "test", "test_render"]
        parser.add_argument("--mode", choices=modes, default="train", help="test plays 10 greedy episodes. [train]")
        given = read_flags(parser, argv, lambda choice: upstream_defaults(choice, argv))
        mode, defaults = given.pop("mode"), upstream_defaults(given, argv)
        if mode == "train":
            _train(given, defaults)
        else:
            _test(defaults | given, given.get("env"), render=mode == "test_render")


def _train(given: dict[str, Any], defaults: dict[str, Any]) -> None:
    from torchbeast_ext.runtime.loop import train

    values = defaults | given
    if values.get("preset") in PRESETS:  # upstream's budget is also its learning-rate horizon
        defaults["lr_horizon"] = (PRESETS[values["preset"]].defaults | values)["total_steps"]
    print(train(given, defaults).path)


def _test(values: Mapping[str, Any], env: str | None, render: bool) -> None:
    from torchbeast_ext.runtime.run_folder import LATEST, expand

    run = expand(values.get("savedir", Settings.model_fields["savedir"].default)) / values.get("xpid", LATEST)
    agent = torchbeast_ext.load(run)
    print(in_words(agent.evaluate(TEST_EPISODES, values.get("seed", 0), env, greedy=True, render=render)))
