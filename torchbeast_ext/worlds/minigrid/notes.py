"""Scout's memory of an episode: where it thinks it is, and what it has seen there.

The notes are made from the agent's own views and actions, by dead reckoning from the episode's first pose. They assume
MiniGrid's view and its first three actions, and that a step forward succeeds unless something solid is ahead.
"""

import numpy as np
import torch
from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.system.compiling import kernel

Tensors = dict[str, torch.Tensor]
SIDE = 64  # of the map, which wraps around
MAX_THINGS = 64  # doors, keys, balls, boxes and goals that one episode can list
MAX_RECALLED = 40  # of those, at one time: a thing that was moved leaves an empty entry
X, Y, HEADING, WAY_CLEAR, CHANGES, EVER_HELD, NUM_THINGS = range(7)  # a row of `self`

# A cell of the map: its kind (0 while unseen), its colour, and two flags.
KIND_BITS, COLOUR_SHIFT, VISITED, LISTED = 15, 4, 1 << 7, 1 << 8
SHUT_DOOR, LOCKED_DOOR = codes.NUM_OBJECTS, codes.NUM_OBJECTS + 1  # kinds after MiniGrid's objects; DOOR is an open one
PASSED_DOOR, FITTING_DOOR, WANTED_KEY = range(LOCKED_DOOR + 1, LOCKED_DOOR + 4)  # kinds that things are recalled as
NUM_RECALLED_KINDS = WANTED_KEY + 1 - codes.DOOR

# The policy reads marks. A mark is a column, from left to right, and a row of one of these blocks.
REACH = 3
SLOTS = 2 * REACH + 1
_BLOCKS = [
    (LOCKED_DOOR + 1) * (REACH + 1),  # SEEN: a kind of cell, at each distance ahead
    REACH + 1,  # TRAIL: a cell that the agent has stood on
    NUM_RECALLED_KINDS * SLOTS,  # RECALLED: a kind of thing, in each band of distance behind or ahead
    codes.NUM_COLOURS * SLOTS,  # BALL_COLOUR: likewise
    codes.NUM_COLOURS * 2,  # COLOUR: of the carried object and of the cell ahead
    codes.DONE + 2,  # LAST_ACTION, or none
    3,  # HAS_HELD: a key, a ball or a box, in this episode
]
SEEN, TRAIL, RECALLED, BALL_COLOUR, COLOUR, LAST_ACTION, HAS_HELD, ROWS = (int(n) for n in np.cumsum([0, *_BLOCKS]))
MARKS_SHAPE = (SLOTS, ROWS)
MAX_MARKS = 96

_part = njit(_nrt=False)  # it makes no arrays, and counting references to them would take half of the time


def blank_notes(batch_size: int) -> Tensors:
    return {
        "self": torch.zeros(batch_size, NUM_THINGS + 1, dtype=torch.int64),
        "map": torch.zeros(batch_size, SIDE * SIDE, dtype=torch.int16),
        "things": torch.zeros(batch_size, MAX_THINGS, dtype=torch.int16),  # places on the map
    }


def take_notes(inputs: Tensors, state: Tensors) -> Tensors:
    """Add one row to the notes. Returns, each [1, B, ...]:

    marks: int16 [MAX_MARKS] what the policy reads, ended by −1.
    place: the agent's cell and heading.
    state_key: the place, the carried object, and the changes that the agent has seen in the world.
    around: int8 [MAX_RECALLED, (kind, colour, cells to the right, cells ahead)] things on the map, ended by kind 0.
    """
    row = (inputs[name].numpy()[0] for name in ("frame", "done", "last_action"))
    made = _take_notes(*row, *(state[name].numpy() for name in ("self", "map", "things")))
    return {
        name: torch.from_numpy(array[None])
        for name, array in zip(("marks", "place", "state_key", "around"), made, strict=True)
    }


@kernel()
def _take_notes(
    views: np.ndarray,
    starts: np.ndarray,
    actions: np.ndarray,
    selves: np.ndarray,
    maps: np.ndarray,
    things: np.ndarray,
) -> tuple[np.ndarray, ...]:
    marks = np.full((len(views), MAX_MARKS), -1, np.int16)
    around = np.zeros((len(views), MAX_RECALLED, 4), np.int8)
    places, state_keys = np.empty(len(views), np.int64), np.empty(len(views), np.int64)
    for b in range(len(views)):
        view, me, known = views[b], selves[b], maps[b]
        if starts[b]:
            me[:], known[:] = 0, 0
        else:
            _move(me, actions[b])
        known[me[X] * SIDE + me[Y]] |= VISITED
        _look(view, me, known, things[b])
        places[b] = (me[X] * SIDE + me[Y]) * 4 + me[HEADING]
        state_keys[b] = me[CHANGES] ^ (places[b] * 16 + view[len(view) // 2, -1, 0])
        count = _mark_self(view, me, codes.DONE + 1 if starts[b] else min(actions[b], codes.DONE), marks[b])
        count = _mark_surroundings(view, me, known, marks[b], count)
        _recall(view, me, known, things[b, : me[NUM_THINGS]], around[b])
        _mark_things(around[b], marks[b], count)
    return marks, places, state_keys, around


@_part
def _move(me: np.ndarray, action: int) -> None:
    if action in (codes.LEFT, codes.RIGHT):
        me[HEADING] = (me[HEADING] + (1 if action == codes.RIGHT else 3)) % 4
    elif action == codes.FORWARD and me[WAY_CLEAR]:
        me[X], me[Y] = divmod(_place(me, 0, 1), SIDE)


@njit(inline="always")
def _place(me: np.ndarray, right: int, ahead: int) -> int:
    """The index on the map of a cell that is given relative to the agent."""
    dx, dy = codes.DX[me[HEADING]], codes.DY[me[HEADING]]
    return (me[X] + dx * ahead - dy * right) % SIDE * SIDE + (me[Y] + dy * ahead + dx * right) % SIDE


@njit(inline="always")
def _kind(view: np.ndarray, x: int, y: int) -> int:
    shut = view[x, y, 0] == codes.DOOR and view[x, y, 2] != codes.OPEN
    return (LOCKED_DOOR if view[x, y, 2] == codes.LOCKED else SHUT_DOOR) if shut else view[x, y, 0]


@_part
def _look(view: np.ndarray, me: np.ndarray, known: np.ndarray, things: np.ndarray) -> None:
    """Copy the view onto the map."""
    middle, last = len(view) // 2, len(view) - 1
    for x in range(len(view)):
        for y in range(len(view)):
            if view[x, y, 0] == codes.UNSEEN or (x == middle and y == last):
                continue
            place, kind = _place(me, x - middle, last - y), _kind(view, x, y)
            old = known[place]
            if old & KIND_BITS not in (codes.UNSEEN, kind):  # undoing a change restores the key
                me[CHANGES] ^= _scramble(place * 16 + (old & KIND_BITS)) ^ _scramble(place * 16 + kind)
            known[place] = kind | view[x, y, 1] << COLOUR_SHIFT | old & (VISITED | LISTED)
            if codes.DOOR <= view[x, y, 0] <= codes.GOAL and not old & LISTED and me[NUM_THINGS] < len(things):
                things[me[NUM_THINGS]] = place
                me[NUM_THINGS] += 1
                known[place] |= LISTED
    me[EVER_HELD] |= 1 << view[middle, last, 0]
    me[WAY_CLEAR] = _kind(view, middle, last - 1) in (codes.EMPTY, codes.FLOOR, codes.DOOR, codes.GOAL, codes.LAVA)


@njit(inline="always")
def _scramble(value: int) -> int:
    value *= 0x2545F4914F6CDD1D
    return (value ^ value >> 29) * 0x2545F4914F6CDD1D


@njit(inline="always")
def _mark(marks: np.ndarray, count: int, right: int, row: int) -> int:
    if count < len(marks):
        marks[count] = (right + REACH) * ROWS + row
    return count + 1


@_part
def _mark_self(view: np.ndarray, me: np.ndarray, action: int, marks: np.ndarray) -> int:
    """The last action and the colours at hand. The turns share a row, each on its side, so a mirror exchanges them."""
    side = -1 if action == codes.LEFT else 1 if action == codes.RIGHT else 0
    count = _mark(marks, 0, side, LAST_ACTION + (0 if side else action))
    for kind in range(codes.KEY, codes.BOX + 1):
        if me[EVER_HELD] >> kind & 1:  # without this, dropping a thing looks like a way to be paid for it again
            count = _mark(marks, count, 0, HAS_HELD + kind - codes.KEY)
    for ahead in range(2):
        kind, colour, _ = view[len(view) // 2, -1 - ahead]
        if kind > codes.WALL:
            count = _mark(marks, count, 0, COLOUR + 2 * colour + ahead)
    return count


@_part
def _mark_surroundings(view: np.ndarray, me: np.ndarray, known: np.ndarray, marks: np.ndarray, count: int) -> int:
    """The visible cells near the agent, and which of them it has stood on."""
    middle = len(view) // 2
    for right in range(-min(REACH, middle), min(REACH, middle) + 1):
        for ahead in range(min(len(view), REACH + 1 - abs(right))):
            kind = _kind(view, middle + right, len(view) - 1 - ahead)
            if kind != codes.UNSEEN:
                count = _mark(marks, count, right, SEEN + kind * (REACH + 1) + ahead)
                if known[_place(me, right, ahead)] & VISITED and (right or ahead):
                    count = _mark(marks, count, right, TRAIL + ahead)
    return count


@_part
def _recall(view: np.ndarray, me: np.ndarray, known: np.ndarray, things: np.ndarray, around: np.ndarray) -> None:
    """List the things on the map as the agent would find them. Colour matters as a match of key and locked door."""
    held, held_colour, _ = view[len(view) // 2, -1]
    locked_colours = 0
    for place in things:
        if known[place] & KIND_BITS == LOCKED_DOOR:
            locked_colours |= 1 << (known[place] >> COLOUR_SHIFT & 7)
    dx, dy, count = codes.DX[me[HEADING]], codes.DY[me[HEADING]], 0
    for place in things:
        kind, colour = known[place] & KIND_BITS, known[place] >> COLOUR_SHIFT & 7
        if kind == codes.DOOR and known[place] & VISITED:
            kind = PASSED_DOOR
        elif kind == LOCKED_DOOR and held == codes.KEY and colour == held_colour:
            kind = FITTING_DOOR
        elif kind == codes.KEY and locked_colours >> colour & 1:
            kind = WANTED_KEY
        if kind >= codes.DOOR and count < len(around):
            x, y = _wrapped(place // SIDE - me[X]), _wrapped(place % SIDE - me[Y])
            for field, value in enumerate((kind, colour, dx * y - dy * x, dx * x + dy * y)):
                around[count, field] = value
            count += 1


@_part
def _mark_things(around: np.ndarray, marks: np.ndarray, count: int) -> None:
    """Each thing by its rough bearing."""
    for index in range(len(around)):
        kind, colour = around[index, 0], around[index, 1]
        if not kind:
            break
        right, ahead = band(around[index, 2]), band(around[index, 3]) + REACH
        count = _mark(marks, count, right, RECALLED + (kind - codes.DOOR) * SLOTS + ahead)
        if kind == codes.BALL:
            count = _mark(marks, count, right, BALL_COLOUR + colour * SLOTS + ahead)


@njit(inline="always")
def _wrapped(offset: int) -> int:
    return (offset + SIDE // 2) % SIDE - SIDE // 2


@njit(inline="always")
def band(offset: int) -> int:
    """0, 1, 2 or 3, and 4 or more cells away become 0, 1, 2 and 3, with the same sign."""
    return np.sign(offset) * min(abs(offset), 2 + (abs(offset) > 3))
