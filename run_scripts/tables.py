"""The Markdown tables of the experiments' records. In a page, `<!-- KIND: NAME -->` marks the place of one."""

import json
import math
import re
import statistics

import numpy as np
from experiments import EXPERIMENTS
from records import ROOT, UPSTREAM, curve, read, rows_of

from torchbeast_ext.analysis.coverage import MEASURES
from torchbeast_ext.analysis.groups import interval
from torchbeast_ext.registry import METHODS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def short(frames):
    return "not reached" if frames == math.inf else f"{frames / 1e6:.2f}M" if frames >= 1e6 else f"{frames / 1e3:.0f}k"


def cases_with_rows(name, rows):
    """Upstream's own runs, where some are recorded, stand beside the first case."""
    for case in [*EXPERIMENTS[name], EXPERIMENTS[name][0]._replace(variant=UPSTREAM)]:
        if own := rows_of(case, rows):
            yield case, own


def spread(rows, key, digits=2):
    """The median over seeds, then the lowest and the highest."""
    values = [float(row[key]) for row in rows if row.get(key)]
    if not values:
        return "–"
    low, middle, high = (f"{summary(values):.{digits}f}" for summary in (min, statistics.median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def markdown(lines):
    """A column that is empty below its heading is left out."""
    lines = list(zip(*(column for column in zip(*lines, strict=True) if any(column[1:])), strict=True)) or lines
    return "".join(f"| {' | '.join(line)} |\n" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


def label(name, case):
    tasks = {case.task for case in EXPERIMENTS[name]}
    return ", ".join(filter(None, [case.task * (len(tasks) > 1), case.variant]))


def each_seed(rows):
    """A run that missed its goal shows the return that it ended with, in brackets."""
    return ", ".join(
        short(int(r["solved_at"])) if r["solved_at"] else f"[{float(r['train_return']):.2f}]" for r in rows
    )


def frames_table(name, recorded):
    """A row for each case."""
    lines = [["Run", "Return", "Frames to reach it", "Each seed", "Trained for", "Return on fresh seeds", "Published"]]
    for case, rows in cases_with_rows(name, recorded):
        frames = [float(row["solved_at"] or math.inf) for row in rows]
        trained, seconds = (statistics.median(float(row[key]) for row in rows) for key in ("frames", "seconds"))
        figures = [short(statistics.median(frames)), each_seed(rows), f"{short(trained)}, {seconds:.1f} s"]
        lines.append([label(name, case), str(case.goal), *figures, spread(rows, "eval_return", 3), case.published])
    return markdown(lines)


def mean_with_interval(values, digits=3):
    low, high = interval(np.array(values)) if len(values) > 1 else (math.nan, math.nan)
    return f"{np.mean(values):.{digits}f}" + f" ({low:.{digits}f} to {high:.{digits}f})" * bool(low < high)


def returns_table(name, recorded):
    """A row for each case, at the end of its budget."""
    lines = [["Run", "Frames", "Return", "Each seed", "Published", "To reach", "Frames, each seed"]]
    for case, rows in cases_with_rows(name, recorded):
        returns = [float(row["train_return"]) for row in rows]
        times = ", ".join(short(int(row["solved_at"])) if row["solved_at"] else "–" for row in rows)
        figures = [mean_with_interval(returns), ", ".join(f"{value:.2f}" for value in returns), case.published]
        lines.append([label(name, case), short(int(rows[0]["frames"])), *figures, str(case.goal), times])
    return markdown(lines)


def bonus_table(name, recorded):
    lines = [["1,000 × the intrinsic reward a step", "Over the first tenth of the run", "Over the last tenth"]]
    for case, rows in cases_with_rows(name, recorded):
        tenths = 1000 * np.array([curve(row, "bonus") for row in rows]).reshape(len(rows), 10, -1).mean(2)
        lines.append([label(name, case), mean_with_interval(tenths[:, 0], 2), mean_with_interval(tenths[:, -1], 2)])
    return markdown(lines)


def headline_table(name, recorded):
    """A row for each method and a column for each task, with the paper's figure in brackets."""
    cells = {}
    for case, rows in cases_with_rows(name, recorded):
        mean = statistics.fmean(float(row["train_return"]) for row in rows)
        cells.setdefault(case.variant, {})[f"{case.task}, {short(case.budget)}"] = f"{mean:.2f} ({case.published})"
    return markdown([["", *next(iter(cells.values()))], *([variant, *row.values()] for variant, row in cells.items())])


def coverage_table(name, recorded):
    """A row for each case, and for each task one of random actions. They are the medians over seeds."""
    lines = {"": ["Run", "Seen", "Visited", "Interactions", "Steps"]}
    for case, rows in cases_with_rows(name, recorded):
        for who, title in {"random": f"{case.task}, random actions", "agent": label(name, case)}.items():
            values = [[float(row[f"{who} {key}"]) for row in rows if row.get(f"{who} {key}")] for key in MEASURES]
            cells = zip(values, [".0%"] * 3 + [".0f"], strict=True)
            lines[title] = [title, *(format(statistics.median(v), form) if v else "–" for v, form in cells)]
    return markdown(list(lines.values()))


def checks_table(name, recorded):
    """A column for each case."""
    cases, keys = list(cases_with_rows(name, recorded)), list(max(recorded, key=len, default=["eval_return"]))
    lines = [["", *(label(name, case) for case, _ in cases)]]
    lines += [[key, *(spread(rows, key) for _, rows in cases)] for key in keys[keys.index("eval_return") + 1 :]]
    return markdown(lines)


def methods_table(name, recorded):
    """A row for each method, and a column for each task."""
    cases, tasks = list(cases_with_rows(name, recorded)), {case.task: case.goal for case in EXPERIMENTS[name]}
    lines = [["`--model`", *(f"{task}, to {goal}" for task, goal in tasks.items()), "Frames/s", "What it sees"]]
    for model in dict.fromkeys(case.variant for case, _ in cases):
        own = {case.task: rows for case, rows in cases if case.variant == model}
        rate = statistics.median(int(row["frames"]) / float(row["seconds"]) for rows in own.values() for row in rows)
        sees = METHODS[model].summary.rpartition("; ")[2].removeprefix("sees ")
        lines.append([f"`{model}`", *(each_seed(own.get(task, [])) for task in tasks), short(rate), sees])
    return markdown(lines)


def search_table(name, recorded):
    """Each method's defaults, with the score of its first trial and of theirs."""
    firsts = {row["variant"]: row["score"] for row in recorded if row["trial"] == "1"}
    lines, best = [["`--model`", "First score", "Best score", "What differs from the start"]], best_trials()
    for model in filter(best.__contains__, METHODS):
        start = json.loads(next(row["settings"] for row in recorded if row["variant"] == model))
        changes = [f"`{k}` {v}" for k, v in json.loads(best[model]["settings"]).items() if start.get(k) != v]
        lines.append([f"`{model}`", firsts[model], best[model]["score"], ", ".join(changes)])
    return markdown(lines)


def best_trials():
    """Each method's last trial that the search kept."""
    return {row["variant"]: row for row in read("search") if row["kept"] == "True"}


TABLES = {"results": frames_table, "checks": checks_table, "methods": methods_table, "search": search_table}
TABLES |= {"returns": returns_table, "headline": headline_table, "coverage": coverage_table, "bonus": bonus_table}


def report(name, recorded):
    """What a script ends with."""
    case = EXPERIMENTS[name][0]
    kinds = [returns_table if case.updates else methods_table if name == "methods" else frames_table]
    kinds += [coverage_table if "agent seen" in recorded[0] else checks_table] * bool(case.checks)
    kinds += [bonus_table] * (name == "thesis-seven-rooms")
    return "\n".join(kind(name, recorded) for kind in kinds)


def with_current_tables(text):
    def filled(match):
        return f"{match[1]}\n{TABLES[match[2]](match[3], read(match[3]))}\n{match[4]}"

    return re.sub(r"(<!-- (\w+): ([\w-]+) -->\n).*?(<!-- end -->)", filled, text, flags=re.DOTALL)
