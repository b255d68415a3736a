"""One environment's whole state as a NumPy record, and the operations that level generators share."""

from typing import Any

import numpy as np
from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine.rng import RNG_FIELDS, integer

MAX_SIDE = 32
MAX_VIEW = 61  # a row of the view is a bit mask in an int64
MAX_MOVERS = 18
MAX_PARAMETERS = 6

WORLD = np.dtype(
    [(name, np.uint64) for name in RNG_FIELDS]
    + [(name, np.int64) for name in ("family", "width", "height", "max_steps", "see_through_walls")]
    + [(name, np.int64) for name in ("x", "y", "direction", "carried", "steps", "num_movers")]
    + [
        ("parameters", np.int64, (MAX_PARAMETERS,)),  # of the family's level generator
        ("movers", np.int8, (MAX_MOVERS, 2)),  # where the moving obstacles, or the noisy TV, are
        ("cells", np.uint16, (MAX_SIDE, MAX_SIDE)),  # [x, y]
    ],
    align=True,
)
World = Any  # a record of dtype WORLD, which also serves as the Rng

# A cell is 16 bits. The lowest nine are what an agent can see: object (4 bits), colour (3), door state (2).
COLOUR_SHIFT, STATE_SHIFT = 4, 7
VISIBLE_BITS = (1 << 9) - 1
KEY_SHIFT = 9  # three bits: 1 + the colour of the key in a box
TARGET = 1 << 12  # picking this object up, or opening this door, wins
OPAQUE = 1 << 13

NOTHING = codes.EMPTY
WALL = codes.WALL | codes.GREY << COLOUR_SHIFT | OPAQUE
GOAL = codes.GOAL | codes.GREEN << COLOUR_SHIFT
LAVA = codes.LAVA | codes.RED << COLOUR_SHIFT

# `minigrid` draws colours from the sorted list of their names.
COLOURS_BY_NAME = (codes.BLUE, codes.GREEN, codes.GREY, codes.PURPLE, codes.RED, codes.YELLOW)
UNLIMITED = 1 << 62


def could_come_from(worlds: np.ndarray, like: World) -> bool:
    """Whether saved worlds are safe to play as copies of `like`. The kernels check no index."""
    fixed = ("family", "width", "height", "max_steps", "see_through_walls", "parameters")
    cells = np.column_stack([worlds["cells"].reshape(len(worlds), -1), worlds["carried"].astype(np.uint16)])
    ranges = [
        (worlds["x"], like["width"]),
        (worlds["y"], like["height"]),
        (worlds["movers"], (like["width"], like["height"])),
        (worlds["direction"], 4),
        (worlds["num_movers"], MAX_MOVERS + 1),
        (worlds["spare"], 2**32),
        (cells & 15, codes.NUM_OBJECTS),
        (cells >> COLOUR_SHIFT & 7, codes.NUM_COLOURS),
        (cells >> STATE_SHIFT & 3, 3),
        (cells >> KEY_SHIFT & 7, codes.NUM_COLOURS + 1),
    ]
    in_range = all(((values >= 0) & (values < end)).all() for values, end in ranges)
    return in_range and all((worlds[name] == like[name]).all() for name in fixed) and (worlds["step_low"] & 1).all()


@njit(inline="always")
def cell_at(world: World, x: int, y: int) -> int:
    """Beyond the edge there are walls."""
    inside = (np.uint64(x) < np.uint64(world.width)) & (np.uint64(y) < np.uint64(world.height))
    return world.cells[np.uint64(x), np.uint64(y)] if inside else WALL


@njit(inline="always")
def thing(kind: int, colour: int) -> int:
    return kind | colour << COLOUR_SHIFT


@njit(inline="always")
def door(colour: int, state: int) -> int:
    return codes.DOOR | colour << COLOUR_SHIFT | state << STATE_SHIFT | (0 if state == codes.OPEN else OPAQUE)


@njit(inline="always")
def kind_of(cell: int) -> int:
    return cell & 15


@njit(inline="always")
def colour_of(cell: int) -> int:
    return cell >> COLOUR_SHIFT & 7


@njit(inline="always")
def state_of(cell: int) -> int:
    return cell >> STATE_SHIFT & 3


@njit
def ahead(world: World) -> tuple[int, int]:
    return world.x + codes.DX[world.direction], world.y + codes.DY[world.direction]


@njit
def random_colour(world: World) -> int:
    return COLOURS_BY_NAME[integer(world, 0, codes.NUM_COLOURS)]


@njit
def fill(world: World, left: int, top: int, width: int, height: int, cell: int) -> None:
    for x in range(left, left + width):
        for y in range(top, top + height):
            world.cells[x, y] = cell


@njit
def enclose(world: World, left: int, top: int, width: int, height: int) -> None:
    """Draw the four walls of a rectangle."""
    for x in range(left, left + width):
        world.cells[x, top] = world.cells[x, top + height - 1] = WALL
    for y in range(top, top + height):
        world.cells[left, y] = world.cells[left + width - 1, y] = WALL


@njit
def find_free(
    world: World, left: int, top: int, width: int, height: int, distance: int, retries: int
) -> tuple[int, int]:
    """A random empty cell of the rectangle, at least `distance` steps from the agent, or (-1, -1)."""
    for _ in range(retries + 1):
        x = integer(world, left, min(left + width, world.width))
        y = integer(world, top, min(top + height, world.height))
        if world.cells[x, y] == NOTHING and abs(x - world.x) + abs(y - world.y) >= distance:
            return x, y
    return -1, -1


@njit
def place(world: World, cell: int, left: int, top: int, width: int, height: int) -> tuple[int, int]:
    """Put `cell` on a random empty cell of the rectangle that the agent is not on."""
    x, y = find_free(world, left, top, width, height, 1, UNLIMITED)
    world.cells[x, y] = cell
    return x, y


@njit
def place_agent(world: World, left: int, top: int, width: int, height: int) -> None:
    world.x = world.y = -1
    world.x, world.y = place(world, NOTHING, left, top, width, height)
    world.direction = integer(world, 0, 4)
