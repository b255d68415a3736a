"""The search behind each method's defaults: 8 short trials. It records them in results/search.csv.

From SEARCH_START, it tries the first seven CHANGES that apply to the method, and keeps each that raises the score by
more than MARGIN. The outcome is the method's `searched` attribute, which is empty if no trial scored even that much.
Run it again, and it goes on where it stopped.
"""

import argparse
import json
import statistics
import sys
from functools import partial

import records
import tables
from cases import Case, minigrid
from trial import train

from torchbeast_ext.bonuses.base import SEARCH_START
from torchbeast_ext.registry import METHODS
from torchbeast_ext.resolve import defaults
from torchbeast_ext.sweeps.pool import call_each

SEARCHED = [model for model in METHODS if model not in ("scout", "csg")]  # those two have their own pages
SEED, TRIALS, MARGIN = 100, 8, 0.02
TASKS = [("MultiRoom-N7-S4", 0.7, 300_000), ("KeyCorridorS3R2", 0.85, 600_000), ("ObstructedMaze-1Dl", 0.85, 600_000)]
BETA = "intrinsic_reward_coef"
OWN_SCALE = {"amigo": {"normalise_bonus": False, BETA: 1.0}}  # its bonus is the student's whole task
CHANGES = [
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


def unsearched(model):
    """Settings that undo a method's searched defaults."""
    method = METHODS.load(model)
    return {name: method.Settings.model_fields[name].default for name in method.searched}


def score(model, trial, settings, task, goal, budget):
    """The mean, over the budget, of the recent return as a share of the goal. It is 1 from when that is reached."""
    case = Case(minigrid(task), goal, budget, f"{model} {trial}", {"model": model} | unsearched(model) | settings)
    result = train(case, SEED, records.ROOT / "runs" / "search")
    shares = [min(value / goal, 1) for value in result.curve()]
    area = statistics.fmean(share if share > 0 else 0 for share in shares) * result.frames
    return (area + max(budget - result.frames, 0)) / max(budget, result.frames)


def search(model):
    known = defaults({"model": model}).keys()
    if not known & {"embedding", "gan_encoder"}:
        known -= {"bonus_learning_rate"}  # it has no networks
    start = {name: value for name, value in (SEARCH_START | OWN_SCALE.get(model, {})).items() if name in known}
    best, best_score, rows = start, 0, []
    for trial, change in enumerate([{}, *(change for change in CHANGES if change.keys() <= known)][:TRIALS], 1):
        settings = best | {
            name: round(value * start[BETA], 6) if name == BETA else value for name, value in change.items()
        }
        scores = {task: round(score(model, trial, settings, task, *rest), 3) for task, *rest in TASKS}
        if kept := (mean := statistics.fmean(scores.values())) > best_score + MARGIN:
            best, best_score = settings, mean
        rows.append({"variant": model, "seed": SEED, "trial": trial, "settings": json.dumps(settings)})
        rows[-1] |= scores | {"score": round(mean, 3), "kept": kept}
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=SEARCHED)
    parser.add_argument("--jobs", type=int, help="The most runs at a time.")
    options = parser.parse_args()
    done = {row["variant"] for row in records.read("search")}
    for _, rows in call_each([partial(search, m) for m in options.models if m not in done], options.jobs):
        if isinstance(rows, Exception):
            sys.exit(str(rows))
        records.add("search", rows)
    for model, row in tables.best_trials().items():
        differs = json.loads(row["settings"]) != METHODS.load(model).searched
        print(model, row["score"], row["settings"], "(not its defaults yet)" * differs)


if __name__ == "__main__":
    main()
