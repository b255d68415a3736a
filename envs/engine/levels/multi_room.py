"""MultiRoom: a chain of rooms joined by doors, with the goal in the last."""

import numpy as np
from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.rng import integer
from torchbeast_ext.envs.engine.state import World

EAST, SOUTH, WEST, NORTH = range(4)
LEFT, TOP, WIDTH, HEIGHT, DOOR_X, DOOR_Y, DOOR_WALL = range(7)  # a row of `rooms`; the door is the way in


@njit
def generate(world: World, fewest: int, most: int, largest: int, noisy_tv: bool) -> None:
    rooms = np.empty((integer(world, fewest, most + 1), 7), np.int64)
    while not _try_chain(world, rooms, largest):
        pass
    colour = -1
    for index, room in enumerate(rooms):
        w.enclose(world, room[LEFT], room[TOP], room[WIDTH], room[HEIGHT])
        if index > 0:
            colour = integer(world, 0, 6) if index == 1 else _other_than(world, colour, 6)
            world.cells[room[DOOR_X], room[DOOR_Y]] = w.door(w.COLOURS_BY_NAME[colour], codes.CLOSED)
    first, last = rooms[0], rooms[-1]
    w.place_agent(world, first[LEFT], first[TOP], first[WIDTH], first[HEIGHT])
    w.place(world, w.GOAL, last[LEFT], last[TOP], last[WIDTH], last[HEIGHT])
    if noisy_tv:
        ball = w.thing(codes.BALL, w.random_colour(world))
        x, y = w.place(world, ball, first[LEFT], first[TOP], first[WIDTH], first[HEIGHT])
        world.movers[0, 0], world.movers[0, 1] = x, y


@njit(inline="always")
def _other_than(world: World, excluded: int, choices: int) -> int:
    choice = integer(world, 0, choices - 1)
    return choice + (choice >= excluded)


@njit
def _try_chain(world: World, rooms: np.ndarray, largest: int) -> bool:
    """Lay the rooms one after another, with eight tries for each but the first."""
    x = integer(world, 0, world.width - 2)
    y = integer(world, 0, world.width - 2)
    wall, placed, tries_left = WEST, 0, 1
    while tries_left:
        if _try_room(world, rooms, placed, largest, wall, x, y):
            placed, tries_left = placed + 1, 8
            if placed == len(rooms):
                return True
        else:
            tries_left -= 1
        if tries_left:
            last = placed - 1
            way_out = _other_than(world, rooms[last, DOOR_WALL], 4)
            x, y, wall = rooms[last, LEFT], rooms[last, TOP], (way_out + 2) % 4
            width, height = rooms[last, WIDTH], rooms[last, HEIGHT]
            if way_out in (EAST, WEST):
                x, y = x + (width - 1) * (way_out == EAST), y + integer(world, 1, height - 1)
            else:
                x, y = x + integer(world, 1, width - 1), y + (height - 1) * (way_out == SOUTH)
    return False


@njit(inline="always")
def _try_room(world: World, rooms: np.ndarray, index: int, largest: int, wall: int, x: int, y: int) -> bool:
    """Draw a room whose `wall` has its door at (x, y), and keep it if it fits."""
    width = integer(world, 4, largest + 1)
    height = integer(world, 4, largest + 1)
    if index == 0:
        left, top = x, y
    elif wall in (EAST, WEST):
        left, top = x - (width - 1) * (wall == EAST), integer(world, y - height + 2, y)
    else:
        left, top = integer(world, x - width + 2, x), y - (height - 1) * (wall == SOUTH)
    if left < 0 or top < 0 or left + width > world.width or top + height >= world.height:
        return False
    for other in range(index - 1):
        across = rooms[other, LEFT] - width <= left < rooms[other, LEFT] + rooms[other, WIDTH]
        if across and rooms[other, TOP] - height <= top < rooms[other, TOP] + rooms[other, HEIGHT]:
            return False
    for field, value in enumerate((left, top, width, height, x, y, wall)):
        rooms[index, field] = value
    return True
