"""model.tar: tensors and plain values only, replaced in one step."""

import enum
import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchbeast_ext.config.plugins import refuse_code_in
from torchbeast_ext.errors import TrainingError, UsageError, is_out_of_memory
from torchbeast_ext.saving.files import expand, write_atomically
from torchbeast_ext.saving.migrations import FORMAT_VERSION, MIGRATIONS

FILE_NAME = "model.tar"
_SCALARS: tuple[Any, ...] = (bool, int, float, str, bytes)


def encode(content: dict[str, Any]) -> memoryview:
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **_plain(content)}, buffer)
    return buffer.getbuffer()


def save(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, encode(content))


def load(run: str | os.PathLike[str], upstreams_too: bool = False) -> dict[str, Any]:
    """`run` is a run folder, or its checkpoint. One of upstream's has no `format_version`."""
    path = expand(run) if expand(run).is_file() else expand(run) / FILE_NAME
    try:
        if zipfile.is_zipfile(path):  # upstream's older files are not
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch does not look at the checksums
                    raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"there is no checkpoint at {path}") from None
    except PermissionError:
        raise
    except Exception as error:
        raise UsageError(f"{path} is damaged, or holds more than tensors and plain values") from error
    content = content if isinstance(content, dict) else {}
    if (version := content.get("format_version")) not in (None, *MIGRATIONS, FORMAT_VERSION):
        raise UsageError(f"{path} has format version {version}. Upgrade torchbeast_ext to read it")
    if not (isinstance(content.get("flags"), dict) and (version or upstreams_too)):
        raise UsageError(f"{path} was not written by torchbeast_ext")
    refuse_code_in(path.parent, content["flags"])
    with restoring():
        for older in range(version or FORMAT_VERSION, FORMAT_VERSION):
            MIGRATIONS[older](content)
    return content


@contextmanager
def restoring() -> Iterator[None]:
    """Around the loading of a checkpoint's state, which a user's own network may have outgrown."""
    try:
        yield
    except (RuntimeError, KeyError) as error:
        if isinstance(error, TrainingError) or is_out_of_memory(error):
            raise
        raise UsageError(f"the checkpoint does not fit the agent: {' '.join(str(error).split())[:300]}") from error


def _plain(value: Any) -> Any:
    """What `weights_only` reads back. An array becomes a tensor, and a subclass, such as an `IntEnum`, its base."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C"))
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().as_subclass(torch.Tensor)
    if isinstance(value, np.generic | enum.Enum):
        return _plain(value.value if isinstance(value, enum.Enum) else value.item())
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    for base in (list, tuple, set):
        if isinstance(value, base):
            return base(map(_plain, value))
    for kind in _SCALARS:
        if isinstance(value, kind):
            return kind(value)
    if value is None:
        return value
    raise TrainingError(f"a checkpoint cannot hold a {type(value).__name__}; save tensors, lists, dicts and numbers")
