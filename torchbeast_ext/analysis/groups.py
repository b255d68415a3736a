"""A group is distinct seeds of the same settings and the same code."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from torchbeast_ext.analysis.runs import RECENT, Paths, Run, find_runs
from torchbeast_ext.config.resolve import INCIDENTAL
from torchbeast_ext.errors import UsageError
from torchbeast_ext.system import notices
from torchbeast_ext.system.notices import log

IGNORED = {"seed", "run_id", "engine", "disable_checkpoint", *INCIDENTAL}
CODE = {"release": "release", "task": "task_code", "parts": "own_code"}  # as tables name meta.json's `code`
BEYOND_THE_VIEW = {
    ("count_key", "grid"): "counts visits by the whole grid",
    ("count_key", "position"): "counts visits by the agent's true position",
    ("change", "panorama"): "counts changes in all four directions",
    ("use_fullobs_policy", True): "has a policy that sees the whole grid",
    ("use_fullobs_intrinsic", True): "has a bonus that sees the whole grid",
}


@dataclass(frozen=True)
class Group:
    task: str
    label: str
    runs: list[Run]


@notices.shown()
def find_groups(paths: Paths) -> list[Group]:
    alike = defaultdict(list)
    for run in find_runs(paths):
        alike[json.dumps(_identity(run), sort_keys=True) if run.settings else str(run.path)].append(run)
    firsts, groups, taken = [runs[0] for runs in alike.values()], [], Counter[tuple[str, str]]()
    for runs in alike.values():
        task, label = str(runs[0].settings.get("env", "")), _label(runs[0], firsts)
        taken[task, label] += 1
        groups.append(Group(task, label + f" ({taken[task, label]})" * (taken[task, label] > 1), _distinct(runs)))
    return sorted(groups, key=lambda group: (group.task, group.label))


@notices.shown()
def compared_groups(paths: Paths, updates: int | None) -> list[Group]:
    """The groups, with a notice of what is unequal between those of one task."""
    if updates is not None and updates < 1:
        raise UsageError(f"updates must be at least 1, not {updates}")
    groups, by_task = find_groups(paths), defaultdict(list)
    for group in groups:
        by_task[group.task].append(group)
    for line in dict.fromkeys(line for rivals in by_task.values() if rivals[1:] for line in _inequalities(rivals)):
        log.info("%s", line)
    return groups


def results(paths: Paths) -> pd.DataFrame:
    """A row for each run that counts in its group."""
    rows = []
    for group in find_groups(paths):
        for run in group.runs:
            row = {"path": run.path, "task": group.task, "method": group.label, "seed": run.seed, **run.figures()}
            row |= {column: run.code.get(name) for name, column in CODE.items()}
            rows.append(row | {name: value for name, value in run.settings.items() if name not in row})
    return pd.DataFrame(rows)


def interval(samples: np.ndarray) -> tuple[Any, Any]:
    """Student's 95% interval of the mean over the first axis, which needs two samples."""
    margin = stdtrit(len(samples) - 1, 0.975) * samples.std(0, ddof=1) / np.sqrt(len(samples))
    return samples.mean(0) - margin, samples.mean(0) + margin


def _identity(run: Run) -> dict[str, Any]:
    settings = {name: value for name, value in (run.settings | run.in_effect).items() if name not in IGNORED}
    return settings | {column: run.code[name] for name, column in CODE.items() if run.code.get(name)}


def _distinct(runs: list[Run]) -> list[Run]:
    """Of two runs of one seed, the shorter is the start of the longer."""
    longest: dict[int | Run, Run] = {}
    for run in sorted(runs, key=lambda run: (-run.frames, run.final is None)):
        if (kept := longest.setdefault(run if run.seed is None else run.seed, run)) is not run:
            log.info("%s repeats the seed and the settings of %s, which counts in its place.", run.path, kept.path)
    return sorted(longest.values(), key=lambda run: (run.seed or 0, run.path))


def _label(run: Run, others: list[Run]) -> str:
    """The method, and what tells it from its other groups on the task. A bare log has its own name."""
    if not run.settings:
        namesakes = sum(other.path.stem == run.path.stem for other in others if not other.settings)
        return run.path.stem if namesakes == 1 and run.path.name != "logs.csv" else str(run.path)
    own, telling = _identity(run), []
    rivals = [_identity(o) for o in others if all(o.settings.get(n) == own.get(n) for n in ("env", "model"))]
    for name in ["preset", *sorted(own.keys() - {"preset", *CODE.values()}), *CODE.values()]:
        if any(rival.get(name) != own.get(name) for rival in rivals):
            telling += [f"{name}={own[name]}"] if name in own else []
            if name in ("preset", "release"):  # each accounts for the other differences
                rivals = [rival for rival in rivals if rival.get(name) == own.get(name)]
    return ", ".join([own["model"], *telling])


def _inequalities(groups: list[Group]) -> Iterator[str]:
    """What the labels do not say."""
    holders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        run = group.runs[0]
        measure = "100 episodes" if RECENT in run.rows else "upstream's mean over rows"
        facts = _identity(run) | {"stop_at_return": run.goal} if run.settings else {}
        for name, value in (facts | ({"the return's window": measure} if run.frames else {})).items():
            holders[name][str(value)].append(group.label)
    for name, by_value in holders.items():
        is_labelled = all(f"{name}={value}" in label for value, labels in by_value.items() for label in labels)
        if len(by_value) > 1 and name != "model" and not is_labelled:
            sides = (f"{value} for {' and '.join(labels)}" for value, labels in by_value.items())
            yield f"Unequal {name}: {'; '.join(sides)}."
    for group in groups:
        settings = group.runs[0].settings
        for (name, value), words in BEYOND_THE_VIEW.items():
            if settings.get(name) == value:
                yield f"{group.label} {words} ({name})."
