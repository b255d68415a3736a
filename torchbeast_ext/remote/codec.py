"""Arrays to and from messages. Whatever is decoded is checked, and a fault in it raises `Malformed`."""

import functools
import json
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from pydantic import TypeAdapter, ValidationError

from torchbeast_ext.envs.batch import Levels, Request, Step, with_rows
from torchbeast_ext.envs.engine.state import WORLD
from torchbeast_ext.envs.task import Observations, Task
from torchbeast_ext.remote.protocol import MAX_STEP_BYTES, messages
from torchbeast_ext.worlds.minigrid.world import are_codes, coded

MAX_AXES, MAX_DEPTH, MAX_LEAVES = 8, 8, 256
MAX_ACTIONS = 2**16
# By NumPy's type numbers on 64-bit Linux.
DTYPES = {0: "?", 1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 8: "<u8", 9: "<i8", 7: "<i8"}
DTYPES |= {11: "<f4", 12: "<f8", 23: "<f2"}
TYPES = {"b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4"}  # of a field
_NUMBERS = {np.dtype(dtype): number for number, dtype in DTYPES.items()}


class Malformed(ValueError):
    """The peer sent what the protocol does not allow."""


def parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise Malformed(f"a message is not a valid {kind.DESCRIPTOR.name}") from error


def array_from(data: bytes, dtype: str, shape: Sequence[int]) -> np.ndarray:
    if len(data) != (size := math.prod(shape) * np.dtype(dtype).itemsize):
        raise Malformed(f"an array of shape {list(shape)} has {len(data):,} bytes, not {size:,}")
    flat = np.frombuffer(data, np.uint8) != 0 if dtype == "?" else np.frombuffer(data, dtype).copy()
    return flat.reshape(shape)


def encode_array(array: np.ndarray) -> Any:
    """An `ArrayNest` of one leaf."""
    return messages.ArrayNest(array={"dtype": _NUMBERS[array.dtype], "shape": array.shape, "data": array.tobytes()})


def decode_nest(nest: Any) -> Any:
    """An array, or tuples and dicts of them."""
    leaves = 0

    def decode(nest: Any, depth: int) -> Any:
        nonlocal leaves
        if depth > MAX_DEPTH or leaves >= MAX_LEAVES:
            raise Malformed(f"a nest has over {MAX_DEPTH} levels or {MAX_LEAVES} arrays")
        if nest.HasField("array"):
            leaf, leaves = nest.array, leaves + 1
            if leaf.dtype not in DTYPES:
                raise Malformed(f"an array has the dtype number {leaf.dtype}")
            return array_from(leaf.data, DTYPES[leaf.dtype], _checked_shape(leaf.shape))
        if nest.vector:
            return tuple(decode(part, depth + 1) for part in nest.vector)
        if not nest.map:
            raise Malformed("a nest is empty")
        return dict(sorted({str(entry.key): decode(entry.value, depth + 1) for entry in nest.map}.items()))

    return decode(nest, 0)


def decode_actions(data: bytes, count: int, num_actions: int) -> np.ndarray:
    if len(data) != 8 * count:
        raise Malformed(f"{count} actions have {len(data):,} bytes, not {8 * count:,}")
    if max(memoryview(data).cast("Q")) >= num_actions:  # read without a sign, a negative number is huge
        raise Malformed(f"actions must be from 0 to {num_actions - 1}")
    return np.frombuffer(bytearray(data), "<i8")


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if len(shape) > MAX_AXES or min(shape, default=1) < 1 or math.prod(shape) > MAX_STEP_BYTES:
        raise Malformed(f"a shape has over {MAX_AXES} axes, an axis below 1, or over {MAX_STEP_BYTES:,} values")
    return tuple(shape)


def from_json(kind: Any, text: str | bytes) -> Any:
    try:
        return _adapter(kind).validate_json(text)
    except ValidationError as error:
        raise Malformed(f"a message holds invalid JSON: {error.errors()[0]['msg']}") from None


_adapter = functools.cache(TypeAdapter)


def encode_task(task: Task) -> dict[str, Any]:
    """Its fields of a `Description`: all of it as JSON, and its frames and actions apart."""
    names = "kind", "observation_shape", "num_actions", "grid_shape", "max_steps"
    return {name: getattr(task, name) for name in names} | {"task": _adapter(Task).dump_json(task)}


def decode_task(description: Any) -> Task:
    task = from_json(Task, description.task)
    kind, shape, grid = task.kind, *map(_checked_shape, (task.observation_shape, task.grid_shape or ()))
    for field in task.fields.values():
        _checked_shape(field.shape)
    if len(shape) != (1 if kind in ("vector", "words") else 3) or not {f.dtype for f in task.fields.values()} <= TYPES:
        raise Malformed("the frames are of no known kind")
    is_view = shape[0] % 2 == 1 and shape[0] >= 3 and shape[1:2] == shape[:1]
    is_coded = shape[2:] == (3,) and grid and task.frame_dtype == "u1"
    if (kind in ("view", "cells") and not is_coded) or (kind == "view" and not is_view):
        raise Malformed("the frames are not MiniGrid's")
    if not 1 <= task.num_actions <= MAX_ACTIONS or (grid and (grid[2:] != (3,) or not task.max_steps)):
        raise Malformed("the number of actions, or the grid, is out of range")
    return task


def encode_request(request: Request, num_envs: int) -> Any:
    levels = {"first_level": request.levels.first, "num_levels": request.levels.count} if request.levels else {}
    options = {"extras": sorted(request.extras), "max_steps": request.max_steps, "ignore_wins": request.ignore_wins}
    return messages.Open(num_envs=num_envs, frozen=request.frozen, **options, **levels)


def decode_request(opening: Any) -> Request:
    levels = Levels(opening.first_level, opening.num_levels) if opening.num_levels else None
    return Request(set(opening.extras), levels, opening.max_steps or None, opening.ignore_wins, opening.frozen)


class Layout:
    """The arrays of a batch's observations, end to end. Both ends know their order, so only data is sent."""

    def __init__(self, task: Task, extras: Collection[str], num_envs: int) -> None:
        if not all(map(task.offers, extras)):
            raise Malformed(f"the extras must be among {', '.join(task.fields)}, and their keys")
        known = {f.name: (f.dtype, f.shape) for f in task.fields.values()}
        known["frame"] = task.frame_dtype, task.observation_shape
        arrays = {name: known.get(name, ("i8", ())) for name in ("frame", *extras, *task.always_shown)}
        widest_first = sorted(
            arrays, key=lambda name: (-np.dtype(arrays[name][0]).itemsize, name)
        )  # so all are aligned
        self.arrays, self.coded = {name: arrays[name] for name in widest_first}, coded(task, arrays)
        if "grid" in self.coded and arrays["grid"] != ("u1", task.grid_shape):
            raise Malformed("the grid is not MiniGrid's")
        size = sum(math.prod(shape) * np.dtype(dtype).itemsize for dtype, shape in self.arrays.values())
        if (2 * size + 24) * num_envs + 1024 > MAX_STEP_BYTES:
            raise Malformed(f"a step of {num_envs:,} environments would be over {MAX_STEP_BYTES:,} bytes")
        self._record = functools.lru_cache(64)(self._record_of)
        ends = [("reward", "<f8", (num_envs,)), ("terminated", "u1", (num_envs,)), ("truncated", "u1", (num_envs,))]
        self.num_envs, self._outcome = num_envs, np.dtype(ends)

    def encode(self, answer: Observations | Step) -> bytes:
        """The answer to a reset, or to actions. Last observations are sent only for the episodes that ended."""
        if not isinstance(answer, Step):
            return messages.BatchStep(observation=self._bytes(answer)).SerializeToString()
        observation, reward, terminated, truncated, successor, success, infos, unscaled = answer
        outcome = b"".join((reward.data, terminated.data, truncated.data))
        step = messages.BatchStep(observation=self._bytes(observation), outcome=outcome, success=success.tobytes())
        if infos:
            step.infos = json.dumps(infos)
        if unscaled:
            step.unscaled = np.array(unscaled, "<f8").tobytes()
        if successor is not observation:
            step.last_observation = self._bytes({name: successor[name][terminated | truncated] for name in self.arrays})
        return step.SerializeToString()

    def decode_reset(self, data: bytes) -> Observations:
        return self._arrays(parse(messages.BatchStep, data).observation, self.num_envs)

    def decode_step(self, data: bytes) -> Step:
        step = parse(messages.BatchStep, data)
        observation = successor = self._arrays(step.observation, self.num_envs)
        outcome = _unpack(raw := step.outcome, self._outcome)
        flags = raw[-2 * self.num_envs :]
        if flags.translate(None, b"\0\1"):
            raise Malformed("an end flag is neither 0 nor 1")
        terminated, truncated = outcome["terminated"].view(bool), outcome["truncated"].view(bool)
        if 1 in flags:
            ended = (terminated | truncated).nonzero()[0]
            successor = with_rows(observation, ended, self._arrays(step.last_observation, len(ended)))
        infos = from_json(tuple[dict[str, float], ...], step.infos) if step.infos else ()
        success = array_from(step.success, "<f8", [self.num_envs])
        unscaled = array_from(step.unscaled, "<f8", [self.num_envs]).tolist() if step.unscaled else ()
        return Step(observation, outcome["reward"], terminated, truncated, successor, success, infos, unscaled)

    def _record_of(self, count: int) -> np.dtype:
        return np.dtype([(name, dtype, (count, *shape)) for name, (dtype, shape) in self.arrays.items()])

    def _bytes(self, seen: Observations) -> bytes:
        return b"".join([seen[name].tobytes() for name in self.arrays])

    def _arrays(self, data: bytes, count: int) -> Observations:
        record = _unpack(data, self._record(count))
        seen = {name: record[name] for name in self.arrays}
        for name in self.coded:
            if not are_codes(seen[name]):
                raise Malformed(f"a {name} holds a code that is not MiniGrid's")
        return seen


def _unpack(data: bytes, record: np.dtype) -> np.ndarray:
    """One record, whose fields are views of one writable copy of `data`."""
    if len(data) != record.itemsize:
        raise Malformed(f"{' and '.join(record.names or ())} have {len(data):,} bytes, not {record.itemsize:,}")
    return np.ndarray((), record, bytearray(data))


def state_record(num_envs: int) -> np.dtype:
    """A compiled batch's `state_dict`."""
    each = [("episodes", "<u4", (num_envs,)), ("won", "u1", (num_envs,))]
    return np.dtype([("worlds", "u1", (num_envs * WORLD.itemsize,)), ("seed", "<u8"), *each])


def encode_state(state: dict[str, Any]) -> bytes:
    """The wrappers' state is one line of JSON."""
    if "wrappers" in state:
        return json.dumps(state["wrappers"]).encode() + b"\n"
    record = np.zeros((), state_record(len(state["episodes"])))
    for name, value in state.items():
        record[name] = np.asarray(value)
    return record.tobytes()


def decode_state(data: bytes, num_envs: int, has_episodes: bool) -> dict[str, Any]:
    if not has_episodes:
        return {"wrappers": from_json(list[str], data)}
    record = _unpack(data, state_record(num_envs))
    return {"worlds": record["worlds"]} | {name: record[name].tolist() for name in ("seed", "episodes", "won")}
