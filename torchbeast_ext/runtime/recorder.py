"""All that a run writes and says. Of several learners, the first alone does so."""

import os
from pathlib import Path
from typing import Any

from torchbeast_ext.config.resolve import defaults
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import EnvSource
from torchbeast_ext.runtime.dashboards import Dashboards
from torchbeast_ext.runtime.progress import Progress, in_words
from torchbeast_ext.saving.run_folder import Asked, RunFolder
from torchbeast_ext.system import replicas
from torchbeast_ext.system.notices import log


class Recorder:
    """Claims the run folder. `settings` gains its name."""

    def __init__(self, settings: Settings) -> None:
        self._dashboards = Dashboards(settings)
        self._progress: Progress | None = None
        self._successful = False
        self._folder = RunFolder.claim(settings) if replicas.rank() == 0 else None
        self.path = Path(os.fsdecode(replicas.each_bytes(bytes(self._folder.path) if self._folder else b"")[0]))
        self.settings = settings.model_copy(update={"xpid": self.path.name})

    @property
    def final(self) -> dict[str, Any] | None:
        return self._folder.final if self._folder else None

    def say(self, text: str) -> None:
        if self._folder:
            log.info("%s", text)

    def introduce(self, source: EnvSource, asked: dict[str, Any], unused: dict[str, str]) -> None:
        """`asked` has the settings that the user gave, and `unused` says why some of them have no effect."""
        settings, usual = self.settings, defaults(dict(self.settings))
        self.asked = Asked(asked, {name: usual.get(name) for name in unused if getattr(settings, name) == asked[name]})
        self.say(f"Training {settings.model} on {settings.env} with the {source.engine} engine, in {self.path}")
        self.say(source.task.in_words())
        for name, reason in unused.items():
            self.say(f"--{name} has no effect: {reason}.")
        if settings.device != "cpu":
            self.say("The networks run on the GPU.")

    def start(self, frames: int, code: dict[str, str], log_state: dict[str, Any] | None) -> None:
        if self._folder:
            self._folder.start(self.settings, code, log_state, self.asked)
            self._dashboards.open(self.path, self.settings, frames, self._folder.date_start)
            self._progress = Progress(frames, self.settings.total_steps)

    def log(self, row: dict[str, Any]) -> None:
        if self._folder and self._progress:
            self._folder.log(row)
            self._dashboards.log(row)
            self._progress.update(row["step"], in_words(row["recent_return"]))

    def save(self, content: dict[str, Any]) -> None:
        if self._folder:
            self._folder.save(content)

    def finish(self, figures: dict[str, Any] | None) -> None:
        """A run that stopped short has no `figures`."""
        if self._folder and self._progress:
            self._progress.close()
            self._folder.finish(figures is not None, figures)
            self._successful = figures is not None

    def close(self) -> None:
        if self._progress:
            self._progress.close()
        self._dashboards.close(self._successful)
        if self._folder:
            self._folder.release()
