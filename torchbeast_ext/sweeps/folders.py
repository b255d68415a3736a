"""Which folder each run of a sweep has, and what is left to do there."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from torchbeast_ext.config import resolve
from torchbeast_ext.config.settings import ENV_SETTINGS, Settings
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.envs.ids import find_spec
from torchbeast_ext.errors import UsageError
from torchbeast_ext.runtime import build
from torchbeast_ext.saving.files import expand
from torchbeast_ext.saving.log_file import LogText
from torchbeast_ext.saving.run_folder import LATEST
from torchbeast_ext.sweeps.grid import Point

Meta = dict[str, Any]
BUDGET = {"total_steps", "stop_at_return"}


class Foresight:
    """What meta.json would hold for a new run. Each task is started once, as some defaults depend on it."""

    def __init__(self) -> None:
        self._sources: dict[str, EnvFactory] = {}

    def __call__(self, settings: Settings) -> Meta:
        options = settings.model_dump(include=set(ENV_SETTINGS))
        if (key := json.dumps(options)) not in self._sources:
            self._sources[key] = EnvFactory(**options)
        source, settings = build.make_factory(settings, self._sources[key])
        return {"args": settings.model_dump(), "code": resolve.code_of(settings, source.code)}


def assign(points: list[Point]) -> tuple[dict[Point, Path], dict[Point, Meta]]:
    """Each run's folder, and the meta.json of those that have begun. It refuses runs of other code of the user's."""
    savedirs = {point: expand(point.settings.savedir) for point in points}
    metas = {path: meta for savedir in set(savedirs.values()) for path, meta in _runs_in(savedir).items()}
    kin = defaultdict(list)
    for path, meta in metas.items():
        kin[path.parent, *(str(meta["args"].get(name)) for name in ("env", "model", "seed"))].append(path)
    nearby = {p: kin[savedirs[p], p.settings.env, p.settings.model, str(p.settings.seed)] for p in points}
    foresee = Foresight()
    wanted = {point: foresee(point.settings) for point in points if nearby[point]}

    def agree(point: Point, path: Path, names: Any) -> bool:
        saved, args = metas[path]["args"], wanted[point]["args"]
        added_since = names - saved.keys()  # such a run has what is now the default
        usual = resolve.defaults({"model": args["model"], "preset": args["preset"]}) if added_since else {}
        return all(saved.get(name, usual.get(name)) == args[name] for name in names)

    def learned(point: Point) -> set[str]:
        return wanted[point]["args"].keys() - resolve.INCIDENTAL

    rules: list[Callable[[Point, Path], bool]] = [  # the closest match first
        lambda point, path: path.name == point.name and agree(point, path, learned(point) | BUDGET),
        lambda point, path: agree(point, path, learned(point) | BUDGET),
        lambda point, path: path.name == point.name and agree(point, path, learned(point)),
        lambda point, path: agree(point, path, learned(point)),
        # The name has all that was given, so what differs is a default that has changed since.
        lambda point, path: path.name == point.name and agree(point, path, learned(point) & point.given.keys()),
    ]
    owners: dict[Path, Point] = {}
    for fits in rules:
        for point in [point for point in wanted if nearby[point]]:
            if found := next((path for path in nearby[point] if path not in owners and fits(point, path)), None):
                _refuse_other_code(found, metas[found], wanted[point])
                owners[found], nearby[point] = point, []
    begun = {point: metas[path] for path, point in owners.items()}
    for point in (point for point in points if point not in begun):
        paths = (savedirs[point] / (point.name + f",{number}" * (number > 1)) for number in count(1))
        owners[next(path for path in paths if path not in metas and path not in owners)] = point
    folders = {point: path for path, point in owners.items()}
    return {point: folders[point] for point in points}, begun


def is_finished(path: Path, meta: Meta, settings: Settings) -> bool:
    budget, goal = meta["args"]["total_steps"], meta["args"]["stop_at_return"]
    goal_is_met = goal is not None and settings.stop_at_return is not None and settings.stop_at_return <= goal
    if meta["successful"] and settings.total_steps <= budget and (goal is None or goal_is_met):
        return True
    frames = 0
    with suppress(OSError, UsageError):  # the run itself will report it
        frames = max(filter(None, LogText(path / "logs.csv").counts("step")), default=0)
    if meta["successful"]:
        return frames >= settings.total_steps or (goal_is_met and 0 < frames < budget)
    return settings.total_steps < budget and frames >= settings.total_steps


def _runs_in(savedir: Path) -> dict[Path, Meta]:
    runs: dict[Path, tuple[Path, Meta]] = {}
    for file in sorted(savedir.glob("*/meta.json"), key=lambda file: (file.parent.is_symlink(), file)):
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            meta = json.loads(file.read_bytes())
            if file.parent.name != LATEST and meta["format_version"] and meta["args"].keys() >= BUDGET:
                runs.setdefault(file.resolve(), (file.parent, {"successful": False} | meta))
    return dict(runs.values())


def _refuse_other_code(path: Path, meta: Meta, wanted: Meta) -> None:
    if "code" not in meta:
        return
    before: Mapping[str, str] = {name: history.rpartition(" then ")[2] for name, history in meta["code"].items()}
    changed = {name for name, digest in wanted["code"].items() if before.get(name) != digest}
    entry_point = find_spec(wanted["args"]["env"]).entry_point
    if "release" in changed and str(getattr(entry_point, "__module__", entry_point)).startswith("torchbeast_ext."):
        changed -= set() if wanted["args"]["wrapper"] else {"task"}  # the task is part of the release
    if changed - {"release"}:
        what = "the code of its task" if "task" in changed else "your plugins or your own parts"
        raise UsageError(f"{what} changed since {path} was trained. Undo that, or use another --savedir")
