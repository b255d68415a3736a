"""Compares groups of runs in figures, and writes those for a terminal, a page, a spreadsheet or a paper."""

import csv
import io
import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from tabulate import tabulate

from torchbeast_ext.analysis.runs import Group, Paths, Run, find_groups, interval
from torchbeast_ext.errors import UsageError, unknown

Row = dict[str, Any]


def table(paths: Paths, at: int | None = None, solved: float | None = None, updates: int | None = None) -> list[Row]:
    """A row for each group of seeds. A figure that cannot be had is None.

    Args:
        paths: run folders, folders of them, and bare logs.
        at: the budget of frames. The default is each run's own end. Runs that stopped before it are counted in
            `short_runs`, and enter no figure but `frames_to_solve`.
        solved: the return that solves the task. The default is a run's own `stop_at_return`.
        updates: average the return over this many rows, and not over 100 episodes.
    """
    if (at is not None and at < 1) or (solved is not None and not math.isfinite(solved)):
        raise UsageError("at must be a number of frames from 1 up, and solved a finite return")
    return [_row(group, at, solved, updates) for group in find_groups(paths, updates)]


def _row(group: Group, at: int | None, solved: float | None, updates: int | None) -> Row:
    whole = [run for run in group.runs if run.frames >= (at or 1)]
    rows = [(run, np.searchsorted(run.columns["frames"], at) if at else -1) for run in whole]
    returns = np.array([run.curve("return", updates)[row] for run, row in rows])
    low, high = interval(returns) if len(returns) > 1 and np.isfinite(returns).all() else (math.nan, math.nan)
    times = [_frames_to_solve(run, solved, updates) for run in group.runs]
    figures = {
        "frames": _mean([run.columns["frames"][row] for run, row in rows]),
        "mean_return": _mean(returns),
        "return_low": low,
        "return_high": high,
        "success_rate": _mean(
            [run.columns["recent_success_rate"][row] for run, row in rows if "recent_success_rate" in run.columns]
        ),
        "frames_to_solve": np.median(times),
    }
    return {
        "task": group.task,
        "method": group.label,
        "runs": len(group.runs),
        "short_runs": len(group.runs) - len(whole),
        "solved_runs": None if np.isnan(times).any() else int(np.isfinite(times).sum()),
        **{name: float(value) if math.isfinite(value) else None for name, value in figures.items()},
    }


def _frames_to_solve(run: Run, solved: float | None, updates: int | None) -> float:
    """Infinite for a run that never did, and nan where no return is set."""
    goal = run.settings.get("stop_at_return") if solved is None else solved
    if goal is None:
        return math.nan
    reached = run.window_is_full(updates) & (run.curve("return", updates) >= goal)
    return run.columns["frames"][reached.argmax()] if reached.any() else math.inf


def _mean(values: Any) -> float:
    return float(np.mean(values)) if len(values) else math.nan


def formatted(rows: list[Row], style: str) -> str:
    if style == "json":
        return json.dumps(rows)
    if style == "csv":
        writer = csv.DictWriter(text := io.StringIO(), rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
        return text.getvalue().rstrip("\n")
    if style not in _STYLES:
        raise unknown("format", style, [*_STYLES, "csv", "json"])
    layout, escape = _STYLES[style]
    cells = [_in_words(row, lambda text: escape("".join(c if c.isprintable() else " " for c in text))) for row in rows]
    shown = {title: [row[title] for row in cells] for title in cells[0] if any(row[title] for row in cells)}
    titles = [
        f"{title} (95% interval)" if title == "Return" and "(" in "".join(shown[title]) else title for title in shown
    ]
    sides = ["left" if title in ("Task", "Method") else "right" for title in shown]
    return tabulate(shown, titles, layout, disable_numparse=True, colalign=sides)


_STYLES: dict[str, tuple[str, Callable[[str], str]]] = {
    "terminal": ("simple", str),
    "markdown": ("github", lambda text: re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", text)),
    "latex": ("latex_booktabs", str),  # tabulate escapes it
}


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _in_words(row: Row, escape: Callable[[str], str]) -> dict[str, str]:
    def number(name: str, form: str) -> str:
        return "" if row[name] is None else format(row[name], form)

    spread = f" ({number('return_low', '.3f')} to {number('return_high', '.3f')})" * (row["return_low"] is not None)
    solved = f"{number('frames_to_solve', ',.0f') or 'not reached'} ({row['solved_runs']} of {row['runs']})"
    return {
        "Task": escape(row["task"]),
        "Method": escape(row["method"]),
        "Runs": f"{row['runs']}" + f" ({row['short_runs']} stopped short)" * bool(row["short_runs"]),
        "Frames": number("frames", ",.0f"),
        "Return": (number("mean_return", ".3f") or "none") + spread,
        "Success": number("success_rate", ".0%"),
        "Frames to solve": solved * (row["solved_runs"] is not None),
    }
