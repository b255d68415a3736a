"""What an environment's wrappers learn as it runs, such as the statistics of `NormalizeObservation`.

It is whatever has changed, since they were made, among their attributes that hold numbers, arrays, and containers or
plain objects of those. It is kept as JSON.
"""

import base64
import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from torchbeast_ext.errors import UsageError
from torchbeast_ext.system.notices import log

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
        self._first = self._values()

    def dump(self) -> str:
        changed = {path: value for path, value in self._values().items() if self._first.get(path) != value}
        return json.dumps(changed) if changed else ""

    def load(self, text: str, reset: Callable[[], Any]) -> None:
        """A wrapper may make some of its parts only once it has seen an observation. `reset` is called for those."""
        with _reporting_damage():
            saved = [(*path.rpartition(".")[::2], value) for path, value in json.loads(text or "{}").items()]
        if {place for place, _, _ in saved} - dict(self._owners()).keys():
            reset()
        owners = dict(self._owners())
        for place, name, value in saved:
            if place not in owners:
                log.warning("The wrappers lack %s, so its saved %s is not used.", place.partition(".")[2], name)
                continue
            with _reporting_damage():
                setattr(owners[place], name, _decoded(value, getattr(owners[place], name, None)))

    def _owners(self) -> Iterator[tuple[str, Any]]:
        for index, wrapper in enumerate(self._wrappers):
            yield from _owners(wrapper, f"{index}.{type(wrapper).__name__}", depth=2)

    def _values(self) -> dict[str, Any]:
        values = {}
        for path, owner in self._owners():
            for name, value in _attributes(owner):
                with suppress(TypeError):
                    values[f"{path}.{name}"] = _encoded(value)
        return values


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise UsageError("the wrappers' saved statistics are damaged") from error


def _owners(owner: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    """`owner` and the plain objects in it, each with its path."""
    yield path, owner
    for name, part in _attributes(owner) if depth else ():
        if hasattr(part, "__dict__") and not (callable(part) or isinstance(part, gym.Env | gym.Space | dict)):
            yield from _owners(part, f"{path}.{name}", depth - 1)


def _attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    for name, value in vars(owner).items():
        if not (isinstance(value, str) or name.startswith(("_saved_kwargs", "_cached_spec"))):
            yield name, value


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["array", value.dtype.str, list(value.shape), base64.b64encode(value.tobytes()).decode()]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return ["dict", *([_encoded(key), _encoded(x)] for key, x in value.items())]
    if isinstance(value, deque):
        return ["deque", value.maxlen, *map(_encoded, value)]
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
        case ["deque", limit, *items]:
            return deque(map(_decoded, items), limit)
        case [kind, *items]:
            return {"list": list, "tuple": tuple, "set": set}[kind](map(_decoded, items))
    return value
