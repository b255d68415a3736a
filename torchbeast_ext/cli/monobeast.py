"""The MonoBeast launcher: `train`'s flags, with upstream's defaults. PolyBeast's learner builds on it."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import torchbeast_ext
from torchbeast_ext.cli.flags import read_flags
from torchbeast_ext.cli.main import in_words, print_path
from torchbeast_ext.cli.shell import Parser, command, with_underscores
from torchbeast_ext.config.presets import PRESETS
from torchbeast_ext.config.registry import METHOD_ALIASES
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvSource

TEST_EPISODES = 10
MONOBEAST_DEFAULTS = {"preset": "monobeast", "env": "PongNoFrameskip-v4"}
RIDE_MODELS = {"vanilla", "count", "curiosity", "icm", "rnd", "ride", "no-episodic-counts", "only-episodic-counts"}
RIDE_FLAGS = (  # MonoBeast has none of these
    *("--total_frames", "--max_grad_norm", "--intrinsic_reward_coef"),
    *("--num_input_frames", "--use_fullobs_policy", "--use_fullobs_intrinsic"),
)
RIDE_DEFAULTS = {
    "preset": "ride-paper",
    "model": "impala",
    "env": "MiniGrid-ObstructedMaze-2Dlh-v0",
    "total_steps": 100_000_000,
    "entropy_cost": 0.001,
    "intrinsic_reward_coef": 0.5,
    "savedir": "../",
}
PAPER_TASKS = {"oneride": "MiniGrid-MultiRoom-N2-S4-v0", "csg": "MiniGrid-DoorKey-Rand-5x5-v0"}
PAPER_PRESETS = {preset.model: name for name, preset in PRESETS.items()}
PAPER_PRESETS |= {"one-adversarial-ride": "thesis", "timed-oneride": "thesis"}


def upstream_defaults(choice: Mapping[str, Any], argv: Sequence[str], own: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of the program that the command line was written for: `own` are the launcher's namesake's."""
    model, flags = choice.get("model"), {with_underscores(word).partition("=")[0] for word in argv}
    if "preset" in choice:
        return {}
    if model in RIDE_MODELS or (model is None and flags.intersection(RIDE_FLAGS)):
        has_bonus = model not in (None, "vanilla")
        return {name: value for name, value in RIDE_DEFAULTS.items() if has_bonus or name != "intrinsic_reward_coef"}
    if model in (None, "impala"):
        return dict(own)
    if preset := PAPER_PRESETS.get(METHOD_ALIASES.get(model, model)):
        return {"preset": preset} | ({"env": PAPER_TASKS[model]} if model in PAPER_TASKS else {})
    return {}  # a method that has no paper keeps its own settings


def launcher_parser(name: str) -> Parser:
    return Parser(f"python -m torchbeast_ext.{name}", "%(prog)s [flags]", argument_default=argparse.SUPPRESS)


def read_launcher_flags(parser: Parser, own: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], str]:
    """The flags that were given, the defaults under them, and the mode."""
    argv, modes = sys.argv[1:], ["train", "test", "test_render"]
    parser.add_argument("--mode", choices=modes, default="train", help="test plays 10 greedy episodes. [train]")
    given = read_flags(parser, argv, lambda choice: upstream_defaults(choice, argv, own))
    return given, upstream_defaults(given, argv, own), given.pop("mode")


def main() -> None:
    with command():
        given, defaults, mode = read_launcher_flags(launcher_parser("monobeast"), MONOBEAST_DEFAULTS)
        if mode == "train":
            train(given, defaults)
        else:
            test(given, defaults, mode)


def train(given: dict[str, Any], defaults: dict[str, Any], source: EnvSource | None = None) -> None:
    from torchbeast_ext.runtime import loop

    values = defaults | given
    preset = PRESETS[values["preset"]].defaults if values.get("preset") in PRESETS else {}
    if "lr_horizon" in preset:  # upstream's budget is also its learning-rate horizon
        defaults = defaults | {"lr_horizon": (preset | values)["total_steps"]}
    with redirect_stdout(sys.stderr):
        result = loop.train(given, defaults, source)
    print_path(result.path)


def test(given: dict[str, Any], defaults: dict[str, Any], mode: str) -> None:
    from torchbeast_ext.saving.files import expand
    from torchbeast_ext.saving.run_folder import LATEST

    values = defaults | given
    run = expand(values.get("savedir", Settings.model_fields["savedir"].default)) / values.get("xpid", LATEST)
    agent, render = torchbeast_ext.load(run, given.get("plugin", ())), mode == "test_render"
    print(in_words(agent.evaluate(TEST_EPISODES, values.get("seed", 0), given.get("env"), greedy=True, render=render)))
