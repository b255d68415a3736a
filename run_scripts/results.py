"""Runs experiments, one run to a core, records them in results/, and rewrites their tables in docs/.

Run it again after an interruption, and it goes on where it stopped. To measure an experiment afresh, delete its file in
results/ and its folder in runs/.
"""

import argparse
import csv
import json
import math
import os
import re
import statistics
import sys
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

from experiments import EXPERIMENTS

import torchbeast_ext
from torchbeast_ext.registry import METHODS
from torchbeast_ext.sweeps.pool import call_each

ROOT = Path(__file__).parent.parent
EVAL_EPISODES = 500


def read(name):
    path = ROOT / "results" / f"{name}.csv"
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def write(name, rows):
    (ROOT / "results").mkdir(exist_ok=True)
    with (ROOT / "results" / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(max(rows, key=len)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=identity))


def identity(row):
    return row.get("task"), row["variant"], int(row["seed"])


def train(name, case, seed):
    place = {"savedir": ROOT / "runs" / name, "xpid": re.sub(r"\W+", "-", f"{case.task} {case.variant} {seed}")}
    limits = {"total_steps": case.budget, "stop_at_return": None if case.checks else case.goal}
    with open(os.devnull, "w") as quiet, redirect_stderr(quiet):
        return torchbeast_ext.train(env=case.env, seed=seed, resume=True, **place, **limits, **case.settings)


def run(job):
    name, case, seed = job
    result = train(name, case, seed)
    with (result.path / "logs.csv").open() as file:
        full_windows = (row for row in csv.DictReader(file) if int(row["episodes"]) >= 100)
        solved_at = next((row["step"] for row in full_windows if float(row["recent_return"]) >= case.goal), "")
    agent = torchbeast_ext.load(result)
    played = agent.evaluate(EVAL_EPISODES, seed)
    figures = {"seconds": result.seconds, "train_return": result.recent_return, "eval_return": played.mean_return}
    figures |= case.checks(agent) if case.checks else {}
    row = {"task": case.task, "variant": case.variant, "seed": seed, "solved_at": solved_at, "frames": result.frames}
    return name, row | {key: round(float(value), 3) for key, value in figures.items()}


def complete(names, jobs):
    done = {(name, *identity(row)) for name in names for row in read(name)}
    every = ((name, case, seed) for name in names for case in EXPERIMENTS[name] for seed in range(1, case.seeds + 1))
    pending = [(name, case, seed) for name, case, seed in every if (name, case.task, case.variant, seed) not in done]
    for count, (index, outcome) in enumerate(call_each([partial(run, job) for job in pending], jobs), 1):
        if isinstance(outcome, Exception):
            sys.exit(f"{pending[index]}: {outcome}")
        name, row = outcome
        write(name, [*read(name), row])
        print(f"{count}/{len(pending)}", name, *row.values(), flush=True)


def short(frames):
    return "not reached" if frames == math.inf else f"{frames / 1e6:.2f}M" if frames >= 1e6 else f"{frames / 1e3:.0f}k"


def cases_with_rows(name):
    for case in EXPERIMENTS[name]:
        if rows := [row for row in read(name) if identity(row)[:2] == (case.task, case.variant)]:
            yield case, rows


def spread(rows, key, digits=2):
    """The median over seeds, then the lowest and the highest."""
    values = [float(row[key]) for row in rows if row.get(key)]
    if not values:
        return "–"
    low, middle, high = (f"{summary(values):.{digits}f}" for summary in (min, statistics.median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def markdown(lines):
    return "".join(f"| {' | '.join(line)} |\n" for line in [lines[0], ["---"] * len(lines[0]), *lines[1:]])


def label(name, case):
    tasks = {case.task for case in EXPERIMENTS[name]}
    return ", ".join(filter(None, [case.task * (len(tasks) > 1), case.variant]))


def each_seed(rows):
    """A run that missed its goal shows the return that it ended with, in brackets."""
    return ", ".join(
        short(int(r["solved_at"])) if r["solved_at"] else f"[{float(r['train_return']):.2f}]" for r in rows
    )


def frames_table(name):
    """A row for each case."""
    lines = [["Run", "Return", "Frames to reach it", "Each seed", "Trained for", "Return on fresh seeds"]]
    for case, rows in cases_with_rows(name):
        frames = [float(row["solved_at"] or math.inf) for row in rows]
        trained, seconds = (statistics.median(float(row[key]) for row in rows) for key in ("frames", "seconds"))
        figures = [short(statistics.median(frames)), each_seed(rows), f"{short(trained)}, {seconds:.1f} s"]
        lines.append([label(name, case), str(case.goal), *figures, spread(rows, "eval_return", 3)])
    return markdown(lines)


def checks_table(name):
    """A column for each case."""
    cases, keys = list(cases_with_rows(name)), list(max(read(name), key=len, default=["eval_return"]))
    lines = [["", *(label(name, case) for case, _ in cases)]]
    lines += [[key, *(spread(rows, key) for _, rows in cases)] for key in keys[keys.index("eval_return") + 1 :]]
    return markdown(lines)


def methods_table(name):
    """A row for each method, and a column for each task."""
    cases, tasks = list(cases_with_rows(name)), {case.task: case.goal for case in EXPERIMENTS[name]}
    lines = [["`--model`", *(f"{task}, to {goal}" for task, goal in tasks.items()), "Frames/s", "What it sees"]]
    for model in dict.fromkeys(case.variant for case, _ in cases):
        own = {case.task: rows for case, rows in cases if case.variant == model}
        rate = statistics.median(int(row["frames"]) / float(row["seconds"]) for rows in own.values() for row in rows)
        sees = METHODS[model].summary.rpartition("; ")[2].removeprefix("sees ")
        lines.append([f"`{model}`", *(each_seed(own.get(task, [])) for task in tasks), short(rate), sees])
    return markdown(lines)


def search_table(name):
    """Each method's defaults, with the score of its first trial and of theirs."""
    firsts = {row["variant"]: row["score"] for row in read(name) if row["trial"] == "1"}
    lines, best = [["`--model`", "First score", "Best score", "What differs from the start"]], best_trials()
    for model in filter(best.__contains__, METHODS):
        start = json.loads(next(row["settings"] for row in read(name) if row["variant"] == model))
        changes = [f"`{k}` {v}" for k, v in json.loads(best[model]["settings"]).items() if start.get(k) != v]
        lines.append([f"`{model}`", firsts[model], best[model]["score"], ", ".join(changes)])
    return markdown(lines)


def best_trials():
    """Each method's last trial that the search kept."""
    return {row["variant"]: row for row in read("search") if row["kept"] == "True"}


TABLES = {"results": frames_table, "checks": checks_table, "methods": methods_table, "search": search_table}


def with_current_tables(text):
    def filled(match):
        return f"{match[1]}\n{TABLES[match[2]](match[3])}\n{match[4]}"

    return re.sub(r"(<!-- (\w+): ([\w-]+) -->\n).*?(<!-- end -->)", filled, text, flags=re.DOTALL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--jobs", type=int, help="The most runs at a time.")
    options = parser.parse_args()
    complete(options.names, options.jobs)
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(with_current_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    print(*((methods_table if name == "methods" else frames_table)(name) for name in options.names), sep="\n")


if __name__ == "__main__":
    main()
