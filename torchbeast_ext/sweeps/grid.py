"""From lists of values to the settings of each run."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import Any

from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.resolve import INCIDENTAL, defaults, normalise, resolve, settings_class

MAX_RUNS = 10_000
LISTS = ("wrapper", "plugin")  # one run's value is a list already
LONGEST_NAME = 120


def expand(given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A run for each combination of the values that are given as lists. A method skips the settings that it lacks."""
    given = normalise(given)
    if own := given.keys() & {"xpid", "resume"}:
        raise UsageError(f"a sweep sets {own.pop()} itself. Give it a folder of its own with --savedir")
    axes = {
        name: value if isinstance(value, list | tuple | range) and name not in LISTS else [value]
        for name, value in given.items()
    }
    if not 0 < (count := math.prod(map(len, axes.values()))) <= MAX_RUNS:
        raise UsageError(f"a sweep has from 1 to {MAX_RUNS:,} runs, not {count:,}")

    runs, known = {}, set[str]()
    for values in product(*axes.values()):
        run = dict(zip(axes, values, strict=True))
        fields = settings_class(run).model_fields
        known.update(fields)
        run = {name: value for name, value in run.items() if name in fields}
        checked = resolve(run).model_dump()
        run = {name: checked[name] for name in [*run, "env", "model", "seed"]}
        named = {name: value for name, value in run.items() if name not in INCIDENTAL or len(axes[name]) > 1}
        runs[name_of(named)] = run
    for name in axes.keys() - known:
        raise unknown("setting", name, known)
    return [run | {"xpid": xpid, "resume": True} for xpid, run in runs.items()]


def unequal_defaults(runs: list[dict[str, Any]]) -> list[str]:
    """The settings that two of the methods have, with other defaults, and that the sweep does not set."""
    values = defaultdict(set)
    for run in {run["model"]: run for run in runs}.values():
        for name, value in defaults(run).items():
            values[name].add(repr(run.get(name, value)))
    return [name for name, distinct in values.items() if len(distinct) > 1 and not any(name in run for run in runs)]


def name_of(run: Mapping[str, Any]) -> str:
    """A folder name that the same settings always get, and no others."""
    more = [f"{name}={run[name]}" for name in sorted(run.keys() - {"env", "model", "seed"})]
    whole = ",".join([run["env"], run["model"], *more, f"seed={run['seed']}"])
    name = re.sub(r"[^\w,=.-]+", "_", whole, flags=re.ASCII)[:LONGEST_NAME]
    return name if name == whole else f"{name},{hashlib.sha256(whole.encode()).hexdigest()[:8]}"
