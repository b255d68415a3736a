"""The MonoBeast launcher: `train`'s flags, with upstream's defaults. PolyBeast's learner builds on it."""

import argparse
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import torchbeast_ext
from torchbeast_ext.cli.flags import read_flags
from torchbeast_ext.cli.main import in_words, print_path
from torchbeast_ext.cli.shell import Parser, command, with_underscores
from torchbeast_ext.config.presets import PRESETS
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvSource
from torchbeast_ext.upstream.flags import MONOBEAST_DEFAULTS, upstream_defaults

TEST_EPISODES = 10


def launcher_parser(name: str) -> Parser:
    return Parser(f"python -m torchbeast_ext.{name}", "%(prog)s [flags]", argument_default=argparse.SUPPRESS)


def read_launcher_flags(parser: Parser, own: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], str]:
    """The flags that were given, the defaults under them, and the mode."""
    argv, modes = sys.argv[1:], ["train", "test", "test_render"]
    parser.add_argument("--mode", choices=modes, default="train", help="test plays 10 greedy episodes. [train]")
    flags = {with_underscores(word).partition("=")[0] for word in argv}
    given = read_flags(parser, argv, lambda choice: upstream_defaults(choice, flags, own))
    return given, upstream_defaults(given, flags, own), given.pop("mode")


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
