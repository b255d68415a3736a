"""KeyCorridor and the Unlock family: one locked door, whose key lies in another part of the level."""

from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.levels.room_grid import (
    EAST,
    SOUTH,
    WEST,
    Rooms,
    add_agent,
    add_object,
    doorway,
    lay_out,
)
from torchbeast_ext.envs.engine.rng import integer
from torchbeast_ext.envs.engine.state import World


@njit
def two_rooms(world: World, with_box: int, blocked: int) -> None:
    """Unlock: open the door. `with_box`: fetch a box from behind it. `blocked`: a ball is in the way."""
    rooms = lay_out(world, world.height)
    if with_box:
        add_object(world, rooms, 1, 0, w.thing(codes.BOX, w.random_colour(world)) | w.TARGET)
    colour = w.random_colour(world)
    x, y = doorway(rooms, 0, 0, EAST)
    world.cells[x, y] = w.door(colour, codes.LOCKED) | (0 if with_box else w.TARGET)
    if blocked:
        world.cells[x - 1, y] = w.thing(codes.BALL, w.random_colour(world))
    add_object(world, rooms, 0, 0, w.thing(codes.KEY, colour))
    add_agent(world, rooms, 0, 0)


@njit
def key_corridor(world: World, size: int, target_kind: int) -> None:
    rooms = lay_out(world, size)
    rows = rooms.doorways.shape[1]
    w.fill(world, size, 1, size - 2, world.height - 2, w.NOTHING)  # the middle column is one corridor
    locked_row = integer(world, 0, rows)
    colour = w.random_colour(world)
    world.cells[doorway(rooms, 2, locked_row, WEST)] = w.door(colour, codes.LOCKED)
    add_object(world, rooms, 2, locked_row, w.thing(target_kind, w.random_colour(world)) | w.TARGET)
    add_object(world, rooms, 0, integer(world, 0, rows), w.thing(codes.KEY, colour))
    add_agent(world, rooms, 1, rows // 2)
    _connect(world, rooms, locked_row)


@njit
def _connect(world: World, rooms: Rooms, locked_row: int) -> None:
    """Add doors at random until each room can be reached from the corridor. The locked room gets no more."""
    rows = rooms.doorways.shape[1]
    while not _connected(world, rooms):
        while True:
            column, row, wall = integer(world, 0, 3), integer(world, 0, rows), integer(world, 0, 4)
            next_column, next_row = column + codes.DX[wall], row + codes.DY[wall]
            inside = 0 <= next_column < 3 and 0 <= next_row < rows
            locked = (column == 2 and row == locked_row) or (next_column == 2 and next_row == locked_row)
            if inside and not locked and world.cells[doorway(rooms, column, row, wall)] == w.WALL:
                world.cells[doorway(rooms, column, row, wall)] = w.door(w.random_colour(world), codes.CLOSED)
                break


@njit
def _connected(world: World, rooms: Rooms) -> bool:
    """Whether, on each side of the corridor, every run of joined rooms has a door to it."""
    rows = rooms.doorways.shape[1]
    for column, towards_corridor in ((0, EAST), (2, WEST)):
        reached = False
        for row in range(rows):
            reached |= world.cells[doorway(rooms, column, row, towards_corridor)] != w.WALL
            if row == rows - 1 or world.cells[doorway(rooms, column, row, SOUTH)] == w.WALL:
                if not reached:
                    return False
                reached = False
    return True
