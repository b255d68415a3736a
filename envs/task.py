"""What an agent needs to know of its environment, and how it reads the observations."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import Space, spaces

from torchbeast_ext.envs.fields import Field, fields_of
from torchbeast_ext.errors import UsageError

Observations = dict[str, np.ndarray]
"""[B, ...] arrays: `frame` and the fields that are read. On request: any field, or the int64 `NAME_key` of one."""

FrameKind = Literal["view", "cells", "symbols", "image", "planes", "vector", "words"]
"""What `frame` holds. It is the observation's main field, and all that a network of TorchBeast's reads.

- view: MiniGrid's egocentric view, uint8 [x, y, (object, colour, state)].
- cells: the same codes in another arrangement, such as the whole grid.
- symbols, words: as a field has them.
- image: pixels.
- planes: numbers on a grid.
- vector: all the numbers and choices of an observation that has no grid, float32 [D].
"""
_FRAME_KINDS: dict[str, FrameKind] = {"pixels": "image", "symbols": "symbols", "numbers": "planes", "words": "words"}


def _detail(default: Any) -> Any:
    """An agent can play two tasks that differ in this."""
    return field(default=default, compare=False, repr=False)


@dataclass(frozen=True)
class Task:
    observation_shape: tuple[int, ...]  # of `frame`
    num_actions: int
    kind: FrameKind
    is_minigrid: bool = False
    grid_shape: tuple[int, ...] | None = _detail(None)  # MiniGrid's
    max_steps: int | None = _detail(None)  # MiniGrid's
    others: tuple[Field, ...] = ()  # the fields that networks read beside the frame
    in_frame: tuple[Field, ...] = _detail(())  # those that the frame is made of
    on_request: tuple[Field, ...] = _detail(())  # those that no network reads by default
    first_action: int = _detail(0)  # the environment's number for action 0
    world: str = _detail("general")
    standard_actions: bool = _detail(True)  # whether a MiniGrid task's actions were seen to do what they should

    @classmethod
    def of(
        cls,
        space: Space,
        actions: Space,
        samples: Sequence[Any],
        overruled: Sequence[str],
        unread: Collection[str] = (),
    ) -> "Task":
        """From an environment's spaces and some observations. Fields in `unread` are read only if overruled."""
        if not isinstance(actions, spaces.Discrete):
            raise UsageError(f"only discrete actions are supported, and this environment has {actions}")
        found, named = fields_of(space, samples, overruled, unread), {entry.rpartition("=")[0] for entry in overruled}
        spare = [f for f in found if f.name.partition(".")[0] in unread and f.name not in named]
        spare = spare if len(spare) < len(found) else []
        read = [f for f in found if f not in spare]
        grids = sorted((f for f in read if len(f.shape) == 3), key=lambda f: (f.name != "image", f.kind != "pixels"))
        in_frame = grids[:1] or [f for f in read if f.kind != "words"] or read[:1]
        kind = _FRAME_KINDS[in_frame[0].kind] if grids or in_frame[0].kind == "words" else "vector"
        size = sum(sum(f.counts) if f.kind == "choice" else f.shape[0] for f in in_frame)
        return cls(
            (size,) if kind == "vector" else in_frame[0].shape,
            int(actions.n),
            kind,
            others=tuple(f for f in read if f not in in_frame),
            in_frame=tuple(in_frame),
            on_request=tuple(spare),
            first_action=int(actions.start),
        )

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> "Task":
        """The inverse of `dataclasses.asdict`."""
        groups = {
            name: tuple(Field(**f) for f in values.get(name, ())) for name in ("others", "in_frame", "on_request")
        }
        return cls(**{**values, **groups})

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {f.name: f for f in (*self.in_frame, *self.others, *self.on_request)}

    @property
    def frame_dtype(self) -> str:
        if self.kind in ("vector", "planes"):
            return "f4"
        return self.in_frame[0].dtype if self.in_frame else "i4" if self.kind in ("symbols", "words") else "u1"

    @cached_property
    def always_shown(self) -> list[str]:
        """Beside `frame`: the parts of a dict or a tuple that are read. MiniGrid's image is the frame alone."""
        return [f.name for f in (*self.others, *(f for f in self.in_frame if f.path and not self.is_minigrid))]

    @property
    def has_numbers(self) -> bool:
        return self.kind in ("vector", "planes") or any(f.kind == "numbers" for f in self.others)

    def offers(self, name: str) -> bool:
        return name in self.fields or name == "frame_key" or name.removesuffix("_key") in self.fields

    def sources(self, extras: Collection[str]) -> list[Field]:
        """The fields that `observations` needs in order to give these extras."""
        wanted = {name if name in self.fields else name.removesuffix("_key") for name in extras}
        wanted |= {"state"} if "frame_key" in extras else set()
        return [*self.in_frame, *self.others, *(f for f in self.on_request if f.name in wanted)]

    def observations(self, values_of: Callable[[Field], Any], extras: Collection[str]) -> Observations:
        """`values_of` gives a field's B values as the environment has them."""
        seen = {f.name: f.read(values_of(f)) for f in self.sources(extras)}
        parts = [f.flattened(seen[f.name]) if self.kind == "vector" else seen[f.name] for f in self.in_frame]
        return self.with_keys(seen | {"frame": parts[0] if len(parts) == 1 else np.hstack(parts)}, extras)

    def with_keys(self, seen: Observations, extras: Collection[str]) -> Observations:
        """The frame, the others and `extras`, out of the fields that they are made from."""
        shown = {"frame": seen["frame"], **{name: seen[name] for name in self.always_shown}}
        for name in extras:
            shown[name] = seen[name] if name in seen else self._key(name.removesuffix("_key"), seen)
        return shown

    def _key(self, name: str, seen: Observations) -> np.ndarray:
        """Beside a grid, numbers are left out of the frame's key: a clock among them would make every state new."""
        from torchbeast_ext.system.hashing import hash_rows  # Numba loads only when it is needed

        if name != "frame":
            is_cell = name == "position" and seen[name].shape[1:] == (2,) and seen[name].dtype == np.int64
            return seen[name][:, 0] << 32 | seen[name][:, 1] if is_cell else hash_rows(seen[name])
        if any(f.name == "state" for f in self.on_request):
            return hash_rows(seen["state"])
        keys = [hash_rows(seen[n]) for n in ("frame", *(f.name for f in self.others if f.kind != "numbers"))]
        return keys[0] if len(keys) == 1 else hash_rows(np.stack(keys, axis=1))

    def in_words(self) -> str:
        def described(f: Field) -> str:
            doubt = len(f.shape) == 3 and f.kind != "pixels" and len({*f.shape}) == 3 and f.shape[2] > 4
            note = f" (channels {'first' if f.axes else 'last'}, by a guess)" * doubt
            return f"{f.name} as {f.kind} {list(f.shape)}{note}"

        unread = " and ".join(f.name for f in self.on_request if f.path is not None)
        read = ", ".join(map(described, (*self.in_frame, *self.others)))
        return f"It reads {read}{f', and not {unread}' * bool(unread)}. --field NAME=KIND overrules that."


def check_finite(arrays: Observations) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            place = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
            what = "a reward" if name == "reward" else f"an observation ({name}{list(place[1:])})"
            raise NotFinite(f"the environment gave {what} of {array[place]}")


class NotFinite(ValueError):
    pass
