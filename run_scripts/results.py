"""Runs experiments, one run to a core, and shows their tables. Run it again, and it goes on where it stopped.

The records, figures and run folders go into --out. With --publish the records are those in results/, whose runs are
skipped, and the tables and figures in docs/ are rewritten.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import figures
import records
import tables
from experiments import EXPERIMENTS
from records import PUBLISHED, ROOT, UPSTREAM
from trial import summary, trial

from torchbeast_ext import processes
from torchbeast_ext.analysis.groups import find_groups
from torchbeast_ext.cli.shell import command
from torchbeast_ext.cores import usable_cores
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.sweeps.pool import call_each

FIGURES = ROOT / "docs" / "figures"


def quick(case):
    """One seed of a tiny network, for a rollout or two."""
    settings = case.settings | {"hidden_size": 16, "batch_size": 8, "num_envs": 8}
    return case._replace(budget=1600, seeds=1, settings=settings, checks=case.checks and partial(case.checks, levels=2))


def seconds_for(name, case, seed):
    """As long as the published run took, or else the whole budget at the case's rate."""
    rows = [row for row in records.rows_of(case, records.read(name)) if row["seed"] == str(seed)]
    return float(rows[0]["seconds"]) * min(case.budget / int(rows[0]["frames"]), 1) if rows else case.budget / case.rate


def complete(experiments, folder, runs, jobs, **options):
    """Returns the number of runs that failed."""
    done = {(name, *records.identity(row)) for name in experiments for row in records.read(name, folder)}
    every = [(name, case, seed + 1) for name in experiments for case in experiments[name] for seed in range(case.seeds)]
    pending = [(name, case, seed) for name, case, seed in every if (name, case.task, case.variant, seed) not in done]
    seconds = [seconds_for(*job) for job in pending]
    minutes = max([sum(seconds) / min(jobs, len(usable_cores())), *seconds]) / 60
    time = f"{minutes / 60:,.0f} hours" if minutes > 120 else f"{minutes:.0f} minutes" if minutes > 1.5 else "a minute"
    print(f"{len(pending)} of {len(every)} runs to do: about {time}, {jobs} at a time.", file=sys.stderr)

    failures = 0
    for name in experiments:  # in turn, as two may share a run
        own = [job[1:] for job in pending if job[0] == name]
        for index, row in call_each([partial(trial, *job, runs, **options) for job in own], jobs):
            case, seed = own[index]
            if isinstance(row, Exception):
                failures, news = failures + 1, f"failed: {row}"
            else:
                records.add(name, [row], folder)
                news = f"{row['frames']:,} frames in {row['seconds']} s, return {row['train_return']:.3f}"
            print(f"{name}: {case.task}, {case.variant}, seed {seed}: {news}", file=sys.stderr)
    return failures


def record_upstream(paths, name, case, folder):
    """Upstream takes no notice of its --seed, so its runs are numbered in order."""
    case = case._replace(variant=UPSTREAM)
    runs = [run for group in find_groups(paths) for run in group.runs]
    for run in runs:
        if run.frames < case.budget or run.settings.get("env", case.env) != case.env:
            raise UsageError(f"{run.path} is not a run of {case.budget:,} frames on {case.env}")
    records.add(name, [summary(case, number, run) for number, run in enumerate(runs, 1)], folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS, metavar="NAME", help=", ".join(EXPERIMENTS))
    parser.add_argument("--jobs", type=int, default=len(usable_cores()), help="The most runs at a time.")
    parser.add_argument("--polybeast", action="store_true", help="Train through PolyBeast, with the same results.")
    parser.add_argument("--only", metavar="TEXT", default="", help="Only the runs with this in their task or name.")
    parser.add_argument("--upstream", nargs="+", metavar="RUN", help="Upstream's own runs, to show beside ours.")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "results", help="[runs/results]")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="Check the script in a minute. Its figures mean nothing.")
    mode.add_argument("--publish", action="store_true", help="Record into results/, and rewrite docs/.")
    options = parser.parse_args()
    out = options.out / ("quick" * options.quick)
    folder, runs = PUBLISHED if options.publish else out, out / "runs"
    experiments = {name: [quick(c) if options.quick else c for c in EXPERIMENTS[name]] for name in options.names}
    chosen = {name: [c for c in each if options.only in f"{c.task} {c.variant}"] for name, each in experiments.items()}
    if options.jobs < 1 or not any(chosen.values()):
        raise UsageError("--jobs must be at least 1, and --only must match a run")
    if options.upstream:
        record_upstream(options.upstream, options.names[0], experiments[options.names[0]][0], folder)

    processes.exit_on_signals()
    episodes = 2 if options.quick else 500
    failures = complete(chosen, folder, runs, options.jobs, episodes=episodes, polybeast=options.polybeast)
    for name, cases in experiments.items():
        if recorded := records.read(name, folder):
            print(f"\n## {name}\n\n{tables.report(name, recorded)}")
            print(*figures.draw(name, cases, recorded, runs, FIGURES if options.publish else out), sep="\n")
    for page in tables.PAGES if options.publish else ():
        page.write_text(tables.with_current_tables(page.read_text("utf-8")), "utf-8")
    if failures:
        raise TrainingError(f"{failures} runs failed")


if __name__ == "__main__":
    with command():
        main()
