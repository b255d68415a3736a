"""model.tar: tensors and plain values only, replaced in one step."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchbeast_ext.errors import TrainingError, UsageError
from torchbeast_ext.files import expand, write_atomically
from torchbeast_ext.plugins import refuse_code_in

FORMAT_VERSION = 1
FILE_NAME = "model.tar"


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
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"there is no checkpoint at {path}") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError, ValueError) as error:
        raise UsageError(f"{path} is damaged, or holds more than tensors and plain values") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if version is None and not (upstreams_too and isinstance(content, dict) and isinstance(content.get("flags"), dict)):
        raise UsageError(f"{path} was not written by torchbeast_ext")
    if version not in (None, FORMAT_VERSION):
        raise UsageError(f"{path} has format version {version}. Upgrade torchbeast_ext to read it")
    refuse_code_in(path.parent, content["flags"])
    return content


def _plain(value: Any) -> Any:
    """Arrays become tensors. Anything else that `weights_only` would not read back is refused before it is written."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, torch.Tensor):
        return value.cpu()
    if value is None or isinstance(value, int | float | str):
        return value
    raise TrainingError(f"a checkpoint cannot hold a {type(value).__name__}; save tensors, lists, dicts and numbers")
