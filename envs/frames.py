"""From any observation to a frame: one array, of a kind that some network can read."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from torchbeast_ext.compiling import kernel
from torchbeast_ext.envs import codes
from torchbeast_ext.envs.batch import FrameKind
from torchbeast_ext.errors import UsageError

SMALLEST_IMAGE = 36  # what the Atari network's convolutions need
VOCABULARY = (codes.NUM_OBJECTS, codes.NUM_COLOURS, codes.NUM_STATES)


class FrameReader:
    """Of MiniGrid's dict it reads the image alone. `allow_codes`: small bytes [X, Y, 3] may be MiniGrid's cells."""

    def __init__(self, space: gym.Space, sample: Any, allow_codes: bool) -> None:
        self.image_only = False
        if isinstance(space, spaces.Dict) and "image" in space.spaces:
            self.image_only = "mission" in space.spaces or (allow_codes and "direction" in space.spaces)
            space, sample = (space["image"], sample["image"]) if self.image_only else (space, sample)
        self.kind, self._convert = _conversion(space, sample, allow_codes)

    def __call__(self, observation: Any) -> np.ndarray:
        return self._convert(observation["image"] if self.image_only else observation)


def space_like(array: np.ndarray) -> spaces.Box:
    """The widest space of arrays like this one."""
    low, high = (0, 255) if array.dtype == np.uint8 else (0, 1) if array.dtype == bool else (-np.inf, np.inf)
    return spaces.Box(low, high, array.shape, array.dtype.type)


def _conversion(space: gym.Space, sample: Any, allow_codes: bool) -> tuple[FrameKind, Callable[[Any], np.ndarray]]:
    """The kind of frame that suits `space`, and the function that makes one from an observation."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        if not space.is_np_flattenable:
            raise UsageError(f"cannot make an array of the observations {space}. Add a --wrapper that does")
        if isinstance(space, spaces.Box):
            return "vector", lambda observation: np.array(observation, np.float32).ravel()
        return "vector", lambda observation: np.asarray(spaces.flatten(space, observation), np.float32)

    sample, is_bytes = np.asarray(sample), space.dtype == np.uint8
    if is_bytes and sample.dtype.kind == "f":
        raise UsageError(f"the observation space says uint8, and the observations are {sample.dtype}")
    if allow_codes and is_bytes and space.shape[2:] == (3,) and (sample < VOCABULARY).all():
        return "cells", check_codes

    shape = np.atleast_3d(sample).shape
    channels = 0 if len(space.shape) == 3 and shape[0] < min(shape[1:]) else 2
    if is_bytes and min(np.delete(shape, channels)) >= SMALLEST_IMAGE:
        return "image", lambda observation: np.moveaxis(np.atleast_3d(np.asarray(observation, "u1")), channels, 0)
    bound = float(np.abs([space.low, space.high], dtype=float).max())
    scale = bound if 0 < bound <= 255 else 1.0  # a wider bound says little about the values
    return "planes", lambda observation: np.moveaxis(np.atleast_3d(observation), channels, 2).astype("f4") / scale


def check_codes(observation: np.ndarray) -> np.ndarray:
    """Networks index tables by these codes, so one out of range must not get through."""
    if not are_codes(observation):
        raise ValueError("an observation holds a code that is not one of MiniGrid's objects, colours or states")
    return observation


def are_codes(cells: np.ndarray) -> bool:
    """Of [..., 3]."""
    return _all_below(cells.ravel(), *VOCABULARY)


@kernel()
def _all_below(flat: np.ndarray, objects: int, colours: int, states: int) -> bool:
    beyond = False
    for cell in range(len(flat) // 3):
        beyond |= (flat[3 * cell] >= objects) | (flat[3 * cell + 1] >= colours) | (flat[3 * cell + 2] >= states)
    return not beyond
