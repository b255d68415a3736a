"""What an action does."""

from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.levels import DYNAMIC_OBSTACLES, NOISY_TV
from torchbeast_ext.envs.engine.state import World

GOES_ON, WON, DIED, CRASHED = range(4)


@njit
def act(world: World, action: int) -> tuple[float, bool]:
    """Take one step. Returns the reward, and whether the episode terminated."""
    world.steps += 1
    if world.family == DYNAMIC_OBSTACLES:
        outcome = _act_among_obstacles(world, action)
    elif world.family == NOISY_TV and action == codes.DROP:
        outcome = _change_channel(world)
    else:
        outcome = _act(world, action)
    if outcome == WON:
        return 1 - 0.9 * (world.steps / world.max_steps), True
    return -1.0 if outcome == CRASHED else 0.0, outcome != GOES_ON


@njit
def _act(world: World, action: int) -> int:
    x, y = w.ahead(world)
    cell = w.cell_at(world, x, y)
    kind = w.kind_of(cell)
    if action == codes.LEFT:
        world.direction = (world.direction + 3) & 3
    elif action == codes.RIGHT:
        world.direction = (world.direction + 1) & 3
    elif action == codes.FORWARD:
        if not cell & w.OPAQUE and not codes.KEY <= kind <= codes.BOX:
            world.x, world.y = x, y
            return WON if kind == codes.GOAL else DIED if kind == codes.LAVA else GOES_ON
    elif action == codes.PICKUP:
        if codes.KEY <= kind <= codes.BOX and world.carried == w.NOTHING:
            world.carried, world.cells[x, y] = cell, w.NOTHING
            return WON if cell & w.TARGET else GOES_ON
    elif action == codes.DROP:
        if cell == w.NOTHING:
            world.cells[x, y], world.carried = world.carried, w.NOTHING
    elif action == codes.TOGGLE:
        if kind == codes.BOX:
            key = cell >> w.KEY_SHIFT & 7
            world.cells[x, y] = w.thing(codes.KEY, key - 1) if key else w.NOTHING
        elif kind == codes.DOOR:
            colour, state = w.colour_of(cell), w.state_of(cell)
            if state != codes.LOCKED or world.carried & w.VISIBLE_BITS == w.thing(codes.KEY, colour):
                world.cells[x, y] = w.door(colour, codes.CLOSED if state == codes.OPEN else codes.OPEN)
                return WON if cell & w.TARGET else GOES_ON
    return GOES_ON


@njit
def _change_channel(world: World) -> int:
    """Recolour the noisy TV, which is the only thing on its level that can be carried."""
    ball = w.thing(codes.BALL, w.random_colour(world))
    if world.carried == w.NOTHING:
        world.cells[world.movers[0, 0], world.movers[0, 1]] = ball
    else:
        world.carried = ball
    return GOES_ON


@njit
def _act_among_obstacles(world: World, action: int) -> int:
    """Each obstacle moves, then the agent. Walking into what was in the way before they moved is a crash."""
    x, y = w.ahead(world)
    blocked = w.cell_at(world, x, y) not in (w.NOTHING, w.GOAL)
    for mover in range(world.num_movers):
        old_x, old_y = world.movers[mover, 0], world.movers[mover, 1]
        x, y = w.find_free(world, max(old_x - 1, 0), max(old_y - 1, 0), 3, 3, 1, 100)
        if x >= 0:
            world.cells[x, y], world.cells[old_x, old_y] = world.cells[old_x, old_y], w.NOTHING
            world.movers[mover, 0], world.movers[mover, 1] = x, y
    outcome = _act(world, action if action <= codes.FORWARD else codes.LEFT)
    return CRASHED if blocked and action == codes.FORWARD else outcome
