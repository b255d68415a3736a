"""ObstructedMaze: fetch the blue ball from behind locked doors, with keys in boxes and balls in the way."""

import numpy as np
from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.levels.room_grid import EAST, Rooms, add_agent, add_object, doorway, lay_out
from torchbeast_ext.envs.engine.rng import integer
from torchbeast_ext.envs.engine.state import World

ROOM_SIZE = 6
CORNERS = ((2, 0), (2, 2), (0, 2), (0, 0))
BLUE_BALL = codes.BALL | codes.BLUE << w.COLOUR_SHIFT | w.TARGET


@njit
def two_rooms(world: World, key_in_box: int, blocked: int) -> None:
    rooms = lay_out(world, ROOM_SIZE)
    colour = _door_colours(world)[0]
    _lock(world, rooms, 0, 0, EAST, colour, blocked)
    add_object(world, rooms, 0, 0, _key(colour, key_in_box))
    add_object(world, rooms, 1, 0, BLUE_BALL)
    add_agent(world, rooms, 0, 0)


@njit
def nine_rooms(
    world: World, key_in_box: int, blocked: int, quarters: int, start_column: int, start_row: int, version: int
) -> None:
    """In version 0 a door's key is laid before the next door's ball, which may land on it."""
    rooms = lay_out(world, ROOM_SIZE)
    colours = _door_colours(world)
    for side in range(quarters):
        world.cells[doorway(rooms, 1, 1, side)] = w.door(colours[side], codes.CLOSED)
        column, row = 1 + codes.DX[side], 1 + codes.DY[side]
        for turn in (-1, 1):
            _lock(world, rooms, column, row, (side + turn) % 4, colours[side + turn], blocked)
            if version == 0:
                add_object(world, rooms, column, row, _key(colours[side + turn], key_in_box))
        if version == 1:
            for turn in (-1, 1):
                add_object(world, rooms, column, row, _key(colours[side + turn], key_in_box))
    column, row = CORNERS[integer(world, 0, quarters)]
    add_object(world, rooms, column, row, BLUE_BALL)
    add_agent(world, rooms, start_column, start_row)


@njit
def _door_colours(world: World) -> np.ndarray:
    """All six colours, drawn one by one from those that are left."""
    colours = np.array(w.COLOURS_BY_NAME)
    for drawn in range(len(colours)):
        for index in range(integer(world, drawn, len(colours)), drawn, -1):
            colours[index], colours[index - 1] = colours[index - 1], colours[index]
    return colours


@njit
def _lock(world: World, rooms: Rooms, column: int, row: int, wall: int, colour: int, blocked: int) -> None:
    x, y = doorway(rooms, column, row, wall)
    world.cells[x, y] = w.door(colour, codes.LOCKED)
    if blocked:
        world.cells[x - codes.DX[wall], y - codes.DY[wall]] = w.thing(codes.BALL, codes.GREEN)


@njit
def _key(colour: int, in_box: int) -> int:
    return w.thing(codes.BOX, codes.GREY) | (colour + 1) << w.KEY_SHIFT if in_box else w.thing(codes.KEY, colour)
