"""The search behind each method's defaults: 8 short trials. It records them in results/search.csv.

From SEARCH_START, it tries the first seven CHANGES that apply to the method, and keeps each that raises the score by
more than MARGIN. The outcome is the method's `defaults` attribute, which is empty if no trial scored even that much.
Run it again, and it goes on where it stopped. A method whose trials come from other code is searched again.
"""

import argparse
import json
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import records

from torchbeast_ext.analysis.runs import Run, find_runs
from torchbeast_ext.bonuses.base import SEARCH_START
from torchbeast_ext.cli.shell import command
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.config.resolve import defaults
from torchbeast_ext.errors import TrainingError
from torchbeast_ext.sweeps.sweep import sweep
from torchbeast_ext.system.fingerprints import release

SEARCHED = [model for model in METHODS if model not in ("scout", "csg")]  # those two have their own pages
SEED, TRIALS, MARGIN = 100, 8, 0.02
TASKS = [("MultiRoom-N7-S4", 0.7, 300_000), ("KeyCorridorS3R2", 0.85, 600_000), ("ObstructedMaze-1Dl", 0.85, 600_000)]
BETA = "intrinsic_reward_coef"
OWN_SCALE = {"amigo": {"normalise_bonus": False, BETA: 1.0}}  # its bonus is the student's whole task
CHANGES: list[dict[str, Any]] = [
    {BETA: 3},  # times the start's
    {BETA: 0.3},
    {"discounting": 0.99},
    {"entropy_cost": 0.04},
    {"embedding": "normalised", "embedding_size": 64},
    {"bonus_learning_rate": 2e-4},
    {"shared_counts": True},
    {"max_clone_steps": 32},
    {"epochs": 4},
    {"hidden_size": 128},
    {"learning_rate": 1e-3},
    {"unroll_length": 16},
    {"use_lstm": True},
]


def score(run: Run) -> float:
    """The mean, over the budget, of the recent return as a share of the goal. It is 1 from when that is reached."""
    budget, shares = run.settings["total_steps"], np.nan_to_num(run.curve() / run.goal).clip(0, 1)
    return round((shares.mean() * run.frames + max(budget - run.frames, 0)) / max(budget, run.frames), 3)


def search(model: str, jobs: int | None) -> pd.DataFrame:
    method, known = METHODS.load(model), set(defaults({"model": model}))
    if not known & {"embedding", "gan_encoder"}:
        known -= {"bonus_learning_rate"}  # it has no networks
    shared = {"model": model, "seed": SEED, "savedir": str(records.ROOT / "runs" / "search" / release())}
    shared |= {name: method.Settings.model_fields[name].default for name in method.defaults}
    cases = [shared | {"env": f"MiniGrid-{t}-v0", "stop_at_return": goal, "total_steps": n} for t, goal, n in TASKS]
    start = {name: value for name, value in (SEARCH_START | OWN_SCALE.get(model, {})).items() if name in known}
    best, best_score, rows = start, 0.0, []
    for trial, change in enumerate([{}, *(change for change in CHANGES if change.keys() <= known)][:TRIALS], 1):
        settings = best | change | ({BETA: round(change[BETA] * start[BETA], 6)} if BETA in change else {})
        if (result := sweep([case | settings for case in cases], jobs)).failed:
            raise TrainingError(f"trial {trial} of {model} failed")
        scores = dict(zip((task for task, *_ in TASKS), map(score, runs := find_runs(result)), strict=True))
        if kept := (mean := fmean(scores.values())) > best_score + MARGIN:
            best, best_score = settings, mean
        resolved = records.digest({run.settings["env"]: records.stamp(run.settings, run.code) for run in runs})
        row = {"variant": model, "seed": SEED, "release": release(), "resolved": resolved, "trial": trial}
        rows.append(row | {"settings": json.dumps(settings), **scores, "score": round(mean, 3), "kept": kept})
    return pd.DataFrame(rows)


def best_settings() -> dict[str, Any]:
    """Of each method's last trial that the search kept."""
    kept = records.read("search").query("kept")
    return dict(zip(kept.variant, map(json.loads, kept.settings), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=SEARCHED)
    parser.add_argument("--jobs", type=int, help="The most runs at a time.")
    options = parser.parse_args()
    with command():
        for model in options.models:
            if set((done := records.read("search")).release[done.variant == model]) != {release()}:
                records.write("search", pd.concat([done[done.variant != model], search(model, options.jobs)]))
    for model, found in best_settings().items():
        print(
            model,
            json.dumps(found),
            "(not its defaults yet)" * bool(found.items() - METHODS.load(model).defaults.items()),
        )
