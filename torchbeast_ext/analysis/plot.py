"""Learning curves: a panel for each task, and a line for each group of seeds."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection
from matplotlib.lines import Line2D

from torchbeast_ext.analysis.figures import figure, figure_path
from torchbeast_ext.analysis.groups import Group, compared_groups, interval
from torchbeast_ext.analysis.runs import Paths
from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.system import notices
from torchbeast_ext.system.notices import log

POINTS, MAX_PANELS, MAX_LINES = 300, 60, 40
AXES = {"frames": "Frames", "seconds": "Seconds"}
DASHES = ("-", "--", ":", "-.")


@notices.shown()
def plot(
    paths: Paths, out: str | os.PathLike[str], x: str = "frames", y: str = "return", updates: int | None = None
) -> Path:
    """Draw `y`, which is "return" or any logged column, against "frames" or "seconds". `updates` smooths it."""
    path = figure_path(out)
    return draw(compared_groups(paths, updates), path, x, y.lower(), updates)


def draw(groups: list[Group], path: Path, x: str = "frames", y: str = "return", updates: int | None = None) -> Path:
    tasks, labels = list(dict.fromkeys(g.task for g in groups)), list(dict.fromkeys(g.label for g in groups))
    if x not in AXES:
        raise UsageError(f"x must be frames or seconds, not {x!r}")
    if y not in (logged := {"return", *(name for group in groups for run in group.runs for name in run.rows.columns)}):
        raise unknown("column", y, sorted(logged))
    if len(tasks) > MAX_PANELS or len(labels) > MAX_LINES:
        raise UsageError(f"a plot holds {MAX_PANELS} tasks and {MAX_LINES} methods at most. Name fewer runs")
    styles: dict[str, Any] = {
        label: {"color": colormaps["tab10"](n % 10), "linestyle": DASHES[n // 10]} for n, label in enumerate(labels)
    }
    across = min(len(tasks), 3)
    down, per_row = math.ceil(len(tasks) / across), max(1, 50 * across // (max(map(len, labels)) + 6))
    with figure(path, 0.4 + 3.2 * across, 2.5 * down + 0.2 * math.ceil(len(labels) / per_row)) as drawn:
        for number, task in enumerate(tasks):
            axes = drawn.add_subplot(down, across, number + 1)
            for group in (group for group in groups if group.task == task):
                _draw_group(axes, group, x, y, updates, styles[group.label])
            axes.set(title=task.removeprefix("MiniGrid-"), xlabel=AXES[x], xlim=(0, None))
            axes.set_ylabel(y.replace("_", " ").capitalize() * (number % across == 0))
            axes.xaxis.set(major_formatter=ticker.EngFormatter(sep=""), major_locator=ticker.MaxNLocator(5))
            axes.grid(alpha=0.25)
        keys = [Line2D([], [], **style) for style in styles.values()]
        drawn.legend(keys, labels, loc="outside lower center", ncols=min(per_row, len(labels)))
    return path


def _draw_group(axes: Axes, group: Group, x: str, y: str, updates: int | None, style: dict[str, Any]) -> None:
    """The mean and its interval, as far as every run goes. From there each goes on alone, to a dot at its end."""
    curves = []
    for run in group.runs:
        has_it = run.frames and y in (*run.rows, "return")
        along, values = (run.curve(x), run.curve(y, updates)) if has_it else np.empty((2, 0))
        known = np.isfinite(values) & np.isfinite(along)
        if known.any():
            curves.append((along[known], values[known]))
        else:
            log.info("%s has no value of %s, so its group has no mean.", run.path, y)
    if len(group.runs) == len(curves) == 1:
        axes.plot(*curves[0], linewidth=1.3, marker="o" * (len(curves[0][0]) == 1), **style)
        return
    alone_from = -math.inf
    if len(curves) == len(group.runs):
        first, last = max(along[0] for along, _ in curves), min(along[-1] for along, _ in curves)
        if first < last:
            shared, alone_from = np.linspace(first, last, POINTS), last
            samples = np.array([np.interp(shared, *curve) for curve in curves])
            axes.plot(shared, samples.mean(0), linewidth=1.3, **style)
            axes.update_datalim([(first, samples.min()), (last, samples.max())])
            band = FillBetweenPolyCollection("x", shared, *interval(samples), color=style["color"], alpha=0.2, lw=0)
            axes.add_collection(band, autolim=False)  # that of two seeds can be many times the curves' range
    if any(along[-1] > alone_from for along, _ in curves):
        for along, values in curves:
            rest = along >= alone_from
            axes.plot(along[rest], values[rest], linewidth=0.6, marker="o", markersize=3, markevery=[-1], **style)
