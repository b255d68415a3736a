"""State keys, by which visits are counted."""

from collections.abc import Collection
from typing import Any

from torchbeast_ext.envs.batch import Observations
from torchbeast_ext.hashing import hash_rows


def position_key(x: Any, y: Any) -> Any:
    return x << 32 | y


def with_keys(seen: Observations, extras: Collection[str]) -> Observations:
    """Add the keys among `extras`, and drop a grid that was drawn only for its key."""
    for name in ("frame", "grid"):
        if f"{name}_key" in extras:
            seen[f"{name}_key"] = hash_rows(seen[name])
    if "grid" not in extras:
        seen.pop("grid", None)
    return seen
