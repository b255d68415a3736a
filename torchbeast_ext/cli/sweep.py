"""The `sweep` command."""

import argparse
from collections.abc import Sequence
from itertools import product

import torchbeast_ext
from torchbeast_ext import processes, resolve
from torchbeast_ext.cli.flags import add_settings
from torchbeast_ext.cli.shell import Parser, with_underscores
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.settings import Settings


def sweep(parser: Parser, argv: Sequence[str]) -> None:
    parser.usage = "%(prog)s --savedir DIR --env ID... [--model NAME...] [--seed N...] [flags]"
    parser.epilog = "Each of train's flags takes one value or several. Run it again, and it goes on where it stopped."
    parser.add_argument("--jobs", type=int, metavar="N", help="The most runs at a time. [one for each core]")
    text = "Submit the runs to Slurm, with these options of sbatch. [time=60 cpus_per_task=2]"
    parser.add_argument("--slurm", nargs="*", metavar="OPTION=VALUE", help=text)
    fields = {name: field for cls in _settings_classes(argv) for name, field in cls.model_fields.items()}
    add_settings(parser, {name: fields[name] for name in fields if name not in ("xpid", "resume")}, {}, many=True)
    flags = parser.read(argv)
    if "slurm" in flags:
        if not all(word.partition("=")[0].replace("-", "_").isidentifier() and "=" in word for word in flags["slurm"]):
            raise UsageError("the options of --slurm must read OPTION=VALUE, such as partition=short")
        flags["slurm"] = dict(word.split("=", 1) for word in flags["slurm"])

    processes.exit_on_signals()
    result = torchbeast_ext.sweep(**flags)
    for path in result.finished:
        print(path)
    if result.failed:
        raise TrainingError(f"{len(result.failed)} of {len(result.failed) + len(result.finished)} runs failed")


def _settings_classes(argv: Sequence[str]) -> list[type[Settings]]:
    """Those of the methods that `argv` names."""
    parser = Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name in ("model", "preset"):
        parser.add_argument(f"--{name}", nargs="+", default=[None])
    parser.add_argument("--plugin", action="append", default=[])
    choice = parser.parse_known_args([with_underscores(word) for word in argv])[0]
    if {"-h", "--help"} & set(argv) and choice.model == choice.preset == [None]:  # help without importing torch
        return [Settings]
    pairs = product(choice.model, choice.preset)
    return [resolve.settings_class({"model": m, "preset": p, "plugin": choice.plugin}) for m, p in pairs]
