"""Trains every run of a grid that is not finished yet."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium

from torchbeast_ext.config import registry
from torchbeast_ext.config.resolve import resolve
from torchbeast_ext.config.settings import ENV_SETTINGS
from torchbeast_ext.envs.engine import stock
from torchbeast_ext.envs.ids import find_spec
from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.runtime import loop
from torchbeast_ext.runtime.progress import in_words
from torchbeast_ext.sweeps import folders, grid, pool, slurm
from torchbeast_ext.system import notices
from torchbeast_ext.system.fingerprints import release
from torchbeast_ext.system.notices import log

OUTPUT = "out.log"
SECONDS_FOR_SERVERS = 120


@dataclass(frozen=True)
class Sweep:
    finished: list[Path]  # run folders, those of earlier calls included
    failed: dict[Path, str]  # with the cause

    def __iter__(self) -> Iterator[Path]:
        """So that `table` and `plot` take it."""
        return iter(self.finished)


@notices.shown()
def sweep(
    cases: Sequence[Mapping[str, Any]],
    jobs: int | None = None,
    sbatch: Mapping[str, Any] | None = None,
    polybeast: bool = False,
) -> Sweep:
    if jobs is not None and not 1 <= jobs <= grid.MAX_RUNS:
        raise UsageError(f"jobs must be from 1 to {grid.MAX_RUNS:,}, not {jobs}")
    if not all(case.get("savedir") for case in cases):
        raise UsageError("a sweep needs --savedir, the folder for its runs")
    points = grid.expand(cases)
    specs = {env: find_spec(env) for env in {point.settings.env for point in points}}
    paths, begun = folders.assign(points)
    left = [p for p in points if not (p in begun and folders.is_finished(paths[p], begun[p], p.settings))]
    log.info("%d runs, of which %d are finished already.", len(points), len(points) - len(left))
    for line in [*_notices_for_older_runs(begun), *grid.notices_for(points)]:
        log.info("%s", line)

    pending, calls = [paths[point] for point in left], []
    additions, patches = registry.additions(), stock.patches()
    for point in left:
        run = point.given | point.settings.model_dump(include=folders.BUDGET)  # in place of the saved budget
        run |= {"xpid": paths[point].name, "resume": True}
        calls.append(partial(_train, run, paths[point], polybeast, additions, specs[run["env"]], patches))
    unfinished, failed = set(pending), {}

    def show_progress() -> None:
        for path in sorted(unfinished):
            with suppress(OSError, IndexError):
                log.info("  %s: %s", path.name, (path / OUTPUT).read_text("utf-8", "replace").splitlines()[-1])

    outcomes: Iterator[pool.Outcome]
    if sbatch is None or not pending:
        outcomes = pool.call_each(calls, jobs, show_progress)
    else:
        outcomes = slurm.call_each(calls, jobs, show_progress, sbatch, pending[0].parent / ".slurm")
    with closing(outcomes):  # type: ignore[type-var]
        for number, (index, outcome) in enumerate(outcomes, 1):
            unfinished.remove(path := pending[index])
            if isinstance(outcome, TrainingError):
                failed[path], news = str(outcome), f"failed: {outcome}"
            else:
                news = f"{outcome.frames:,} frames in {outcome.seconds:.1f} s, {in_words(outcome.recent_return)}"
            log.info("[%d/%d] %s: %s", number, len(pending), path.name, news)
    return Sweep([path for path in paths.values() if path not in failed], failed)


def _notices_for_older_runs(begun: dict[grid.Point, folders.Meta]) -> Iterator[str]:
    codes = [meta.get("code", {}) for meta in begun.values()]
    if older := sum(code.get("release") != release() for code in codes):
        yield f"{older} of them come from another release. They are kept, and table and plot show them apart."
    if not all(codes) and (any(registry.additions()) or any(point.settings.plugin for point in begun)):
        yield "That release did not record your own code. If it has changed since, use another --savedir."


def _train(
    run: dict[str, Any], path: Path, polybeast: bool, additions: registry.Additions, spec: Any, patches: list[Any]
) -> loop.Result:
    """Runs in a worker, which is given what the caller registered, and any method of MiniGrid's that it replaced."""
    registry.restore(additions)
    gymnasium.registry[spec.id] = spec
    stock.apply(patches)
    path.mkdir(parents=True, exist_ok=True)
    with (path / OUTPUT).open("a", 1, "utf-8") as file, redirect_stdout(file), redirect_stderr(file):
        log.handlers, log.propagate = [logging.StreamHandler(file)], False
        log.setLevel(logging.INFO)
        return _train_from_servers(run) if polybeast else loop.train(run)


def _train_from_servers(run: dict[str, Any]) -> loop.Result:
    from torchbeast_ext.remote import addresses, servers, sources

    settings = resolve(run)
    with TemporaryDirectory() as folder:
        sockets = addresses.numbered(basename := f"unix:{folder}/env", settings.num_actors or 1, None)
        with servers.running(sockets, settings.model_dump(include=set(ENV_SETTINGS)), settings.plugin):
            source = sources.connect([basename], None, {}, SECONDS_FOR_SERVERS, SECONDS_FOR_SERVERS)
            return loop.train(run | source.settings, source=source)
