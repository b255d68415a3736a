"""Runs experiments, one run to a core, records them in results/, and rewrites their tables in docs/.

Run it again after an interruption, and it goes on where it stopped. To measure an experiment afresh, delete its file in
results/ and its folder in runs/.
"""

import argparse
import csv
import math
import multiprocessing
import os
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from experiments import EXPERIMENTS

import torchbeast_ext

ROOT = Path(__file__).parent.parent
FIELDS = ["task", "variant", "seed", "reached", "frames", "seconds", "train_return", "eval_return", "eval_success"]
EVAL_EPISODES = 200


def read(name):
    path = ROOT / "results" / f"{name}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def write(name, rows):
    (ROOT / "results").mkdir(exist_ok=True)
    with (ROOT / "results" / f"{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=identity))


def identity(row):
    return row["task"], row["variant"], int(row["seed"])


def take_a_core(cores):
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [cores.get()])


def run(savedir, case, seed):
    xpid = re.sub(r"\W+", "-", f"{case.task} {case.variant} {seed}")
    limits = {"total_steps": case.budget, "stop_at_return": case.goal}
    result = torchbeast_ext.train(
        env=case.env, seed=seed, savedir=savedir, xpid=xpid, resume=True, **limits | case.settings
    )
    played = torchbeast_ext.load(result).evaluate(EVAL_EPISODES, seed)
    figures = result.seconds, result.recent_return, played.mean_return, played.success_rate
    values = case.task, case.variant, seed, int(result.reached_return), result.frames, *(round(x, 3) for x in figures)
    return dict(zip(FIELDS, values, strict=True))


def complete(names, jobs):
    from torchbeast_ext.runtime.cores import usable_cores

    context = multiprocessing.get_context("spawn")
    cores, free = usable_cores()[-jobs:], context.Queue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), context, take_a_core, (free,)) as pool:
        pending = {}
        for name in names:
            done = set(map(identity, read(name)))
            for case in EXPERIMENTS[name]:
                for seed in range(1, case.seeds + 1):
                    if (case.task, case.variant, seed) not in done:
                        pending[pool.submit(run, ROOT / "runs" / name, case, seed)] = name
        for count, future in enumerate(as_completed(pending), 1):
            name, row = pending[future], future.result()
            write(name, [*read(name), row])
            print(f"{count}/{len(pending)}", name, *row.values(), flush=True)


def short(frames):
    return "not reached" if frames == math.inf else f"{frames / 1e6:.2f}M" if frames >= 1e6 else f"{frames / 1e3:.0f}k"


def table(name):
    """A row for each case. A run that missed its goal shows the return that it ended with."""
    cases = EXPERIMENTS[name]
    header = ["Task", "Variant", "Return", "Median frames", "Each seed", "Seconds", "Fresh-seed return"]
    lines = [header, ["---"] * len(header)]
    for case in cases:
        rows = [row for row in read(name) if identity(row)[:2] == (case.task, case.variant)]
        if not rows:
            continue
        frames = [int(row["frames"]) if int(row["reached"]) else math.inf for row in rows]
        each = [
            short(count) if count < math.inf else f"({float(row['train_return']):.2f} at {short(int(row['frames']))})"
            for count, row in zip(frames, rows, strict=True)
        ]
        fresh = sorted(float(row["eval_return"]) for row in rows)
        seconds = statistics.median(float(row["seconds"]) for row in rows)
        figures = [short(statistics.median(frames)), ", ".join(each), f"{seconds:.1f}"]
        lines.append([case.task, case.variant, str(case.goal), *figures, f"{fresh[0]:.2f} to {fresh[-1]:.2f}"])
    if not any(case.variant for case in cases):
        lines = [[line[0], *line[2:]] for line in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_current_tables(text):
    pattern = r"(<!-- results: ([\w-]+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda match: f"{match[1]}\n{table(match[2])}\n{match[3]}", text, flags=re.DOTALL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="The most runs at a time.")
    options = parser.parse_args()
    complete(options.names, options.jobs)
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(with_current_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    print(*map(table, options.names), sep="\n")


if __name__ == "__main__":
    main()
