"""`torchbeast-ext COMMAND`."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torchbeast_ext
from torchbeast_ext.cli import compare
from torchbeast_ext.cli.shell import Parser, command, count
from torchbeast_ext.errors import unknown

if TYPE_CHECKING:
    from torchbeast_ext.runtime.evaluation import Evaluation


def train(parser: Parser, argv: Sequence[str]) -> None:
    """Train an agent."""
    from torchbeast_ext.cli.flags import read_flags

    parser.usage = "%(prog)s --env ID [flags]"
    parser.epilog = "With --model NAME or --preset NAME, --help adds that method's own flags, and shows the defaults."
    flags = read_flags(parser, argv, lambda _: {})
    with redirect_stdout(sys.stderr):
        result = torchbeast_ext.train(**flags)
    print_path(result.path)


def print_path(path: Path) -> None:
    """Once, however many learners `torchrun` has started."""
    if os.environ.get("RANK", "0") == "0" or "TORCHELASTIC_RUN_ID" not in os.environ:
        print(path)


def sweep(parser: Parser, argv: Sequence[str]) -> None:
    """Train every combination of tasks, methods, seeds and settings."""
    from torchbeast_ext.cli.sweep import sweep

    sweep(parser, argv)


def add_playing_flags(parser: Parser, episodes: int, imposes: bool) -> None:
    parser.add_argument("run", help="A run folder.")
    parser.add_argument("--episodes", type=count, metavar="N", default=episodes, help=f"How many to play. [{episodes}]")
    parser.add_argument("--seed", type=count, metavar="N", help="Seeds the levels and the actions. [0]")
    parser.add_argument("--env", metavar="ID", help="Another task than the one it was trained on.")
    parser.add_argument("--greedy", action="store_true", help="Take the likeliest actions instead of sampling.")
    parser.add_argument(
        "--plugin",
        action="append",
        metavar="NAME",
        help="Beside those that the run names, or in place of one that has moved.",
    )
    if imposes:
        text = 'Impose a sub-goal, such as "go to the door", at the start of each episode. Repeat it to add more.'
        parser.add_argument("--subgoal", action="append", dest="subgoals", metavar="TEXT", help=text)


def _play(parser: Parser, argv: Sequence[str], call: Callable[..., Any]) -> tuple[Any, bool]:
    """What `call` returns for the flags, and whether JSON is wanted."""
    parser.add_argument("--json", action="store_true", default=False, help="Print JSON.")
    flags = parser.read(argv)
    as_json = flags.pop("json")
    with redirect_stdout(sys.stderr):  # an environment may print
        return call(**flags), as_json


def evaluate(parser: Parser, argv: Sequence[str]) -> None:
    """Play a trained agent on fresh seeds."""
    add_playing_flags(parser, episodes=100, imposes=False)
    parser.add_argument("--engine", choices=["auto", "compiled", "gymnasium"], help="[the run's own]")
    result, as_json = _play(
        parser, argv, lambda run, plugin=(), **rest: torchbeast_ext.load(run, plugin).evaluate(**rest)
    )
    print(json.dumps(asdict(result)) if as_json else in_words(result))


def explain(parser: Parser, argv: Sequence[str]) -> None:
    """Print a CSG agent's sub-goals, episode by episode."""
    add_playing_flags(parser, episodes=3, imposes=True)
    stories, as_json = _play(parser, argv, torchbeast_ext.explain)
    from torchbeast_ext.analysis import explain

    print(json.dumps(stories) if as_json else explain.in_words(stories))


def watch(parser: Parser, argv: Sequence[str]) -> None:
    """Record a trained agent as a GIF."""
    add_playing_flags(parser, episodes=3, imposes=True)
    parser.add_argument("--out", required=True, metavar="FILE.gif")
    print(torchbeast_ext.watch(**parser.read(argv)))


def coverage(parser: Parser, argv: Sequence[str]) -> None:
    """Measure how much of each level an agent explores."""
    add_playing_flags(parser, episodes=50, imposes=False)
    parser.add_argument("--out", metavar="FILE", help="Draw heat maps into a .png, .svg or .pdf file.")
    result, as_json = _play(parser, argv, torchbeast_ext.coverage)
    from torchbeast_ext.analysis import coverage

    print(json.dumps(result) if as_json else coverage.in_words(result))


def in_words(result: "Evaluation") -> str:
    rate = "" if result.success_rate is None else f"success rate {result.success_rate:.1%}, "
    return (
        f"{result.episodes} episodes: mean return {result.mean_return:.3f} (deviation {result.std_return:.3f}), "
        f"{rate}mean length {result.mean_length:.1f}"
    )


def list_all(parser: Parser, argv: Sequence[str]) -> None:
    """List the methods, presets, networks and tasks."""
    from torchbeast_ext.config import plugins
    from torchbeast_ext.config.presets import PRESETS
    from torchbeast_ext.config.registry import METHODS, NETWORKS, POLICIES, WORLDS, WRAPPERS
    from torchbeast_ext.envs.ids import compiled_ids

    parser.add_argument("--plugin", action="append", default=[], metavar="NAME", help="Also what this registers.")
    plugins.load(parser.read(argv)["plugin"])
    lists: dict[str, Any] = {
        "Methods (--model)": METHODS,
        "Presets (--preset)": PRESETS,
        "Policies (--policy)": POLICIES,
        "Other networks": NETWORKS,
        "Worlds (--world)": WORLDS,
    } | ({"Wrappers (--wrapper)": WRAPPERS} if WRAPPERS else {})
    for title, entries in lists.items():
        print(title, *(f"  {name:21} {entry.summary}" for name, entry in entries.items()), "", sep="\n")
    print("Tasks on the compiled engine (--env)", *(f"  {name}" for name in compiled_ids()), sep="\n")
    print("Any other Gymnasium id with discrete actions works too.")


COMMANDS: dict[str, Callable[[Parser, Sequence[str]], None]] = {
    "train": train,
    "sweep": sweep,
    "eval": evaluate,
    "explain": explain,
    "watch": watch,
    "coverage": coverage,
    "table": compare.table,
    "plot": compare.plot,
    "list": list_all,
}


def main() -> None:
    name, *argv = sys.argv[1:] or ["--help"]
    with command():
        if name in ("-h", "--help"):
            print("usage: torchbeast-ext COMMAND [--help]\n")
            print(*(f"  {name:9} {function.__doc__}" for name, function in COMMANDS.items()), sep="\n")
        elif name in COMMANDS:
            parser = Parser(f"torchbeast-ext {name}", None, COMMANDS[name].__doc__, argument_default=argparse.SUPPRESS)
            COMMANDS[name](parser, argv)
        else:
            raise unknown("command", name, COMMANDS)
