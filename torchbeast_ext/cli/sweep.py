"""The `sweep` command."""

import argparse
from collections.abc import Sequence
from itertools import product

import torchbeast_ext
from torchbeast_ext.cli.flags import add_settings
from torchbeast_ext.cli.shell import Parser, with_underscores
from torchbeast_ext.config import resolve
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.sweeps import grid
from torchbeast_ext.system import processes


def sweep(parser: Parser, argv: Sequence[str]) -> None:
    parser.usage = "%(prog)s --savedir DIR --env ID... [--model NAME...] [--seed N...] [flags]"
    parser.epilog = "Each of train's flags takes one value or several. Run it again, and it goes on where it stopped."
    parser.add_argument("--jobs", type=int, metavar="N", help="The most runs at a time. [one for each core]")
    text = "Settings from a TOML file, which may list cases, or from a run's meta.json. Flags win."
    parser.add_argument("--config", metavar="FILE", help=text)
    parser.add_argument("--polybeast", action="store_true", help="Train each run from a server, with the same results.")
    text = "Submit the runs to Slurm, with these options of sbatch. [time=60 cpus_per_task=2]"
    parser.add_argument("--slurm", nargs="*", action="extend", metavar="OPTION=VALUE", help=text)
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
    """Those of the methods that `argv` and its config name."""
    parser = Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name in ("model", "preset"):
        parser.add_argument(f"--{name}", nargs="+", action="extend")
    parser.add_argument("--plugin", action="append")
    parser.add_argument("--config")
    choice = vars(parser.parse_known_args([with_underscores(word) for word in argv])[0])
    if {"-h", "--help"} & set(argv) and not choice:  # help without importing torch
        return [Settings]
    config, classes = choice.pop("config", None), []
    for case in grid.cases_of(choice, config):
        choices = (value if isinstance(value, list) else [value] for value in (case.get("model"), case.get("preset")))
        for model, preset in product(*choices):
            classes.append(resolve.settings_class({"model": model, "preset": preset, "plugin": case.get("plugin", ())}))
    return classes
