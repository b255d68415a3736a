"""A lattice of square rooms that share walls, which KeyCorridor, ObstructedMaze and Unlock furnish."""

from typing import NamedTuple

import numpy as np
from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.rng import integer
from torchbeast_ext.envs.engine.state import World

EAST, SOUTH, WEST, NORTH = range(4)
RETRIES = 1000


class Rooms(NamedTuple):
    size: int  # of a room's side, walls included
    doorways: np.ndarray  # [column, row, (EAST, SOUTH)]: how far along that wall a door would be


@njit
def lay_out(world: World, size: int) -> Rooms:
    """Draw the walls, choose where doors may go, and stand the agent in the middle."""
    pitch = size - 1
    columns, rows = world.width // pitch, world.height // pitch
    doorways = np.zeros((columns, rows, 2), np.int64)
    for row in range(rows):
        for column in range(columns):
            w.enclose(world, column * pitch, row * pitch, size, size)
            if column < columns - 1:
                doorways[column, row, EAST] = integer(world, 1, pitch)
            if row < rows - 1:
                doorways[column, row, SOUTH] = integer(world, 1, pitch)
    world.x, world.y = columns // 2 * pitch + size // 2, rows // 2 * pitch + size // 2
    return Rooms(size, doorways)


@njit
def doorway(rooms: Rooms, column: int, row: int, wall: int) -> tuple[int, int]:
    """The cell for a door in the given wall of a room."""
    column, row, pitch = column - (wall == WEST), row - (wall == NORTH), rooms.size - 1
    if wall in (EAST, WEST):
        return (column + 1) * pitch, row * pitch + rooms.doorways[column, row, EAST]
    return column * pitch + rooms.doorways[column, row, SOUTH], (row + 1) * pitch


@njit
def add_object(world: World, rooms: Rooms, column: int, row: int, cell: int) -> None:
    """Put an object in a room, not next to the agent."""
    pitch = rooms.size - 1
    x, y = w.find_free(world, column * pitch, row * pitch, rooms.size, rooms.size, 2, RETRIES)
    if x < 0:
        raise RuntimeError("the level has no room for an object")
    world.cells[x, y] = cell


@njit
def add_agent(world: World, rooms: Rooms, column: int, row: int) -> None:
    """Put the agent in a room, facing no object or door."""
    pitch = rooms.size - 1
    for _ in range(RETRIES + 1):
        w.place_agent(world, column * pitch, row * pitch, rooms.size, rooms.size)
        if w.kind_of(world.cells[w.ahead(world)]) in (codes.EMPTY, codes.WALL):
            return
    raise RuntimeError("the level has no room for the agent")
