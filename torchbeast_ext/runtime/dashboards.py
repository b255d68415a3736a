"""Copies of the log for TensorBoard and for Weights & Biases, on request."""

import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchbeast_ext.errors import TrainingError, extra_module
from torchbeast_ext.settings import Settings


class Dashboards:
    """Making one checks that the libraries are installed. It writes nothing until `open`."""

    def __init__(self, settings: Settings) -> None:
        self._tensorboard = extra_module("torch.utils.tensorboard", "tensorboard") if settings.tensorboard else None
        self._wandb = extra_module("wandb", "wandb") if settings.wandb else None
        self._writer: Any = None
        self._run: Any = None

    def open(self, folder: Path, settings: Settings, frames: int, started: str) -> None:
        """A run that resumes at `frames` goes on in the same charts. `started` tells it from others of its name."""
        if self._tensorboard:
            self._writer = self._tensorboard.SummaryWriter(str(folder), purge_step=frames + 1, max_queue=1000)
        if self._wandb:
            name = {"name": folder.name, "id": hashlib.sha256(f"{folder.name} {started}".encode()).hexdigest()[:16]}
            private = self._wandb.Settings(console="off", disable_git=True, x_disable_meta=True, silent=True)
            try:
                self._run = self._wandb.init(
                    project=settings.wandb, dir=folder, resume="allow", settings=private, **name
                )
            except self._wandb.Error as error:
                raise TrainingError(f"Weights & Biases: {error}") from error
            self._run.config.update(settings.model_dump(), allow_val_change=True)
            self._run.define_metric("*", step_metric="step")

    def log(self, row: Mapping[str, Any]) -> None:
        if self._writer or self._run:
            values = {name: value for name, value in row.items() if value is not None and not math.isnan(value)}
            for name in values.keys() - {"step"} if self._writer else ():
                self._writer.add_scalar(name, values[name], row["step"])
            if self._run:
                self._run.log(values)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        if self._run:
            self._run.finish()
