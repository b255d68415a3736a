"""Trains every run of a grid that is not finished yet."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from torchbeast_ext import notices, registry
from torchbeast_ext.envs.ids import find_spec
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.files import expand
from torchbeast_ext.notices import log
from torchbeast_ext.runtime import loop
from torchbeast_ext.sweeps import grid, pool, slurm

OUTPUT = "out.log"
BUDGET = {"total_steps", "stop_at_return"}  # the other settings that matter are in the folder's name


@dataclass(frozen=True)
class Sweep:
    finished: list[Path]  # run folders, those of earlier calls included
    failed: dict[Path, str]  # with the cause

    def __iter__(self) -> Iterator[Path]:
        """So that `table` and `plot` take it."""
        return iter(self.finished)


@notices.shown()
def sweep(given: Mapping[str, Any], jobs: int | None = None, sbatch: Mapping[str, Any] | None = None) -> Sweep:
    if jobs is not None and not 1 <= jobs <= grid.MAX_RUNS:
        raise UsageError(f"jobs must be from 1 to {grid.MAX_RUNS:,}, not {jobs}")
    if not given.get("savedir"):
        raise UsageError("a sweep needs --savedir, the folder for its runs")
    runs = {expand(run["savedir"]) / run["xpid"]: run for run in grid.expand(given)}
    specs = {env: find_spec(env) for env in {run["env"] for run in runs.values()}}
    pending = [path for path, run in runs.items() if not _is_finished(path, run)]
    log.info("%d runs, of which %d are finished already.", len(runs), len(runs) - len(pending))
    if len(pending) < len(runs) and (any(registry.additions()) or given.get("plugin")):
        log.warning("Finished runs are kept, even if your own code has changed. To redo them, use another savedir.")
    if unequal := grid.unequal_defaults(list(runs.values())):
        log.info("The methods' defaults differ in %s. Set those to compare them on equal terms.", ", ".join(unequal))

    calls = [partial(_train, runs[path], path, registry.additions(), specs[runs[path]["env"]]) for path in pending]
    unfinished, failed = set(pending), {}

    def show_progress() -> None:
        for path in sorted(unfinished):
            with suppress(OSError, IndexError):
                log.info("  %s: %s", path.name, (path / OUTPUT).read_text("utf-8", "replace").splitlines()[-1])

    outcomes: Iterator[pool.Outcome]
    if sbatch is None or not pending:
        outcomes = pool.call_each(calls, jobs, show_progress)
    else:
        outcomes = slurm.call_each(calls, jobs, show_progress, sbatch, pending[0].parent / ".slurm")
    with closing(outcomes):  # type: ignore[type-var]
        for number, (index, outcome) in enumerate(outcomes, 1):
            unfinished.remove(path := pending[index])
            if isinstance(outcome, TrainingError):
                failed[path], news = str(outcome), f"failed: {outcome}"
            else:
                news = f"{outcome.frames:,} frames in {outcome.seconds:.1f} s, return {outcome.recent_return:.3f}"
            log.info("[%d/%d] %s: %s", number, len(pending), path.name, news)
    return Sweep([path for path in runs if path not in failed], failed)


def _is_finished(path: Path, run: Mapping[str, Any]) -> bool:
    with suppress(OSError, ValueError, KeyError):
        meta = json.loads((path / "meta.json").read_bytes())
        return meta["successful"] and all(meta["args"][name] == run[name] for name in run.keys() & BUDGET)
    return False


def _train(run: dict[str, Any], path: Path, additions: registry.Additions, spec: Any) -> loop.Result:
    """Runs in a worker, which is given what the caller registered."""
    registry.restore(additions)
    gymnasium.registry[spec.id] = spec
    path.mkdir(parents=True, exist_ok=True)
    with (path / OUTPUT).open("a", 1, "utf-8") as file, redirect_stdout(file), redirect_stderr(file):
        log.handlers, log.propagate = [logging.StreamHandler(file)], False
        log.setLevel(logging.INFO)
        return loop.train(run)
