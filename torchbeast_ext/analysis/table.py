"""Compares groups of runs in figures, and writes those for a terminal, a page, a spreadsheet or a paper."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from torchbeast_ext.analysis.groups import Group, compared_groups, interval
from torchbeast_ext.analysis.runs import Paths, Run
from torchbeast_ext.errors import UsageError, unknown

Row = dict[str, Any]


def table(paths: Paths, at: int | None = None, solved: float | None = None, updates: int | None = None) -> list[Row]:
    """A row for each group of seeds. A figure that cannot be had is None.

    Args:
        paths: run folders, folders of them, and bare logs.
        at: the budget of frames. The default is each run's own end. A run that reached its `stop_at_return` earlier
            counts with its last figures. Any other that ended earlier enters no figure but `frames_to_solve`.
        solved: the return that solves the task. The default is the runs' own `stop_at_return`.
        updates: average the return over this many rows.
    """
    if (at is not None and at < 1) or (solved is not None and not math.isfinite(solved)):
        raise UsageError("at must be a number of frames from 1 up, and solved a finite return")
    return [_row(group, at, solved, updates) for group in compared_groups(paths, updates)]


def _row(group: Group, at: int | None, solved: float | None, updates: int | None) -> Row:
    counted = [run for run in group.runs if run.frames >= (at or 1) or run.stopped_at_goal]
    each = pd.DataFrame(
        [run.figures(at, updates) for run in counted], columns=["frames", "mean_return", "success_rate"]
    )
    means, returns = each.mean(skipna=False), each["mean_return"].to_numpy()
    low, high = interval(returns) if len(returns) > 1 else (math.nan, math.nan)
    goal, unequal_goals = _goal(group.runs, solved)
    times = [math.nan if goal is None else run.frames_to_reach(goal, updates) for run in group.runs]
    figures = {
        "frames": means["frames"],
        "mean_return": means["mean_return"],
        "return_low": low,
        "return_high": high,
        "success_rate": means["success_rate"],
        "frames_to_solve": np.median(times),
        "frames_low": each["frames"].min(),
        "frames_high": each["frames"].max(),
    }
    return {
        "task": group.task,
        "method": group.label,
        "runs": len(group.runs),
        "short_runs": len(group.runs) - len(counted),
        "solved_runs": None if goal is None else int(np.isfinite(times).sum()),
        **{name: float(value) if math.isfinite(value) else None for name, value in figures.items()},
        "early_runs": sum(bool(run.frames < (at or 0)) for run in counted),
        "runs_without_return": int(each["mean_return"].isna().sum()),
        "goal": goal,
        "unequal_goals": unequal_goals,
    }


def _goal(runs: list[Run], solved: float | None) -> tuple[float | None, bool]:
    """The return that all the runs were free to reach, and whether their own goals differ so that there is none."""
    goals = {run.goal for run in runs}
    if len(goals) > 1 and (solved is None or any(run.stopped_at_goal and (run.goal or 0) < solved for run in runs)):
        return None, True
    return goals.pop() if solved is None else solved, False


def formatted(rows: list[Row], style: str) -> str:
    if style == "json":
        return json.dumps(rows)
    if style == "csv":
        return pd.DataFrame(rows, dtype=object).apply(_inert).to_csv(index=False, lineterminator="\n").rstrip("\n")
    if style not in _STYLES:
        raise unknown("format", style, [*_STYLES, "csv", "json"])
    layout, escape = _STYLES[style]
    names_goals = len({row["goal"] for row in rows} - {None}) > 1
    cells = pd.DataFrame([_in_words(row, names_goals) for row in rows])
    if any(row["return_low"] is not None for row in rows):
        cells = cells.rename(columns={"Return": "Return (95% interval)"})
    cells = cells.loc[:, (cells != "").any()].rename(columns=escape)
    cells = cells.map(lambda text: escape("".join(c if c.isprintable() else " " for c in str(text))))
    sides = ["left" if title in ("Task", "Method") else "right" for title in cells]
    text = cells.to_markdown(index=False, tablefmt=layout, disable_numparse=True, colalign=sides)
    for rule in ("top", "mid", "bottom") if style == "latex" else ():  # tabulate's booktabs would escape too little
        text = text.replace(r"\hline", rf"\{rule}rule", 1)
    return text


_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # the line break before a row would take them for its own
    | {
        mark: f"\\text{name}{{}}"
        for mark, name in {
            "\\": "backslash",
            "|": "bar",
            "<": "less",
            ">": "greater",
            "~": "asciitilde",
            "^": "asciicircum",
            "`": "asciigrave",
            "'": "quotesingle",
        }.items()
    }
    | {'"': r'\texttt{"}'}
)
_STYLES: dict[str, tuple[str, Callable[[str], str]]] = {
    "terminal": ("simple", str),
    "markdown": ("github", lambda text: re.sub(r"([\\`*_\[\]<>|&~$!])", r"\\\1", text)),
    "latex": ("latex_raw", lambda text: re.sub(r"-(?=-)", "-{}", text.translate(_LATEX))),
}


def _inert(column: pd.Series) -> pd.Series:
    """A spreadsheet would run text that starts like a formula."""
    return column.replace(r"^(\s*[=+@-])", r"'\1", regex=True)


def _in_words(row: Row, names_goal: bool) -> dict[str, str]:
    def number(name: str, form: str) -> str:
        return "" if row[name] is None else format(row[name], form)

    def span(name: str, form: str) -> str:
        return f" ({number(f'{name}_low', form)} to {number(f'{name}_high', form)})"

    kinds = {
        "short_runs": "stopped short",
        "early_runs": "stopped at the goal, counted as of then",
        "runs_without_return": "with no return",
    }
    remarks = ", ".join(f"{row[name]} {words}" for name, words in kinds.items() if row[name])
    solved = f"{number('frames_to_solve', ',.0f') or 'not reached'} ({row['solved_runs']} of {row['runs']})"
    solved = "" if row["goal"] is None else solved + f" to {row['goal']:g}" * names_goal
    return {
        "Task": row["task"],
        "Method": row["method"],
        "Runs": f"{row['runs']}" + f" ({remarks})" * bool(remarks),
        "Frames": number("frames", ",.0f") + span("frames", ",.0f") * (row["frames_low"] != row["frames_high"]),
        "Return": (number("mean_return", ".3f") or "none") + span("return", ".3f") * (row["return_low"] is not None),
        "Success": number("success_rate", ".0%"),
        "Frames to solve": "unequal goals" if row["unequal_goals"] else solved,
    }
