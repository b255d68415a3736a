"""Levels with no doors, where the task is to walk to the goal."""

import numpy as np
from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.rng import integer, shuffle
from torchbeast_ext.envs.engine.state import World


@njit
def open_room(world: World, start_x: int, start_y: int, direction: int, obstacles: int) -> None:
    """Empty and Dynamic-Obstacles. A negative `start_x` means a random start."""
    w.enclose(world, 0, 0, world.width, world.height)
    world.cells[world.width - 2, world.height - 2] = w.GOAL
    if start_x < 0:
        w.place_agent(world, 0, 0, world.width, world.height)
    else:
        world.x, world.y, world.direction = start_x, start_y, direction
    world.num_movers = obstacles
    for mover in range(obstacles):
        x, y = w.place(world, w.thing(codes.BALL, codes.BLUE), 0, 0, world.width, world.height)
        world.movers[mover, 0], world.movers[mover, 1] = x, y


@njit
def four_rooms(world: World) -> None:
    half = world.width // 2
    w.enclose(world, 0, 0, world.width, world.height)
    w.fill(world, half, 0, 1, world.height, w.WALL)
    w.fill(world, 0, half, world.width, 1, w.WALL)
    world.cells[half, integer(world, 1, half)] = w.NOTHING
    world.cells[integer(world, 1, half), half] = w.NOTHING
    world.cells[integer(world, half + 1, 2 * half), half] = w.NOTHING
    world.cells[half, integer(world, half + 1, 2 * half)] = w.NOTHING
    w.place_agent(world, 0, 0, world.width, world.height)
    w.place(world, w.GOAL, 0, 0, world.width, world.height)


@njit
def crossing(world: World, num_rivers: int, lava: int) -> None:
    """Rivers of lava or wall along even rows and columns, with one gap in each on the way to the goal."""
    size = world.width
    open_room(world, 1, 1, 0, 0)
    lanes = (size - 3) // 2
    rivers = np.arange(2 * lanes)  # the columns that may hold one, then the rows
    shuffle(world, rivers)
    rivers = rivers[:num_rivers]
    is_river = np.zeros((2, size), np.bool_)  # [(column, row), position]
    for river in rivers:
        if river < lanes:
            w.fill(world, 2 * river + 2, 1, 1, size - 2, w.LAVA if lava else w.WALL)
        else:
            w.fill(world, 1, 2 * (river - lanes) + 2, size - 2, 1, w.LAVA if lava else w.WALL)
        is_river[river // lanes, 2 * (river % lanes) + 2] = True
    eastward, num_columns = np.empty(len(rivers), np.int64), is_river[0].sum()
    for index in range(len(rivers)):
        eastward[index] = index < num_columns
    shuffle(world, eastward)
    left = top = 0
    for east in eastward:
        right, bottom = left + 1, top + 1
        while right < size - 1 and not is_river[0, right]:
            right += 1
        while bottom < size - 1 and not is_river[1, bottom]:
            bottom += 1
        if east:
            world.cells[right, integer(world, top + 1, bottom)], left = w.NOTHING, right
        else:
            world.cells[integer(world, left + 1, right), bottom], top = w.NOTHING, bottom
