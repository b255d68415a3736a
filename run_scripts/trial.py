"""One run of an experiment: it is trained, played, and summed up in a row."""

import os
import subprocess
import sys
from contextlib import redirect_stderr

import numpy as np

import torchbeast_ext
from torchbeast_ext.analysis.groups import find_groups
from torchbeast_ext.resolve import resolve
from torchbeast_ext.sweeps.grid import name_of

POINTS = 80  # of a recorded curve, evenly spaced up to the run's end
CURVES = {"return_curve": "return", "bonus_curve": "mean_intrinsic_rewards"}


def settings_of(case, seed):
    given = {"env": case.env, "seed": seed, "total_steps": case.budget, **case.settings}
    return given | {"model": resolve(given).model} | ({"stop_at_return": case.goal} if case.stops else {})


def folder_of(case, seed, runs):
    """Experiments that ask for the same run share it."""
    return runs / name_of(settings_of(case, seed))


def train(case, seed, runs, polybeast=False):
    path = folder_of(case, seed, runs)
    settings = settings_of(case, seed) | {"savedir": runs, "xpid": path.name}
    if polybeast:
        settings = {"preset": "none", "lr_horizon": resolve(settings).lr_horizon} | settings  # as `train` has them
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "torchbeast_ext.polybeast", "--resume", *flags]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise torchbeast_ext.TrainingError(done.stderr.strip().rpartition("\n")[2])
    else:
        with open(os.devnull, "w") as quiet, redirect_stderr(quiet):
            torchbeast_ext.train(**settings, resume=True)
    return find_groups([path])[0].runs[0]


def summary(case, seed, run):
    """From the log alone, ours or upstream's."""
    frames, returns = run.rows["frames"].to_numpy(), run.curve("return", case.updates)
    reached = frames >= run.frames_to_reach(case.goal, case.updates)
    last = min(np.searchsorted(frames, case.budget), len(frames) - 1)
    row = {"task": case.task, "variant": case.variant, "seed": seed}
    row |= {
        "solved_at": int(frames[reached.argmax()]) if reached[: last + 1].any() else "",
        "frames": int(frames[last]),
    }
    row |= {"seconds": round(run.rows["seconds"][last], 1), "train_return": round(returns[last], 4)}
    for key, column in CURVES.items() if case.updates else ():
        if column != "return" and column not in run.rows:
            continue
        points = np.interp(np.linspace(0, frames[last], POINTS + 1)[1:], frames, run.curve(column, case.updates))
        row[key] = " ".join(f"{value:.3g}" for value in points)
    return row


def trial(case, seed, runs, episodes=500, polybeast=False):
    run = train(case, seed, runs, polybeast)
    agent = torchbeast_ext.load(run.path)
    figures = {"eval_return": agent.evaluate(episodes, seed).mean_return} | (case.checks(agent) if case.checks else {})
    return summary(case, seed, run) | {key: round(float(value), 3) for key, value in figures.items()}
