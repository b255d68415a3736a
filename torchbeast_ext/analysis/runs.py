"""Finds the runs under some paths, and groups those that differ only in their seed."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from torchbeast_ext.analysis.logs import RETURN, Columns, read_log
from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.resolve import INCIDENTAL

Paths = str | os.PathLike[str] | Iterable["Paths"]
EPISODES, THESIS_UPDATES = 100, 50  # the two windows
IGNORED = {"seed", "run_id", "engine", "disable_checkpoint", *INCIDENTAL}


@dataclass(frozen=True)
class Run:
    path: Path
    settings: dict[str, Any]  # empty for a bare log
    columns: Columns

    @property
    def frames(self) -> float:
        return self.columns["frames"][-1]

    def curve(self, name: str = "return", updates: int | None = None) -> np.ndarray:
        """A column's mean over the last `updates` rows. "return" is over 100 episodes, or upstream over 50 rows."""
        if name == "return":
            if updates is None and "recent_return" in self.columns:
                return self.columns["recent_return"]
            name, updates = RETURN, updates or THESIS_UPDATES
        if name not in self.columns:
            raise unknown(f"column of {self.path}:", name, self.columns)
        values = self.columns[name]
        sums, counts = (_trailing_sums(x, updates or 1) for x in (np.nan_to_num(values), ~np.isnan(values)))
        return np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)

    def window_is_full(self, updates: int | None) -> np.ndarray:
        if updates is None and "episodes" in self.columns:
            return self.columns["episodes"] >= EPISODES
        return np.arange(1, len(self.columns["frames"]) + 1) >= (updates or THESIS_UPDATES)


@dataclass(frozen=True)
class Group:
    task: str
    label: str
    runs: list[Run]


def find_groups(paths: Paths, updates: int | None = None) -> list[Group]:
    if updates is not None and updates < 1:
        raise UsageError(f"updates must be at least 1, not {updates}")
    alike = defaultdict(list)
    for run in map(_read_run, _log_files(paths)):
        own = {name: value for name, value in run.settings.items() if name not in IGNORED}
        alike[json.dumps(own, sort_keys=True) if own else str(run.path)].append(run)
    firsts = [runs[0] for runs in alike.values()]
    groups = [Group(str(runs[0].settings.get("env", "")), _label(runs[0], firsts), runs) for runs in alike.values()]
    return sorted(groups, key=lambda group: (group.task, group.label))


def interval(samples: np.ndarray) -> tuple[Any, Any]:
    """The 95% percentile bootstrap interval of the mean over the first axis, which needs two samples."""
    result = stats.bootstrap((samples,), np.mean, n_resamples=2000, method="percentile", rng=np.random.default_rng(0))
    return result.confidence_interval.low, result.confidence_interval.high


def _trailing_sums(values: np.ndarray, window: int) -> np.ndarray:
    totals = np.concatenate([[0], np.cumsum(values)])
    return totals[1:] - totals[np.maximum(np.arange(1, len(totals)) - min(window, len(values)), 0)]


def _each(paths: Paths) -> Iterator[Path]:
    if isinstance(paths, str | os.PathLike):
        yield Path(paths).expanduser()
    else:
        yield from (path for part in paths for path in _each(part))


def _log_files(paths: Paths) -> list[Path]:
    """A folder stands for the runs in and below it, or if it has none, for its own CSV files."""
    files: dict[Path, Path] = {}
    for path in _each(paths):
        found = [path] if path.is_file() else sorted(path.rglob("logs.csv")) or sorted(path.glob("*.csv"))
        if not found:
            raise UsageError(f"there is no log at {path}")
        for file in found:
            files.setdefault(file.resolve(), file)
    if not files:
        raise UsageError("name at least one run, sweep or log")
    return list(files.values())


def _read_run(file: Path) -> Run:
    beside = file.with_name("meta.json")
    if file.name != "logs.csv" or not beside.exists():
        return Run(file, {}, read_log(file))
    try:
        meta = json.loads(beside.read_bytes())
        model = "upstream " * ("format_version" not in meta) + meta["args"].get("model", "impala")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{beside} does not hold a run's settings") from None
    unstarted = {"frames": np.zeros(1), RETURN: np.full(1, np.nan)}
    return Run(file.parent, meta["args"] | {"model": model}, read_log(file) if file.stat().st_size else unstarted)


def _label(run: Run, others: list[Run]) -> str:
    """The method, and the settings that tell it from its other groups on the task. A bare log has its own name."""
    if not run.settings:
        namesakes = sum(other.path.name == run.path.name for other in others if not other.settings)
        return run.path.stem if namesakes == 1 and run.path.name != "logs.csv" else str(run.path)
    own, telling = run.settings, list[str]()
    rivals = [
        o.settings for o in others if o is not run and all(o.settings.get(n) == own.get(n) for n in ("env", "model"))
    ]
    for name in sorted(
        {*own, *(name for rival in rivals for name in rival)} - IGNORED, key=lambda n: (n != "preset", n)
    ):
        if any(rival.get(name) != own.get(name) for rival in rivals):
            telling.append(f"{name}={own.get(name)}")
            rivals = [rival for rival in rivals if rival.get(name) == own.get(name)] if name == "preset" else rivals
    return ", ".join([own["model"], *telling])
