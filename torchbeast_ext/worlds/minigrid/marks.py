"""Scout's marks, with a sub-goal added, for CSG's default networks."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from torchbeast_ext.envs import codes
from torchbeast_ext.system.compiling import kernel
from torchbeast_ext.worlds.minigrid import notes
from torchbeast_ext.worlds.minigrid.notes import REACH, SLOTS, band
from torchbeast_ext.worlds.minigrid.subgoals import ANY, COLOUR, FAR, OBJECT, STATE, X, Y

MAX_MARKS = notes.MAX_MARKS + 32
AGES = 12
SIDEWAYS, BEHIND, IN_FRONT = 4, 4, 8  # offsets are exact up to these, and clipped beyond
OFFSETS = (SIDEWAYS + 1) * (BEHIND + 1 + IN_FRONT)
_BLOCKS = [
    notes.ROWS,  # Scout's
    notes.NUM_RECALLED_KINDS,  # KNOWN: a kind of thing that is somewhere on the map
    codes.NUM_OBJECTS * (FAR + 1),  # WANTED: the sub-goal's object and zone
    codes.NUM_STATES,  # WANTED_STATE
    OFFSETS,  # TARGET: the sub-goal's cell
    OFFSETS,  # MATCH: a thing on the map that the sub-goal may mean
    SLOTS,  # BEARING: the same, roughly
    OFFSETS,  # ERROR: its offset from the sub-goal's cell
    AGES,  # AGE: of the sub-goal
    1,  # PRACTICE
]
_, KNOWN, WANTED, WANTED_STATE, TARGET, MATCH, BEARING, ERROR, AGE, PRACTICE, ROWS = map(int, np.cumsum([0, *_BLOCKS]))
MARKS_SHAPE = (SLOTS, ROWS)

# The object and the state of each of the notes' kinds.
_DOORS = [(codes.DOOR, state) for state in (codes.CLOSED, codes.LOCKED, codes.OPEN, codes.LOCKED)]
_CODES = np.array([*((kind, 0) for kind in range(codes.NUM_OBJECTS)), *_DOORS, (codes.KEY, 0)])


def with_subgoal(inputs: dict[str, Tensor], ages: Tensor, practice: Tensor) -> Tensor:
    """All [T, B, ...]. `inputs["subgoal"]` holds rows of the table. Where an age is negative there is no sub-goal."""
    tensors = inputs["marks"], inputs["around"], inputs["subgoal"], ages, practice
    flat = (tensor.numpy().reshape(-1, *tensor.shape[2:]) for tensor in tensors)
    return torch.from_numpy(_with_subgoal(*flat, inputs["frame"].shape[2]).reshape(*ages.shape, -1))


@njit(inline="always")
def _mark(marks: np.ndarray, n: int, count: int, right: int, row: int) -> int:
    marks[n, min(count, MAX_MARKS - 1)] = (right + REACH) * ROWS + row
    return count + 1


@njit(inline="always")
def _mark_offset(marks: np.ndarray, n: int, count: int, block: int, right: int, ahead: int) -> int:
    row = (BEHIND + min(max(ahead, -BEHIND), IN_FRONT)) * (SIDEWAYS + 1) + min(abs(right), SIDEWAYS)
    return _mark(marks, n, count, np.sign(right), block + row)


@kernel()
def _with_subgoal(
    scouts: np.ndarray, around: np.ndarray, subgoals: np.ndarray, ages: np.ndarray, practice: np.ndarray, view_size: int
) -> np.ndarray:
    marks = np.full((len(scouts), MAX_MARKS), -1, np.int16)
    for n in range(len(scouts)):
        wanted, colour, state = subgoals[n, OBJECT], subgoals[n, COLOUR], subgoals[n, STATE]
        right, ahead = subgoals[n, X] - view_size // 2, view_size - 1 - subgoals[n, Y]
        count = _mark(marks, n, 0, 0, PRACTICE) if practice[n] else 0
        if ages[n] >= 0:
            count = _mark(marks, n, count, 0, AGE + min(ages[n] // 2, AGES - 1))
            count = _mark(marks, n, count, 0, WANTED + wanted * (FAR + 1) + (FAR if right else min(ahead, FAR)))
            count = _mark(marks, n, count, 0, WANTED_STATE + 1 + state)
            count = _mark_offset(marks, n, count, TARGET, right, ahead)
        for index in range(scouts.shape[1]):
            if scouts[n, index] < 0:
                break
            count = _mark(marks, n, count, scouts[n, index] // notes.ROWS - REACH, scouts[n, index] % notes.ROWS)
        known = 0
        for index in range(around.shape[1]):
            kind, x, y = around[n, index, 0], around[n, index, 2], around[n, index, 3]
            if not kind:
                break
            if not known >> kind & 1:
                count, known = _mark(marks, n, count, 0, KNOWN + kind - codes.DOOR), known | 1 << kind
            # A door that is to be opened is one that is shut.
            in_state = _CODES[kind, 1] != codes.OPEN if state == codes.OPEN else state in (ANY, _CODES[kind, 1])
            if (
                ages[n] >= 0
                and _CODES[kind, 0] == wanted
                and in_state
                and colour in (ANY, np.int64(around[n, index, 1]))
            ):
                count = _mark_offset(marks, n, count, MATCH, x, y)
                count = _mark_offset(marks, n, count, ERROR, x - right, y - ahead)
                count = _mark(marks, n, count, band(x), BEARING + band(y) + REACH)
    return marks
