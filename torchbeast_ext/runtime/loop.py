"""The training loop behind `train` and every launcher."""

import copy
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torchbeast_ext.envs.batch import Levels
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.resolve import refuse_changes, resolve, resolve_resumed
from torchbeast_ext.runtime import build, checkpoint, cores
from torchbeast_ext.runtime.evaluation import evaluate
from torchbeast_ext.runtime.progress import Progress
from torchbeast_ext.runtime.run_folder import RunFolder, saved_settings
from torchbeast_ext.runtime.scores import Scores
from torchbeast_ext.runtime.seeds import first_level_seed
from torchbeast_ext.runtime.signals import DeferredSignals
from torchbeast_ext.runtime.trainer import Trainer
from torchbeast_ext.settings import Settings

log = logging.getLogger("torchbeast_ext")


@dataclass(frozen=True)
class Result:
    """How a run ended. It also serves as the path of its folder."""

    path: Path
    frames: int
    seconds: float  # spent training, over all resumptions
    recent_return: float  # the mean of the last 100 episodes
    reached_return: bool  # whether that met `stop_at_return`

    def __fspath__(self) -> str:
        return str(self.path)


def train(given: Mapping[str, Any], launcher_defaults: Mapping[str, Any] | None = None) -> Result:
    """Train with the settings `given`. Nothing is written until all of them have been checked."""
    with ExitStack() as stack:
        stack.enter_context(build.announcing_compilation())
        factory, settings = _prepare(given, launcher_defaults or {})
        agent = build.make_agent(factory.task, settings)
        folder = RunFolder.claim(settings)
        stack.callback(folder.release)
        signals = stack.enter_context(DeferredSignals())

        workers = settings.num_actors if factory.engine == "gymnasium" else 0
        envs = factory.batch(settings.num_envs, agent.extras, _fixed_levels(settings), workers)
        stack.enter_context(closing(envs))
        # Python environments in this process would hold the interpreter's lock, and starve the learner.
        starves = factory.engine == "gymnasium" and not workers
        overlap = settings.policy_lag > 0 and len(cores.usable_cores()) > 1 and not starves
        threads = settings.torch_threads or cores.suitable_threads(agent.actor, overlap)
        stack.enter_context(cores.torch_threads(threads))
        stack.enter_context(torch.random.fork_rng([]))
        pool = stack.enter_context(cores.second_thread()) if overlap else None

        settings = settings.model_copy(update={"xpid": folder.path.name})
        _introduce(settings, factory, folder)
        return _Run(Trainer(agent, envs, settings, pool), factory, folder).train(signals)


def _prepare(given: Mapping[str, Any], launcher_defaults: Mapping[str, Any]) -> tuple[EnvFactory, Settings]:
    wanted = {**launcher_defaults, **given}
    if not (wanted.get("resume") and (saved := saved_settings(wanted))):
        return build.make_factory(resolve(wanted))
    factory, settings = build.make_factory(resolve_resumed(saved, given))
    refuse_changes(saved, settings.model_dump())
    return factory, settings


def _fixed_levels(settings: Settings) -> Levels | None:
    first = first_level_seed(settings.seed, "fixed levels") if settings.env_seed is None else settings.env_seed
    return Levels(first, settings.num_levels) if settings.num_levels else None


def _introduce(settings: Settings, factory: EnvFactory, folder: RunFolder) -> None:
    log.info("Training %s on %s with the %s engine, in %s", settings.model, settings.env, factory.engine, folder.path)
    if factory.engine == "compiled" and settings.num_actors:
        log.info("--num_actors has no effect: the compiled engine steps all the environments at once.")
    if factory.ignores_mission:
        log.info("The agent sees the image alone: the task's mission text is ignored.")


class _Run:
    def __init__(self, trainer: Trainer, factory: EnvFactory, folder: RunFolder) -> None:
        self.trainer, self.factory, self.folder, self.settings = trainer, factory, folder, trainer.settings
        self.scores, self.seconds = Scores(), 0.0
        torch.manual_seed(self.settings.seed + 2**30)  # for users' networks; ours own their generators
        saved = checkpoint.load(folder.checkpoint_path) if folder.checkpoint_path.exists() else None
        if saved:
            trainer.load_state_dict(saved)
            self.scores.set_extra_state(saved["scores"])
            self.seconds = saved["seconds"]
            torch.set_rng_state(saved["rng_state"])
            log.info("Resuming from %s frames.", f"{trainer.frames:,}")
        else:
            trainer.collector.reset()
        folder.start(self.settings, saved and saved["log"])

    def train(self, signals: DeferredSignals) -> Result:
        trainer, settings = self.trainer, self.settings
        saved_at = time.monotonic()
        started = saved_at - self.seconds
        with closing(Progress(trainer.frames, settings.total_steps)) as progress:
            while not self._finished() and signals.received is None:
                rollout, losses = trainer.step()
                stats = losses | rollout.stats
                total_loss = sum(value for name, value in stats.items() if name.endswith("_loss"))
                row = {"step": trainer.frames, **self.scores.add(rollout), "total_loss": total_loss, **stats}
                evaluation = self._evaluate_if_due()
                self.seconds = time.monotonic() - started
                self.folder.log({**row, **evaluation, "seconds": self.seconds})
                progress.update(trainer.frames, self.scores.recent_return)
                if time.monotonic() - saved_at >= 60 * settings.save_interval:
                    self._save()
                    saved_at = time.monotonic()
        self._save()
        self.folder.finish(successful=self._finished())

        recent, reached = self.scores.recent_return, self.scores.reached(settings.stop_at_return)
        verb = "Reached the return" if reached else "Finished" if self._finished() else "Stopped"
        log.info("%s after %s frames and %.1f s: return %.3f.", verb, f"{trainer.frames:,}", self.seconds, recent)
        return Result(self.folder.path, trainer.frames, self.seconds, recent, reached)

    def _finished(self) -> bool:
        return self.trainer.frames >= self.settings.total_steps or self.scores.reached(self.settings.stop_at_return)

    def _evaluate_if_due(self) -> dict[str, float | None]:
        settings = self.settings
        if not settings.eval_interval or self.trainer.frames % settings.eval_interval >= settings.frames_per_rollout:
            return {"eval_return": None, "eval_success_rate": None}
        seed = first_level_seed(settings.seed, "evaluation in training")
        actor = copy.deepcopy(self.trainer.agent.actor).eval()
        with torch.random.fork_rng([]):
            result = evaluate(actor, self.factory, settings.eval_episodes, seed)
        return {"eval_return": result.mean_return, "eval_success_rate": result.success_rate}

    def _save(self) -> None:
        if not self.settings.disable_checkpoint:
            self.folder.save(
                self.trainer.state_dict()
                | {
                    "flags": self.settings.model_dump(),
                    "model_state_dict": self.trainer.agent.actor.policy.state_dict(),
                    "task": vars(self.factory.task),
                    "scores": self.scores.get_extra_state(),
                    "seconds": self.seconds,
                    "rng_state": torch.get_rng_state(),
                }
            )
