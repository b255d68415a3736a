"""An observation is a set of named fields, each of one kind. This finds the fields of a space, and reads them."""

import math
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any, Literal, get_args

import numpy as np
from gymnasium import Space, spaces

from torchbeast_ext.errors import UsageError, unknown

Kind = Literal["symbols", "pixels", "words", "numbers", "choice"]
"""What a field holds:

- symbols: whole numbers that name what is in each cell of a grid, [H, W, C].
- pixels: uint8 [C, H, W].
- words: a text, as an int32 hash of each word, padded with zeros to [MAX_WORDS].
- numbers: float32, [D] or [H, W, C].
- choice: whole numbers that each name one of several things, [] or [K].

The frames of a stack are joined along C, the latest last.
"""
OVERRULINGS = (*get_args(Kind), "bounded", "flat", "ignore")
Path = tuple[str | int, ...]

MAX_WORDS = 128  # the last place stands for all the rest
SMALLEST_IMAGE = 36  # what the Atari network's convolutions need
MOST_SYMBOLS = 64  # integers that take more values in a few steps are quantities
SYMBOLS = re.compile("glyph|symbol|char|tile|semantic")  # names under which they are not
TEXTS = re.compile("message|mission|instruction|text")  # names under which bytes are a text
# Names that mean something else in a rollout. A field that has one gets an underscore after it.
TAKEN = {"frame", "frame_key", "reward", "done", "last_action", "action", "real", "practice", "stack", "key", "score"}
TAKEN |= {"episode", "place", "state_key", "marks", "ruled_out"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    shape: tuple[int, ...]  # as networks get it
    dtype: str = field(repr=False)
    # For a choice, the first value and the number of values of each element. For symbols, those of all cells.
    starts: tuple[int, ...] = field(default=(), repr=False)
    counts: tuple[int, ...] = field(default=(), repr=False)
    path: Path | None = field(default=None, repr=False, compare=False)  # in the observation; None: the world shows it
    axes: tuple[int, ...] = field(default=(), repr=False, compare=False)  # the order in which its axes are read
    divisor: float = field(default=1.0, repr=False, compare=False)

    def find(self, observation: Any) -> Any:
        """Its part of one observation, or of a batch of them."""
        return reduce(getitem, self.path or (), observation)

    def read(self, values: Any) -> np.ndarray:
        """B values as the environment gives them -> [B, *shape]."""
        if self.kind == "words":
            return np.array([word_hashes(text) for text in values], np.int32)
        array = np.array(values, self.dtype)
        if self.axes:
            array = np.ascontiguousarray(array.transpose(0, *(axis + 1 for axis in self.axes)))
        array = array.reshape(len(array), *self.shape)
        return array if self.divisor == 1 else array / np.float32(self.divisor)

    def flattened(self, array: np.ndarray) -> np.ndarray:
        """[B, *shape] -> float32 [B, D], with a choice as one-hot, as Gymnasium's `flatten` has it."""
        flat = array.reshape(len(array), -1)
        if self.kind != "choice":
            return flat.astype(np.float32, copy=False)
        parts = zip(flat.T, self.starts, self.counts, strict=True)
        return np.hstack([values[:, None] - start == np.arange(n) for values, start, n in parts]).astype(np.float32)


def word_hashes(text: Any) -> list[int]:
    """No list of words is kept, so a word that is new to a run needs nothing added."""
    if not isinstance(text, str):
        text = bytes(np.asarray(text, np.uint8)).replace(b"\0", b" ").decode(errors="replace")
    words = re.findall(r"\w+|\S", text.lower())
    words[MAX_WORDS - 1 :] = [" ".join(words[MAX_WORDS - 1 :])]
    return [zlib.crc32(word.encode(errors="replace")) >> 1 for word in words] + [0] * (MAX_WORDS - len(words))


def fields_of(space: Space, samples: Sequence[Any], overruled: Sequence[str], unread: Collection[str]) -> list[Field]:
    """Each leaf of `space`. `overruled` has entries NAME=KIND, and `*` stands for every field that none names."""
    wanted = dict(entry.rpartition("=")[::2] for entry in overruled)
    leaves = {_name(path): (path, leaf) for path, leaf in _leaves(space, ())}
    if "frame" in wanted and (wanted["frame"] != "flat" or {"image", "mission"} <= leaves.keys()):
        wanted["image" if "image" in leaves else next(iter(leaves))] = wanted.pop("frame")
    for name, how in wanted.items():
        if name not in (*leaves, "frame", "*"):
            raise unknown("field", name, leaves)
        if not re.fullmatch(rf"({'|'.join(OVERRULINGS)})(:first|:last)?", how):
            raise unknown("kind of field", how, OVERRULINGS)
    found = []
    for name, (path, leaf) in leaves.items():
        if (how := wanted.get(name, wanted.get("frame", "" if name in unread else wanted.get("*", "")))) != "ignore":
            values = [reduce(getitem, path, sample) for sample in samples]
            found.append(replace(_field(name, leaf, values, *how.partition(":")[::2]), path=path))
    if not found:
        raise UsageError("every field of the observation is ignored")
    return found


def field_like(name: str, value: Any) -> Field:
    """For an array that is passed on as it is."""
    array = np.asarray(value)
    kind: Kind = "numbers" if array.dtype.kind == "f" else "choice" if array.ndim < 2 else "symbols"
    return Field(name, kind, array.shape, "f4" if kind == "numbers" else array.dtype.str.lstrip("<|"))


def space_like(nest: Any) -> Space:
    """The widest space of arrays like these, which may be in dicts and tuples."""
    if isinstance(nest, Mapping):
        return spaces.Dict({name: space_like(part) for name, part in nest.items()})
    if isinstance(nest, tuple):
        return spaces.Tuple(map(space_like, nest))
    low, high = (0, 255) if nest.dtype == np.uint8 else (0, 1) if nest.dtype == bool else (-np.inf, np.inf)
    return spaces.Box(low, high, nest.shape, nest.dtype.type)


def _leaves(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _name(path: Path) -> str:
    name = ".".join(map(str, path)) or "observation"
    return name + "_" * (name in TAKEN)


def _field(name: str, space: Any, values: list[Any], how: str, channels: str) -> Field:
    is_text = isinstance(values[0], str)
    if not (is_text or isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)):
        raise UsageError(f"cannot read the field {name}, of {space}. Add --field {name}=ignore, or a --wrapper")
    array = np.array(values)
    if not is_text and np.dtype(space.dtype).kind != "f" and array.dtype.kind == "f" and len(space.shape) > 1:
        raise UsageError(f"the observation space says {space.dtype}, and the observations are {array.dtype}")
    is_choice = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    kind = how or ("words" if is_text else _kind(name, space, array))
    if is_text != (kind == "words") and not (kind == "words" and space.dtype == np.uint8):
        raise UsageError(f"the field {name}, of {space}, cannot be read as {kind}")
    if kind == "words":
        return Field(name, "words", (MAX_WORDS,), "i4")

    shape = space.shape
    if kind == "choice" or (kind == "flat" and is_choice):
        return Field(name, "choice", shape and (math.prod(shape),), "i8", *_ranges(space))
    if kind == "flat" or (kind == "numbers" and len(shape) not in (2, 3, 4)):
        return Field(name, "numbers", (math.prod(shape),), "f4")
    if len(shape) not in (2, 3, 4):
        raise UsageError(f"the field {name} has the shape {shape}, so it cannot be read as {kind}")
    axes, shape = _layout(shape, channels or _channels(shape[-3:], kind), kind == "pixels")
    if kind == "pixels":
        if min(shape[1:]) < SMALLEST_IMAGE:
            raise UsageError(f"pixels need sides of {SMALLEST_IMAGE} or more, and the field {name} has {shape[1:]}")
        return Field(name, "pixels", shape, "u1", axes=axes)
    if kind == "symbols":
        starts, counts = _ranges(space)
        span = (min(starts),), (max(map(sum, zip(starts, counts, strict=True))) - min(starts),)
        return Field(name, "symbols", shape, "u1" if space.dtype == np.uint8 else "i4", *span, axes=axes)
    bound = float(np.abs([space.low, space.high], dtype=float).max()) if kind == "bounded" else 1.0
    return Field(name, "numbers", shape, "f4", axes=axes, divisor=bound if 0 < bound <= 255 else 1.0)


def _kind(name: str, space: Any, values: np.ndarray) -> str:
    shape, is_bytes = space.shape, space.dtype == np.uint8
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return "choice" if len(shape) < 2 else "symbols"
    if len(shape) == 1 and is_bytes and TEXTS.search(name):
        return "words"
    if len(shape) not in (2, 3, 4) or isinstance(space, spaces.MultiBinary) or space.dtype.kind not in "iu":
        return "numbers"
    if is_bytes and space.high.max() == 255 and sorted(shape[-3:])[-2] >= SMALLEST_IMAGE:
        return "pixels"
    return "numbers" if len(np.unique(values)) > MOST_SYMBOLS and not SYMBOLS.search(name) else "symbols"


def _ranges(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low, count = space.start, space.n if isinstance(space, spaces.Discrete) else space.nvec
    else:
        bounds = (np.zeros(space.shape), 1) if isinstance(space, spaces.MultiBinary) else (space.low, space.high)
        low, high = (np.clip(np.asarray(bound, float), -(2**30), 2**30) for bound in bounds)
        count = high - low + 1
    return tuple(map(int, np.ravel(low))), tuple(map(int, np.ravel(count)))


def _channels(shape: tuple[int, ...], kind: str) -> str:
    """Gymnasium's tasks have them last, unless the shape says otherwise."""
    if len(shape) < 3:
        return "last"
    shortest = shape[0] < min(shape[1:])
    if kind in ("pixels", "bounded"):
        return "first" if shortest else "last"
    return "first" if (shape[1] == shape[2] != shape[0] and shape[2] > 4) or (shortest and shape[0] <= 4) else "last"


def _layout(shape: tuple[int, ...], channels: str, pixels: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The order in which to read the axes, and the shape that results. A fourth axis, in front, is a stack."""
    stack = len(shape) == 4
    deep = [] if len(shape) == 2 else [0] * stack + [stack + 2 * (channels == "last")]
    sides = [axis for axis in range(len(shape)) if axis not in deep]
    depth, area = math.prod(shape[axis] for axis in deep), [shape[axis] for axis in sides]
    axes, shape = ((*deep, *sides), (depth, *area)) if pixels else ((*sides, *deep), (*area, depth))
    return axes * (list(axes) != sorted(axes)), shape
