"""DoorKey: two rooms, with the key in the first and the goal in the second."""

from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.rng import integer
from torchbeast_ext.envs.engine.state import World


@njit
def fixed_goal(world: World) -> None:
    wall = _divide(world)
    world.cells[world.width - 2, world.height - 2] = w.GOAL
    w.place_agent(world, 0, 0, wall, world.height)
    world.cells[wall, integer(world, 1, world.height - 2)] = w.door(codes.YELLOW, codes.LOCKED)
    w.place(world, w.thing(codes.KEY, codes.YELLOW), 0, 0, wall, world.height)


@njit
def random_goal(world: World) -> None:
    wall = _divide(world)
    world.cells[wall, integer(world, 1, world.height - 1)] = w.door(codes.YELLOW, codes.LOCKED)
    w.place(world, w.GOAL, max(wall + 1, world.width - 3), 0, 2, world.height)
    w.place_agent(world, 0, 0, min(wall, 3), world.height)
    w.place(world, w.thing(codes.KEY, codes.YELLOW), 0, 0, wall, world.height)


@njit
def _divide(world: World) -> int:
    """Draw both rooms. Returns the column of the wall between them."""
    w.enclose(world, 0, 0, world.width, world.height)
    wall = integer(world, 2, world.width - 2)
    w.fill(world, wall, 0, 1, world.height, w.WALL)
    return wall
