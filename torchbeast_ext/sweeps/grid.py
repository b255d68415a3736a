"""From lists of values to the settings of each run."""

import hashlib
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from torchbeast_ext.config.config_file import ABOUT, CASES, read_config
from torchbeast_ext.config.resolve import INCIDENTAL, LISTS, defaults, normalise, resolve, settings_class
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import UsageError, unknown

MAX_RUNS = 10_000
LONGEST_NAME = 120


@dataclass(frozen=True, eq=False)
class Point:
    """One run of a sweep."""

    name: str  # for its folder
    given: dict[str, Any]
    settings: Settings
    skipped: list[str]  # what was given, and its method lacks
    about: dict[str, Any]  # the config's remarks


def cases_of(given: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> list[dict[str, Any]]:
    """Each case of the config, over the file's shared settings and under the `given` ones."""
    shared = {} if config is None else read_config(config, given)
    cases = shared.pop(CASES, [{}])
    if not all(isinstance(table.get(ABOUT, {}), dict) for table in (shared, *cases)):
        raise UsageError(f"in {config}, {ABOUT} must be a table")
    return [
        normalise(shared | case) | {ABOUT: shared.get(ABOUT, {}) | case.get(ABOUT, {})} | normalise(given)
        for case in cases
    ]


def expand(cases: Sequence[Mapping[str, Any]]) -> list[Point]:
    """A run for each combination of a case's lists of values. A method skips the settings that it lacks."""
    grids = [_axes(case) for case in cases]
    if not 0 < (count := sum(math.prod(map(len, axes.values())) for axes in grids)) <= MAX_RUNS:
        raise UsageError(f"a sweep has from 1 to {MAX_RUNS:,} runs, not {count:,}")
    points = [point for case, axes in zip(cases, grids, strict=True) for point in _points(axes, case.get(ABOUT, {}))]
    known = {name for cls in {type(point.settings) for point in points} for name in cls.model_fields}
    for name in {name for point in points for name in point.skipped} - known:
        raise unknown("setting", name, known)
    distinct: dict[str, Point] = {}
    for point in points:
        distinct.setdefault(point.settings.model_dump_json(), point)
    return list(distinct.values())


def _axes(case: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    if own := case.keys() & {"xpid", "resume"}:
        raise UsageError(f"a sweep sets {own.pop()} itself. Give it a folder of its own with --savedir")
    return {
        name: value if isinstance(value, list | tuple | range) and name not in LISTS else [value]
        for name, value in case.items()
        if name != ABOUT
    }


def _points(axes: dict[str, Sequence[Any]], about: dict[str, Any]) -> Iterator[Point]:
    for values in product(*axes.values()):
        asked = dict(zip(axes, values, strict=True))
        fields = settings_class(asked).model_fields
        settings = resolve({name: value for name, value in asked.items() if name in fields})
        given = settings.model_dump(include={*asked, "env", "model", "seed"})
        named = {name: value for name, value in given.items() if name not in INCIDENTAL or len(axes[name]) > 1}
        yield Point(name_of(named), given, settings, [name for name in asked if name not in fields], about)


def notices_for(points: list[Point]) -> Iterator[str]:
    """The settings that a method skips, and those that the sweep leaves to unequal defaults."""
    skipped, values = defaultdict[str, set[str]](set), defaultdict(set)
    for point in points:
        skipped[point.settings.model].update(point.skipped)
    yield from (
        f"{model} has no {', '.join(sorted(names))}, so it skips that." for model, names in skipped.items() if names
    )
    for given in {point.settings.model: point.given for point in points}.values():
        for name, value in defaults(given).items():
            values[name].add(repr(value))
    spelled = {name for point in points for name in point.given}
    if unequal := [name for name, distinct in values.items() if len(distinct) > 1 and name not in spelled]:
        yield f"The methods' defaults differ in {', '.join(unequal)}. Set those to compare them on equal terms."


def name_of(run: Mapping[str, Any]) -> str:
    """A folder name that the same settings always get, and no others."""
    more = [f"{name}={run[name]}" for name in sorted(run.keys() - {"env", "model", "seed"})]
    whole = ",".join([run["env"], run["model"], *more, f"seed={run['seed']}"])
    name = re.sub(r"[^\w,=.-]+", "_", whole, flags=re.ASCII)[:LONGEST_NAME]
    return name if name == whole else f"{name},{hashlib.sha256(whole.encode()).hexdigest()[:8]}"
