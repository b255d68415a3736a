"""TorchBeast's run folder: logs.csv, fields.csv, meta.json and model.tar."""

import csv
import hashlib
import json
import os
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from torchbeast_ext.config.resolve import ADJUSTABLE, INCIDENTAL
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.errors import UsageError
from torchbeast_ext.saving import checkpoint
from torchbeast_ext.saving.files import expand, opened, write_atomically
from torchbeast_ext.saving.log_file import Layout, LogText

LATEST = "latest"


def checkpoint_named(given: Mapping[str, Any]) -> Path:
    if not given.get("xpid"):
        raise UsageError("--resume needs the --xpid of the run (latest names the newest), and --savedir its parent")
    return expand(_savedir(given)) / str(given["xpid"]) / checkpoint.FILE_NAME


def saved_settings(given: Mapping[str, Any]) -> dict[str, Any] | None:
    """The settings in the checkpoint of the run that `savedir` and `xpid` name, wherever it was made."""
    path = checkpoint_named(given)
    return checkpoint.load(path)["flags"] | {"savedir": _savedir(given)} if path.exists() else None


def _savedir(given: Mapping[str, Any]) -> str:
    return os.fspath(given.get("savedir", Settings.model_fields["savedir"].default))


class Asked(NamedTuple):
    names: Collection[str]  # of the settings that the user gave
    idle: dict[str, Any]  # the defaults of those that have no effect


class RunFolder:
    """A run's files, which one process at a time may write."""

    def __init__(self, path: Path) -> None:
        self.path, self.checkpoint_path, self._log_path = path, path / checkpoint.FILE_NAME, path / "logs.csv"
        self._lock = FileLock(path / ".lock", timeout=0)
        self._meta: dict[str, Any] = {}
        self._fields: list[str] = []
        self._rows, self._layout = 0, Layout()

    @classmethod
    def claim(cls, settings: Settings) -> "RunFolder":
        """Make and lock the folder. One that holds any results is refused, unless it is to be resumed."""
        parent = expand(settings.savedir)
        parent.mkdir(parents=True, exist_ok=True)
        path = parent / settings.xpid if settings.xpid else _new_folder(parent)
        if settings.xpid == LATEST and path.is_symlink():
            path = path.resolve()
        path.mkdir(exist_ok=True)
        folder = cls(path)
        try:
            folder._lock.acquire()
        except Timeout:
            raise UsageError(f"another process is training in {path}") from None
        try:
            folder._check_contents(settings.resume)
        except UsageError:
            folder.release()
            raise
        return folder

    def _check_contents(self, resume: bool) -> None:
        if not any((self.path / name).exists() for name in ("meta.json", "logs.csv", "model.tar")):
            return
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._meta = dict(json.loads((self.path / "meta.json").read_bytes()))
        began = any(path.exists() and path.stat().st_size for path in (self._log_path, self.checkpoint_path))
        if not resume and (began or "format_version" not in self._meta):
            raise UsageError(
                f"{self.path} already holds a run. Add --resume to go on with it, or choose another --xpid"
            )
        if self.checkpoint_path.exists():
            return
        if "format_version" not in self._meta:
            raise UsageError(f"{self.path} holds another program's run, which --resume would overwrite")
        if self._meta["successful"]:
            raise UsageError(f"{self.path} holds a finished run with no checkpoint, which --resume would overwrite")

    def start(self, settings: Settings, code: dict[str, str], log_state: dict[str, Any] | None, asked: Asked) -> None:
        """Write meta.json, and cut the log back to where the checkpoint was made."""
        state, kept = log_state or {"rows": 0, "fields": []}, b""
        if state["rows"]:
            if not self._log_path.exists():
                raise UsageError(f"{self._log_path} is missing, so the run cannot go on")
            text = LogText(self._log_path)
            kept, self._layout = text.first(state["rows"]).encode(), text.layout
        if log_state:  # a run that goes on with other code is a seed of neither
            before = self._meta.get("code") or {"release": self._meta.get("versions", {}).get("torchbeast_ext", "")}
            code = {name: _followed(before.get(name, ""), digest) for name, digest in code.items()}
        earlier = self._meta if log_state and "args" in self._meta else {}
        self._meta = {
            "args": settings.model_dump(),
            "chosen": sorted({*earlier.get("chosen", earlier.get("args", ())), *asked.names}),
            "in_effect": asked.idle | _in_effect(settings, earlier),
            "code": code,
            "date_start": self._meta.get("date_start", _now()) if log_state else _now(),
            "date_end": None,
            "env": {},  # TorchBeast stores the environment variables here, secrets included
            "format_version": checkpoint.FORMAT_VERSION,
            "git": None,
            "slurm": None,
            "successful": False,
            "versions": {name: metadata.version(name) for name in ("torchbeast_ext", "torch", "gymnasium", "minigrid")},
            "xpid": self.path.name,
        }
        self._write_meta()
        with opened(self._log_path, "ab") as file:
            file.write(kept[file.tell() :])  # the newline that an editor left off
            file.truncate(len(kept))
        self._rows = state["rows"]
        self._set_fields(state["fields"])
        link = self.path.parent / LATEST
        with suppress(OSError):  # a convenience; a real file of that name is left alone
            if link.is_symlink():
                link.unlink()
            link.symlink_to(self.path.name)

    @property
    def final(self) -> dict[str, Any] | None:
        """None unless the run has finished. Then the `frames`, `return` and `success_rate` that it ended with."""
        return self._meta.get("final", {}) if self._meta.get("successful") else None

    @property
    def date_start(self) -> str:
        return self._meta["date_start"]

    def log(self, row: dict[str, Any]) -> None:
        row = {"_tick": self._rows, "_time": time.time(), **row}
        if self._rows and "learning_rate" not in self._fields:
            del row["learning_rate"]  # a log of format 1 keeps its columns
        if new := [name for name in row if name not in self._fields]:
            self._set_fields(self._fields + new)
            if self._rows:
                write_atomically(self._log_path, LogText(self._log_path).with_header(self._layout).encode())
        with opened(self._log_path, "a", newline="", encoding="utf-8") as file:
            header = "" if self._rows else "# " + self._layout.line({name: name for name in self._fields})
            file.write(header + self._layout.line(row))
        self._rows += 1

    def save(self, content: dict[str, Any]) -> None:
        """Write the checkpoint, once the rows that it counts on are on disk."""
        with opened(self._log_path, "ab") as file:
            os.fsync(file.fileno())
        checkpoint.save(self.checkpoint_path, content | {"log": {"rows": self._rows, "fields": self._fields}})

    def finish(self, successful: bool, figures: dict[str, Any] | None) -> None:
        self._meta.update(date_end=_now(), successful=successful, final=figures)
        self._write_meta()

    def release(self) -> None:
        self._lock.release()

    def _set_fields(self, fields: list[str]) -> None:
        self._fields = list(fields)
        self._layout.place(fields)
        with opened(self.path / "fields.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerow(fields)

    def _write_meta(self) -> None:
        write_atomically(self.path / "meta.json", json.dumps(self._meta, indent=4, sort_keys=True).encode())


def _new_folder(parent: Path) -> Path:
    stem = time.strftime("torchbeast-%Y%m%d-%H%M%S")
    for attempt in count(1):
        with suppress(FileExistsError):
            (path := parent / (stem if attempt == 1 else f"{stem}-{attempt}")).mkdir()
            break
    return path


def _followed(history: str, digest: str) -> str:
    return history if history.rpartition(" then ")[2] == digest else f"{history} then {digest}".removeprefix(" then ")


def _now() -> str:
    return datetime.now().strftime("%Y-%m-%d %H:%M:%S.%f")


def _in_effect(settings: Settings, earlier: dict[str, Any]) -> dict[str, Any]:
    """Settings whose value does not tell how the run trained: one that changed on the way, or the path of weights."""
    if not earlier:
        weights = settings.explorer and checkpoint.load(settings.explorer)["model_state_dict"].values()
        digest = hashlib.sha256(b"".join(x.numpy().tobytes() for x in weights or () if hasattr(x, "numpy")))
        return {"explorer": f"{settings.explorer}+{digest.hexdigest()[:8]}"} if weights else {}
    found = dict(earlier.get("in_effect", {}))
    for name in ADJUSTABLE - INCIDENTAL:
        if (before := earlier["args"].get(name, now := getattr(settings, name))) != now:
            found[name] = f"{found.get(name, before)} then {now}"
    return found
