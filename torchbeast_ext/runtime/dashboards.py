"""Copies of the log for TensorBoard and for Weights & Biases, on request."""

import csv
import hashlib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import TrainingError, extra_module


class Dashboards:
    """Making one checks that the libraries are installed. It writes nothing until `open`."""

    def __init__(self, settings: Settings) -> None:
        self._tensorboard = extra_module("torch.utils.tensorboard", "tensorboard") if settings.tensorboard else None
        self._wandb = extra_module("wandb", "wandb") if settings.wandb else None
        self._writer: Any = None
        self._run: _WandbRun | None = None

    def open(self, folder: Path, settings: Settings, frames: int, started: str) -> None:
        """A run that resumes at `frames` goes on in the same charts. `started` tells it from others of its name."""
        if self._tensorboard:
            self._writer = self._tensorboard.SummaryWriter(str(folder), purge_step=frames + 1, max_queue=1000)
        if self._wandb:
            self._run = _WandbRun(self._wandb, folder, settings, started)

    def log(self, row: Mapping[str, Any]) -> None:
        if self._writer:
            for name, value in _known(row).items():
                if name != "step":
                    self._writer.add_scalar(name, value, row["step"])
        if self._run:
            self._run.log(row)

    def close(self, successful: bool) -> None:
        if self._run:
            self._run.remote.finish(exit_code=0 if successful else 1)
        if self._writer:
            self._writer.close()


class _WandbRun:
    """W&B cannot take rows back, so a resumed run skips those that it has, and sends those that it lacks."""

    def __init__(self, wandb: Any, folder: Path, settings: Settings, started: str) -> None:
        key = hashlib.sha256(f"{folder.name} {started}".encode()).hexdigest()[:16]
        private = wandb.Settings(console="off", disable_git=True, x_disable_meta=True, silent=True, reinit="create_new")
        private.x_transaction_log_flush_interval = 0.01  # seconds of rows that an offline run loses if it is killed
        session = wandb.setup().settings
        agent = session.sweep_id, session.launch
        if wandb.run:  # under one of its agents, W&B gives every run the caller's id
            session.sweep_id, session.launch = None, False
        try:
            self.remote = wandb.init(
                project=settings.wandb, dir=folder, name=folder.name, id=key, resume="allow", settings=private
            )
        except wandb.Error as error:
            raise TrainingError(f"Weights & Biases: {error}") from error
        finally:
            session.sweep_id, session.launch = agent
        self.remote.config.update(settings.model_dump(), allow_val_change=True)
        self.remote.define_metric("*", step_metric="step")
        self._tally = folder / f".wandb-{key}"  # its length counts the rows sent: offline, no server can tell
        self._tally.touch()
        self._rows, self._sent = 0, self.remote.step if self.remote.resumed else self._tally.stat().st_size
        fields, log = ((folder / name).read_text("utf-8").splitlines() for name in ("fields.csv", "logs.csv"))
        for row in csv.DictReader(log[1:], next(csv.reader(fields))):
            self.log({name: float(text) for name, text in row.items() if text and name not in ("_tick", "_time")})

    def log(self, row: Mapping[str, Any]) -> None:
        self._rows += 1
        if self._rows > self._sent:
            self.remote.log(_known(row))
            os.truncate(self._tally, self._rows)


def _known(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if value is not None and not math.isnan(value)}
