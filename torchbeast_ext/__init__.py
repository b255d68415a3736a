"""Research on exploration in sparse-reward, procedurally generated worlds.

Importing the package registers the papers' Gymnasium ids. torch is imported only when it is needed.
"""

from torchbeast_ext.system import early  # noqa: F401  # isort: skip

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchbeast_ext import envs
from torchbeast_ext.config.registry import (
    register_env,
    register_method,
    register_network,
    register_policy,
    register_world,
    register_wrapper,
)
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.worlds.general import World

if TYPE_CHECKING:
    import pandas

    from torchbeast_ext.analysis.runs import Paths
    from torchbeast_ext.runtime.loop import Result
    from torchbeast_ext.runtime.trained import TrainedAgent
    from torchbeast_ext.sweeps.sweep import Sweep

__all__ = [
    "TrainingError",
    "UsageError",
    "World",
    "coverage",
    "envs",
    "explain",
    "load",
    "plot",
    "register_env",
    "register_method",
    "register_network",
    "register_policy",
    "register_world",
    "register_wrapper",
    "results",
    "sweep",
    "table",
    "train",
    "watch",
]


def train(**settings: Any) -> "Result":
    """Train an agent. The keywords are the flags of `torchbeast-ext train`, such as `env`, `model` and `seed`."""
    from torchbeast_ext.config.config_file import with_config
    from torchbeast_ext.runtime import loop

    return loop.train(with_config(settings))


def sweep(
    jobs: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    polybeast: bool = False,
    **settings: Any,
) -> "Sweep":
    """Train each combination of the settings that are lists, `jobs` at a time. `slurm` has sbatch's options.

    `config` is a TOML file or a run's meta.json, which the keywords overrule. `polybeast` gives each run a server.
    """
    from torchbeast_ext.sweeps import grid, sweep

    return sweep.sweep(grid.cases_of(settings, config), jobs, slurm, polybeast)


def load(run: str | os.PathLike[str], plugin: Sequence[str] = ()) -> "TrainedAgent":
    """Load the agent in a run folder, to evaluate it or to act with it. `plugin` adds to the ones that it names."""
    from torchbeast_ext.runtime.trained import TrainedAgent

    return TrainedAgent(run, plugin)


def explain(run: str | os.PathLike[str], **options: Any) -> list[dict[str, Any]]:
    """A CSG agent's sub-goals in each episode. Options: `episodes`, `seed`, `env`, `greedy`, `subgoals` to impose."""
    from torchbeast_ext.analysis import explain

    return explain.explain(load(run, options.pop("plugin", ())), **options)


def watch(run: str | os.PathLike[str], out: str | os.PathLike[str], **options: Any) -> Path:
    """Record an agent's episodes as a GIF. The options are those of `explain`."""
    from torchbeast_ext.analysis import watch

    return watch.watch(load(run, options.pop("plugin", ())), out, **options)


def coverage(run: str | os.PathLike[str], **options: Any) -> dict[str, dict[str, Any]]:
    """How much of each level an agent and a random policy explore. Options: `episodes`, `seed`, `env`, `out`."""
    from torchbeast_ext.analysis import coverage

    return coverage.coverage(load(run, options.pop("plugin", ())), **options)


def results(*paths: "Paths") -> "pandas.DataFrame":
    """A row for each run: its path, task, method, seed, last figures, code and settings."""
    from torchbeast_ext.analysis import groups

    return groups.results(paths)


def table(*paths: "Paths", format: str | None = None, **options: Any) -> Any:
    """A dict for each group of seeds, or with `format` the text. Options: `at`, `solved`, `updates`."""
    from torchbeast_ext.analysis import table

    rows = table.table(paths, **options)
    return table.formatted(rows, format) if format else rows


def plot(*paths: "Paths", out: str | os.PathLike[str], **options: Any) -> Path:
    """Draw the learning curves of runs, sweeps and bare logs. Options: `x`, `y`, `updates`."""
    from torchbeast_ext.analysis import plot

    return plot.plot(paths, out, **options)
