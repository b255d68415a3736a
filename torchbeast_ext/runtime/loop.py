"""The training loop behind `train` and every launcher."""

import copy
import math
import shlex
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torchbeast_ext.config.resolve import (
    code_of,
    normalise,
    refuse_changes,
    resolve,
    resolve_resumed,
    validate,
    validated,
)
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvSource, Levels, Task
from torchbeast_ext.errors import EnvironmentFailure, TrainingError, UsageError, within_memory
from torchbeast_ext.recent import SAMPLE
from torchbeast_ext.runtime import build, devices, distributed, threads
from torchbeast_ext.runtime.evaluation import Evaluation, evaluate
from torchbeast_ext.runtime.progress import in_words
from torchbeast_ext.runtime.recorder import Recorder
from torchbeast_ext.runtime.scores import Scores, info_columns
from torchbeast_ext.runtime.seeds import first_level_seed
from torchbeast_ext.runtime.trainer import Trainer
from torchbeast_ext.saving import checkpoint
from torchbeast_ext.saving.run_folder import checkpoint_named, saved_settings
from torchbeast_ext.system import cores, notices, randomness, replicas
from torchbeast_ext.system.signals import DeferredSignals


@dataclass(frozen=True)
class Result:
    """How a run ended. It also serves as the path of its folder."""

    path: Path
    frames: int
    seconds: float  # spent training, over all resumptions
    recent_return: float  # the mean of 100 recent episodes, or nan if too few have ended
    reached_return: bool  # whether that met `stop_at_return`

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    given: Mapping[str, Any], launcher_defaults: Mapping[str, Any] | None = None, source: EnvSource | None = None
) -> Result:
    """Train with the settings `given`, on `source` if there is one. Nothing is written until all has been checked."""
    with notices.shown(), within_memory(), ExitStack() as stack:
        stack.enter_context(build.announcing_compilation())
        stack.enter_context(distributed.joined())
        stack.enter_context(randomness.apart(with_gpu=True))
        source, settings, is_new = _prepare(given, launcher_defaults or {}, source)
        share = distributed.own_share(settings)
        agent = build.make_agent(source.task, share)
        source.check(build.request_of(agent, share))
        named = normalise(given)
        asked = validated(type(settings), settings.model_dump() | named).model_dump(include=set(named))
        placement = {"device": devices.choose(source, share, agent)}
        settings, share = settings.model_copy(update=placement), share.model_copy(update=placement)
        devices.place(agent, settings.device)
        stack.enter_context(devices.repeatable(settings.device))
        if is_new:
            agent.begin()

        recorder = stack.enter_context(closing(Recorder(settings)))
        signals = stack.enter_context(DeferredSignals())
        envs = stack.enter_context(closing(build.make_envs(source, agent, share)))
        # Python environments in this process would hold the interpreter's lock, and starve the learner.
        starves = source.engine == "gymnasium" and not (source.remote or settings.num_actors)
        overlap = settings.policy_lag > 0 and cores.capacity() > 1 and not starves and replicas.count() == 1
        stack.enter_context(
            threads.torch_threads(settings.torch_threads or threads.suitable_threads(agent.actor, overlap))
        )
        pool = stack.enter_context(threads.second_thread()) if overlap else None

        recorder.introduce(source, asked, build.unused_settings(agent, source, asked, settings))
        return _Run(Trainer(agent, envs, share, pool), source, recorder).train(signals)


def _prepare(
    given: Mapping[str, Any], launcher_defaults: Mapping[str, Any], source: EnvSource | None
) -> tuple[EnvSource, Settings, bool]:
    """The environments, the settings, and whether the run is new."""
    wanted = {**launcher_defaults, **given}
    if not (wanted.get("resume") and (flags := saved_settings(wanted))):
        if wanted.get("resume") and "env" not in wanted:
            raise UsageError(
                f"{checkpoint_named(wanted)} does not exist. Check --savedir, or give --env to start afresh"
            )
        return *build.make_factory(resolve(wanted), source), True
    saved, settings = checkpoint.load(checkpoint_named(wanted)), resolve_resumed(flags, given)
    flags = validate(flags | {"plugin": settings.plugin}).model_dump()
    refuse_changes({name: flags[name] for name in ("env", "wrapper", "view_size", "world", "field")}, dict(settings))
    source, settings = build.make_factory(settings, source, Task.from_plain(saved["task"]))
    refuse_changes(flags, settings.model_dump())
    build.check_code(saved["code"], code_of(settings, source.code), settings.env, is_named="env" in given)
    return source, settings, False


class _Run:
    def __init__(self, trainer: Trainer, source: EnvSource, recorder: Recorder) -> None:
        self.trainer, self.source, self.recorder, self.settings = trainer, source, recorder, recorder.settings
        self.scores, self.seconds = Scores(), 0.0
        self.code = code_of(self.settings, source.code)
        randomness.seed_all(self.settings.seed + 2**30, with_gpu=True)  # for users' code; ours owns its streams
        saved = None
        if (recorder.path / checkpoint.FILE_NAME).exists():
            saved = distributed.own_state(checkpoint.load(recorder.path))
            with checkpoint.restoring():
                trainer.load_state_dict(saved)
            self.scores.set_extra_state(saved["scores"])
            self.seconds = saved["seconds"]
            randomness.restore(randomness.state() | saved["random"])
        else:
            trainer.collector.reset()
        self.log_state = saved and saved["log"]

    def train(self, signals: DeferredSignals) -> Result:
        recorder, figures = self.recorder, self.recorder.final
        if self._finished() and replicas.anyone(figures is not None):
            recorder.say("The run has finished already, and is left as it is.")
            return self._result(figures)
        if self.log_state:
            recorder.say(f"Resuming from {self.trainer.frames:,} frames.")
        recorder.start(self.trainer.frames, self.code, self.log_state)
        figures = failure = None
        try:
            self._loop(signals)
        except EnvironmentFailure as error:
            failure = error
        self._save()
        try:
            figures = self._final_figures() if self._finished() else None
        except EnvironmentFailure as error:
            failure = error
        recorder.finish(figures)
        signalled = replicas.anyone(signals.received is not None)  # and no learner returns before the run is saved
        if failure and not signalled:  # or else that signal ended the servers too
            kept = "" if self.settings.disable_checkpoint else " The run is saved, and --resume goes on with it."
            raise EnvironmentFailure(f"{failure}.{kept}") from failure

        if figures and figures["return"] is not None and figures["success_rate"] is None:
            for name in ("fade", "imitation_cost"):
                if name in recorder.asked.names and getattr(self.settings, name):
                    recorder.say(f"--{name} had no effect: the task has no success. --success_return gives it one.")
        result = self._result(figures)
        verb = "Reached the return" if result.reached_return else "Finished" if self._finished() else "Stopped"
        recorder.say(
            f"{verb} after {result.frames:,} frames and {self.seconds:.1f} s: {in_words(result.recent_return)}."
        )
        if not (self._finished() or self.settings.disable_checkpoint):
            place = shlex.join(["--savedir", str(recorder.path.parent), "--xpid", recorder.path.name])
            recorder.say(f"It is saved. To go on, train with --resume {place}")
        return result

    def _result(self, figures: dict[str, Any] | None) -> Result:
        recent = figures["return"] if figures and figures["return"] is not None else self.scores.recent_return
        reached = self.scores.reached(self.settings.stop_at_return)
        return Result(self.recorder.path, self.trainer.frames, self.seconds, recent, reached)

    def _loop(self, signals: DeferredSignals) -> None:
        saved_at = time.monotonic()
        started = saved_at - self.seconds
        while not self._finished() and not replicas.anyone(signals.received is not None):
            rate = self.settings.learning_rate_at(self.trainer.frames)
            rollout, losses = self.trainer.step()
            stats = losses | rollout.stats
            total_loss = sum(value for name, value in stats.items() if name.endswith("_loss"))
            row: dict[str, Any] = {"step": self.trainer.frames, **self.scores(rollout), "total_loss": total_loss}
            if taken := stats.keys() & {*row, "seconds", "learning_rate"}:
                raise TrainingError(
                    f"the log has its own column {taken.pop()!r}. Give that loss or figure another name"
                )
            row |= stats | {"eval_return": None, "eval_success_rate": None}
            try:
                row |= self._evaluate_if_due()
            finally:
                self.seconds = time.monotonic() - started
                self.recorder.log(row | {"seconds": self.seconds, "learning_rate": rate} | info_columns(rollout.infos))
            if replicas.anyone(time.monotonic() - saved_at >= 60 * self.settings.save_interval):
                self._save()
                saved_at = time.monotonic()

    def _finished(self) -> bool:
        return self.trainer.frames >= self.settings.total_steps or self.scores.reached(self.settings.stop_at_return)

    def _evaluate_if_due(self) -> dict[str, float | None]:
        settings = self.settings
        if not settings.eval_interval or self.trainer.frames % settings.eval_interval >= settings.frames_per_rollout:
            return {}
        result = self._evaluate(settings.eval_episodes)
        return {"eval_return": result.mean_return, "eval_success_rate": result.success_rate}

    def _final_figures(self) -> dict[str, Any]:
        levels = build.request_of(self.trainer.agent, self.settings).levels
        plays = self.source.takes_seeds and len(self.scores.sample())
        figures = self.scores.final(self._evaluate(SAMPLE, levels) if plays else None)
        return {"frames": self.trainer.frames} | {name: None if math.isnan(x) else x for name, x in figures.items()}

    def _evaluate(self, episodes: int, levels: Levels | None = None) -> Evaluation:
        seed = first_level_seed(self.settings.seed, "evaluation in training")
        actor = copy.deepcopy(self.trainer.agent.actor).eval()
        task = {"wrappers": self.trainer.collector.wrappers(), "success_return": self.settings.success_return}
        return evaluate(actor, self.source, episodes, seed, levels=levels, **task)  # type: ignore[arg-type]

    def _save(self) -> None:
        if not self.settings.disable_checkpoint:
            self.recorder.save(
                distributed.state_of_all(self.trainer)
                | {
                    "flags": self.settings.model_dump(),
                    "model_state_dict": self.trainer.agent.actor.policy.state_dict(),
                    "task": asdict(self.source.task),
                    "scores": self.scores.get_extra_state(),
                    "seconds": self.seconds,
                    "random": randomness.state(with_gpu=True),
                    "code": self.code,
                }
            )
