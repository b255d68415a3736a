"""An experiment's record: a CSV file with a row for each run, stamped with the code and the settings that made it."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import csg_checks
import numpy as np
import pandas as pd

import torchbeast_ext
from torchbeast_ext.analysis.coverage import MEASURES, coverage
from torchbeast_ext.analysis.runs import RECENT, THESIS_UPDATES, Run
from torchbeast_ext.config.resolve import INCIDENTAL
from torchbeast_ext.runtime.trained import TrainedAgent
from torchbeast_ext.saving.files import write_atomically
from torchbeast_ext.sweeps import folders, grid
from torchbeast_ext.sweeps.grid import Point
from torchbeast_ext.system.fingerprints import release
from torchbeast_ext.system.notices import log

ROOT = Path(__file__).resolve().parent.parent
PUBLISHED = ROOT / "results"
EXPERIMENTS = {path.stem: path for path in sorted(Path(__file__).with_name("experiments").glob("*.toml"))}
QUICK = {"seed": 1, "total_steps": 1600, "hidden_size": 16, "batch_size": 8, "num_envs": 8}
KEY, UPSTREAM = ["task", "variant", "seed"], "upstream's code"
IN_EVERY_ROW = ["seed", "solved_at", "frames", "train_return", "eval_return"]  # any other number is a check
POINTS = 80  # of a recorded curve, evenly spaced up to the run's end
foresee = folders.Foresight()


@cache
def points_of(name: str, quick: bool = False) -> list[Point]:
    return grid.expand(grid.cases_of(QUICK if quick else {}, EXPERIMENTS[name]))


def key_of(point: Point) -> dict[str, Any]:
    task = point.settings.env.removeprefix("MiniGrid-").removesuffix("-v0")
    return {"task": task, "variant": point.about.get("label", point.settings.model), "seed": point.settings.seed}


def goal_of(point: Point) -> Any:
    return point.about.get("goal", point.settings.stop_at_return)


def plan_of(point: Point) -> dict[str, Any]:
    about = {"goal": f"{goal_of(point):g}", "published": point.about.get("published", "")}
    return key_of(point) | about | {"asked": digest(point.given)}


def digest(settings: dict[str, Any]) -> str:
    telling = {name: value for name, value in settings.items() if name not in INCIDENTAL - folders.BUDGET}
    return hashlib.sha256(json.dumps(telling, sort_keys=True).encode()).hexdigest()[:8]


def stamp(args: dict[str, Any], code: dict[str, str]) -> dict[str, str]:
    return {"release": code["release"], "resolved": digest(args | code | {"release": None})}


def read(name: str, folder: Path = PUBLISHED) -> pd.DataFrame:
    if not (path := folder / f"{name}.csv").exists():
        return pd.DataFrame(columns=[*KEY, "release", "resolved", "case"])
    return pd.read_csv(path, dtype={"release": str, "resolved": str, "case": str})


def write(name: str, rows: pd.DataFrame, folder: Path = PUBLISHED) -> None:
    (path := folder / f"{name}.csv").parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, rows.to_csv(index=False, lineterminator="\n", float_format="%.12g").encode())


def stale(points: list[Point], recorded: pd.DataFrame) -> list[Point]:
    """Those whose row is missing, or was made by other code or other settings than the present ones."""
    stamps = set(recorded[[*KEY, "release", "resolved"]].itertuples(False, None))
    return [p for p in points if (*key_of(p).values(), *stamp(**foresee(p.settings)).values()) not in stamps]


def run_of(point: Point, runs: Iterable[Run]) -> Run | None:
    """A finished run that has what the case gives, and no setting by which another case departs from that."""
    given = {"preset": None, "stop_at_return": None} | point.given
    own, cases = foresee(point.settings)["args"], (p.given for name in EXPERIMENTS for p in points_of(name))
    kin = (case for case in cases if all(case.get(name) == given[name] for name in ("env", "model", "preset")))
    departures = [(name, case[name]) for case in kin for name in case.keys() - given if case[name] != own[name]]
    fitting = (
        run
        for run in runs
        if run.final and all(run.settings.get(name) == given[name] for name in given.keys() - {"plugin"})
        if not any(run.settings.get(name) == value for name, value in departures)
    )
    return max(fitting, key=lambda run: run.code["release"] == release(), default=None)


def from_log(point: Point, run: Run) -> dict[str, Any]:
    if point.about.get("upstream_measure"):
        run = replace(run, rows=run.rows.drop(columns=RECENT, errors="ignore"), final=None)
    end, solved_at = run.figures(point.settings.total_steps), run.frames_to_reach(goal_of(point))
    row = {"solved_at": solved_at if solved_at <= end["frames"] else None, "frames": end["frames"]}
    row |= {"train_return": round(end["mean_return"], 4), "eval_return": None}
    along, curves = np.linspace(0, end["frames"], POINTS + 1)[1:], {}
    for name in point.about.get("curves", ()):
        curve = np.interp(along, run.rows["frames"], run.curve(name, None if name == "return" else THESIS_UPDATES))
        curves[f"{name} curve"] = " ".join(f"{value:.3g}" for value in curve)
        if name != "return":
            first, *_, last = 1000 * curve.reshape(10, -1).mean(1)
            row |= {"1,000 × the bonus a step, first tenth": round(first, 3), "… last tenth": round(last, 3)}
    return row | curves


def curve_of(row: pd.Series, name: str) -> pd.DataFrame:
    frames, values = np.linspace(0, row["frames"], POINTS + 1)[1:], np.array(row[f"{name} curve"].split(), float)
    return pd.DataFrame({"frames": frames, RECENT if name == "return" else name: values})


def explored(agent: TrainedAgent, levels: int = 50) -> dict[str, float]:
    found = coverage(agent, levels)
    return {f"{who} {name}": found[who][name] for who in found for name in MEASURES if found[who][name] is not None}


def from_play(point: Point, run: Run, quick: bool) -> dict[str, float]:
    """The return on fresh seeds, and the case's checks. They are kept in the run's folder."""
    checks, levels = point.about.get("checks"), 2 if quick else point.about.get("levels")
    kept = run.path / f"played-{run.frames:.0f}-{checks}-{levels}.json".replace("-None", "")
    with suppress(FileNotFoundError):
        return json.loads(kept.read_bytes())
    log.info("Playing %s", run.path)
    agent = torchbeast_ext.load(run.path, point.settings.plugin)
    figures = {"eval_return": agent.evaluate(2 if quick else 500, point.settings.seed).mean_return}
    if checks:
        check: Any = (csg_checks.CHECKS | {"coverage": explored})[checks]
        figures |= check(agent, levels) if levels else check(agent)
    figures = {name: round(float(value), 3) for name, value in figures.items()}
    write_atomically(kept, json.dumps(figures).encode())
    return figures


def rows_of(points: list[Point], runs: list[Run], quick: bool, pictures: Path) -> Iterator[dict[str, Any]]:
    for point in points:
        if run := run_of(point, runs):
            stamps = stamp(run.settings, run.code) | {"case": digest(point.given)}
            yield key_of(point) | stamps | from_log(point, run) | from_play(point, run, quick)
            if point.settings.seed == 1 and (name := point.about.get("subgoal_picture")):
                csg_checks.draw_subgoals(torchbeast_ext.load(run.path), pictures / name)
            if point.settings.seed == 1 and (name := point.about.get("coverage_picture")):
                torchbeast_ext.coverage(run.path, episodes=4, out=pictures / name)


def upstream_rows(point: Point, runs: list[Run]) -> Iterator[dict[str, Any]]:
    """Upstream takes no notice of its --seed, so its runs are numbered in order."""
    budget, env = point.settings.total_steps, point.settings.env
    for number, run in enumerate(runs, 1):
        if run.frames < budget or run.settings.get("env", env) != env:
            raise torchbeast_ext.UsageError(f"{run.path} is not a run of {budget:,} frames on {env}")
        yield key_of(point) | {"variant": UPSTREAM, "seed": number, "release": UPSTREAM} | from_log(point, run)
