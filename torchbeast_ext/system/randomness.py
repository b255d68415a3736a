"""The global random generators of Python, NumPy and torch, which users' code may draw from."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

State = dict[str, Any]


def seed_all(seed: int, with_gpu: bool = False) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    if with_gpu and (cuda := _cuda()):
        cuda.manual_seed(seed)


def state(with_gpu: bool = False) -> State:
    name, keys, *rest = np.random.get_state()
    found = {"python": random.getstate(), "numpy": (name, keys.tobytes(), *rest)}  # type: ignore[attr-defined]
    owners = {"torch": sys.modules.get("torch"), "cuda": with_gpu and _cuda()}
    return found | {name: owner.get_rng_state().numpy().tobytes() for name, owner in owners.items() if owner}


def restore(saved: State) -> None:
    name, keys, *rest = saved["numpy"]
    random.setstate(saved["python"])
    np.random.set_state((name, np.frombuffer(keys, np.uint32), *rest))  # type: ignore[arg-type]
    torch: Any = sys.modules.get("torch")
    for name, owner in {"torch": torch, "cuda": _cuda()}.items():
        if name in saved and owner:
            owner.set_rng_state(torch.frombuffer(bytearray(saved[name]), dtype=torch.uint8))


def _cuda() -> Any:
    """`torch.cuda`, if this process uses a GPU. Asking for its state would otherwise open one."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


@contextmanager
def apart(seed: int | None = None, with_gpu: bool = False) -> Iterator[None]:
    """The caller's generators are left as they were."""
    before = state(with_gpu)
    try:
        if seed is not None:
            seed_all(seed)
        yield
    finally:
        restore(before)


class Stream:
    """One owner's turns at the global generators: its draws follow from `seed`, whatever else runs in between."""

    def __init__(self, seed: int) -> None:
        with apart(seed):
            self._state = self._first = state()

    def __enter__(self) -> None:
        self._outer = state()
        restore(self._state)

    def __exit__(self, *_: object) -> None:
        self._state = state()
        restore(self._outer)

    @property
    def was_used(self) -> bool:
        return any(self._state[name] != first for name, first in self._first.items())
