"""Level generators. Each makes the same draws, in the same order, as its `minigrid` class."""

from numba import njit

from torchbeast_ext.envs.engine.levels import door_key, multi_room, navigation, obstructed_maze, unlock
from torchbeast_ext.envs.engine.state import MAX_SIDE, NOTHING, World

(
    MULTI_ROOM,
    NOISY_TV,
    KEY_CORRIDOR,
    OBSTRUCTED_PAIR,
    OBSTRUCTED_MAZE,
    DOOR_KEY,
    RANDOM_DOOR_KEY,
    CROSSING,
    DYNAMIC_OBSTACLES,
    FOUR_ROOMS,
    EMPTY,
    UNLOCK,
) = range(12)


@njit
def generate(world: World) -> None:
    """Start an episode on the next level of the world's random stream."""
    for x in range(world.width):
        for y in range(MAX_SIDE):
            world.cells[x, y] = NOTHING
    world.x = world.y = -1
    world.carried, world.steps = NOTHING, 0
    family, p = world.family, world.parameters
    if family in (MULTI_ROOM, NOISY_TV):
        multi_room.generate(world, p[0], p[1], p[2], family == NOISY_TV)
    elif family == KEY_CORRIDOR:
        unlock.key_corridor(world, p[0], p[1])
    elif family == OBSTRUCTED_PAIR:
        obstructed_maze.two_rooms(world, p[0], p[1])
    elif family == OBSTRUCTED_MAZE:
        obstructed_maze.nine_rooms(world, p[0], p[1], p[2], p[3], p[4], p[5])
    elif family == DOOR_KEY:
        door_key.fixed_goal(world)
    elif family == RANDOM_DOOR_KEY:
        door_key.random_goal(world)
    elif family == CROSSING:
        navigation.crossing(world, p[0], p[1])
    elif family in (EMPTY, DYNAMIC_OBSTACLES):
        navigation.open_room(world, p[0], p[1], p[2], p[3])
    elif family == FOUR_ROOMS:
        navigation.four_rooms(world)
    elif family == UNLOCK:
        unlock.two_rooms(world, p[0], p[1])
