"""What an environment's wrappers learn as it runs, such as the statistics of `NormalizeObservation`.

It is whatever has changed, since they were made, among their attributes that hold numbers, arrays, and containers or
plain objects of those. It is kept as JSON.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from torchbeast_ext.errors import UsageError

FREEZE = "update_running_mean"  # Gymnasium's switch


class WrapperState:
    def __init__(self, env: gym.Env, frozen: bool) -> None:
        self._wrappers = []
        while isinstance(env, gym.Wrapper):
            if frozen and hasattr(env, FREEZE):
                setattr(env, FREEZE, False)
            if hasattr(env, FREEZE) or not type(env).__module__.startswith(("gymnasium.", "torchbeast_ext.")):
                self._wrappers.append(env)
            env = env.env
        self._first = {path: value for path, _, _, value in self._attributes()}

    def dump(self) -> str:
        changed = {path: value for path, _, _, value in self._attributes() if self._first.get(path) != value}
        return json.dumps(changed) if changed else ""

    def load(self, text: str) -> None:
        try:
            saved = json.loads(text or "{}")
            for path, owner, name, _ in list(self._attributes()):
                if path in saved:
                    setattr(owner, name, _decoded(saved[path], getattr(owner, name)))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise UsageError("the wrappers' saved statistics are damaged") from error

    def _attributes(self) -> Iterator[tuple[str, Any, str, Any]]:
        for index, wrapper in enumerate(self._wrappers):
            yield from _attributes(wrapper, f"{index}.{type(wrapper).__name__}", depth=2)


def _attributes(owner: Any, path: str, depth: int) -> Iterator[tuple[str, Any, str, Any]]:
    """Each with its path, its owner, its name and its encoded value."""
    for name, value in vars(owner).items():
        if name.startswith(("_saved_kwargs", "_cached_spec")):
            continue
        with suppress(TypeError):
            yield f"{path}.{name}", owner, name, _encoded(value)
            continue
        if depth and hasattr(value, "__dict__") and not (callable(value) or isinstance(value, gym.Env | gym.Space)):
            yield from _attributes(value, f"{path}.{name}", depth - 1)


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["array", value.dtype.str, list(value.shape), base64.b64encode(value.tobytes()).decode()]
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, dict):
        return ["dict", *([key if isinstance(key, str) else _encoded(key), _encoded(x)] for key, x in value.items())]
    if type(value) in (list, tuple, set):
        return [type(value).__name__, *map(_encoded, value)]
    raise TypeError


def _decoded(value: Any, like: Any = None) -> Any:
    match value:
        case ["array", dtype, shape, data]:
            return np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()[()]
        case ["dict", *pairs]:
            table = like if isinstance(like, dict) else {}  # it may be a Counter or a defaultdict
            table.clear()
            table.update({_decoded(key): _decoded(item) for key, item in pairs})
            return table
        case [kind, *items]:
            return {"list": list, "tuple": tuple, "set": set}[kind](map(_decoded, items))
    return value
