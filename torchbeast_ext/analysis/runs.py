"""Finds the runs under some paths, and the figures that each has."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchbeast_ext.analysis.logs import read_log
from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.saving.log_file import RETURN
from torchbeast_ext.system.notices import log

Paths = str | os.PathLike[str] | Iterable["Paths"]
EPISODES, THESIS_UPDATES = 100, 50  # our window, and upstream's
RECENT, SUCCESS = "recent_return", "recent_success_rate"


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    rows: pd.DataFrame  # of its log
    settings: dict[str, Any] = field(default_factory=dict)  # empty for a bare log
    code: dict[str, str] = field(default_factory=dict)
    final: dict[str, Any] | None = None  # of a finished run of ours
    in_effect: dict[str, Any] = field(default_factory=dict)  # where `settings` do not tell how it trained
    seed: int | None = None  # upstream takes no notice of its own

    @property
    def frames(self) -> float:
        return self.rows["frames"].iloc[-1]

    @property
    def goal(self) -> float | None:
        return self.settings.get("stop_at_return")

    @property
    def stopped_at_goal(self) -> bool:
        return self.goal is not None and self.curve(RECENT if RECENT in self.rows else "return")[-1] >= self.goal

    def curve(self, name: str = "return", updates: int | None = None) -> np.ndarray:
        """A column's mean over the last `updates` rows. "return" is that of 100 episodes, or upstream of 50 rows."""
        if name == "return" and self.final and not updates:
            return np.append(self.curve(RECENT)[:-1], _or_nan(self.final["return"]))
        if name == "return":
            name, updates = (RECENT, updates) if RECENT in self.rows else (RETURN, updates or THESIS_UPDATES)
        if name not in self.rows:
            raise unknown(f"column of {self.path}:", name, self.rows.columns)
        window = min(updates or 1, len(self.rows))
        return (self.rows[name].rolling(window, 1).mean() if window > 1 else self.rows[name]).to_numpy()

    def figures(self, at: int | None = None, updates: int | None = None) -> dict[str, float]:
        """At the first row from `at` frames on, or else at the end."""
        last = len(self.rows) - 1
        row = min(int(self.rows["frames"].searchsorted(at)), last) if at else last
        success = self.curve(SUCCESS, updates)[row] if SUCCESS in self.rows else math.nan
        return {
            "frames": self.rows["frames"][row],
            "mean_return": self.curve("return", updates)[row],
            "success_rate": _or_nan(self.final["success_rate"])
            if self.final and row == last and not updates
            else success,
        }

    def frames_to_reach(self, goal: float, updates: int | None = None) -> float:
        """Until a full window first had that return. Infinite if none did."""
        name, window = (RECENT, updates or 1) if RECENT in self.rows else (RETURN, updates or THESIS_UPDATES)
        reached = self.rows["frames"][self.curve(name, window) >= goal].loc[window - 1 :]
        return min(reached, default=math.inf)


def find_runs(paths: Paths) -> list[Run]:
    """A folder stands for the runs in and below it, or if it has none, for its own CSV files."""
    files: dict[Path, Path] = {}
    for path in _each(paths):
        found = [path] if path.is_file() else list(_logs_below(path, set())) or sorted(path.glob("*.csv"))
        if not found:
            raise UsageError(f"there is no log at {path}")
        for file in found:
            files.setdefault(file.resolve(), file)
    if not files:
        raise UsageError("name at least one run, sweep or log")
    return [_read_run(target if _has_meta(target) and not _has_meta(file) else file) for target, file in files.items()]


def _each(paths: Paths) -> Iterator[Path]:
    if isinstance(paths, str | os.PathLike):
        yield Path(paths).expanduser()
    else:
        yield from (path for part in paths for path in _each(part))


def _logs_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links come last, so that a run is known by its own name."""
    if not folder.is_dir() or folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(folder.glob("*"), key=lambda path: (path.is_symlink(), path)):
        if not path.exists():
            log.info("%s is a link that leads nowhere.", path)
        elif path.name == "logs.csv":
            yield path
        else:
            yield from _logs_below(path, seen)


def _has_meta(file: Path) -> bool:
    return file.name == "logs.csv" and file.with_name("meta.json").exists()


def _read_run(file: Path) -> Run:
    if not _has_meta(file):
        return Run(file, _without_biased_figures(read_log(file), 1))
    rows = read_log(file) if file.stat().st_size else pd.DataFrame({"frames": [0.0], RETURN: math.nan})
    try:
        meta = json.loads(file.with_name("meta.json").read_bytes())
        settings = {"model": "impala"} | meta["args"]
        if "format_version" not in meta:
            code = {"release": str((meta.get("git") or {}).get("commit", ""))[:7]}
            return Run(file.parent, rows, settings | {"model": f"upstream {settings['model']}"}, code)
        unhashed = {"release": meta["versions"]["torchbeast_ext"], "parts": " ".join(settings.get("plugin", ()))}
        run = Run(file.parent, rows, settings, dict(meta.get("code", unhashed)), seed=int(settings["seed"]))
        run = replace(run, in_effect=dict(meta.get("in_effect", {})))
        if "code" not in meta or " then " in run.code["release"]:
            run = replace(run, rows=_without_biased_figures(rows, settings["num_envs"]))
        final = meta.get("final")
        return replace(run, final=final) if final and final["frames"] == run.frames and RECENT in rows else run
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{file.with_name('meta.json')} does not hold a run's settings") from None


def _without_biased_figures(rows: pd.DataFrame, num_envs: int) -> pd.DataFrame:
    """Rows of format 1, which lack the learning rate, have the last 100 episodes to end. The first to end are wins.

    With more environments than that, a burst of wins can fill the window, so it is made two episodes an environment.
    """
    if RECENT not in rows or "episodes" not in rows:
        return rows
    biased = rows.reindex(columns=["learning_rate"])["learning_rate"].isna()
    rows = rows.copy()
    hidden = biased & ((rows["episodes"] < EPISODES) | (num_envs > EPISODES))
    rows.loc[hidden, rows.columns.intersection([RECENT, SUCCESS])] = math.nan
    if num_envs > EPISODES:
        counts = np.append(0, rows["episodes"])
        totals = np.append(0, (rows[RETURN].fillna(0) * np.diff(counts)).cumsum())
        starts = counts.searchsorted(counts[1:] - 2 * num_envs, "right") - 1
        means = pd.Series(totals[1:] - totals[starts]) / (counts[1:] - counts[starts])
        rows[RECENT] = rows[RECENT].mask(biased & (starts >= 0), means)
    return rows


def _or_nan(figure: float | None) -> float:
    return math.nan if figure is None else figure
