"""What can be observed of a world: the agent's view, and the whole grid."""

import numpy as np
from numba import njit

from torchbeast_ext.envs import codes
from torchbeast_ext.envs.engine import state as w
from torchbeast_ext.envs.engine.state import World


@njit(inline="always")
def _draw(out: np.ndarray, copy: int, x: int, y: int, cell: int) -> None:
    out[copy, x, y, 0], out[copy, x, y, 1], out[copy, x, y, 2] = w.kind_of(cell), w.colour_of(cell), w.state_of(cell)


@njit(inline="always")
def draw_view(world: World, out: np.ndarray, copy: int) -> None:
    """Draw the visible cells into `out[copy]`, [V, V, 3], which holds zeros.

    Light spreads from the agent, a row at a time: sideways along clear cells, then one cell sideways and forwards.
    """
    size = out.shape[1]
    dx, dy = codes.DX[world.direction], codes.DY[world.direction]
    x, y = world.x + dy * (size // 2), world.y - dx * (size // 2)  # the left end of the agent's row
    whole_row = (1 << size) - 1
    lit = whole_row if world.see_through_walls else 1 << size // 2
    for row in range(size - 1, -1, -1):
        clear = 0
        for column in range(size):
            clear |= int(w.cell_at(world, x - dy * column, y + dx * column) < w.OPAQUE) << column
        if world.see_through_walls:
            clear = whole_row
        sources, previous = lit & clear, 0
        while sources != previous:
            sources, previous = (sources | sources << 1 | sources >> 1) & clear, sources
        onward = (sources | sources << 1 | sources >> 1) & whole_row
        lit |= onward
        for column in range(size):
            _draw(out, copy, column, row, w.cell_at(world, x - dy * column, y + dx * column) * (lit >> column & 1))
        if not onward:
            break
        lit, x, y = onward, x + dx, y + dy
    _draw(out, copy, size // 2, size - 1, world.carried)


@njit
def draw_grid(world: World, out: np.ndarray, copy: int) -> None:
    """Draw every cell into `out[copy]`, [W, H, 3], with the agent over the cell it stands on."""
    for x in range(world.width):
        for y in range(world.height):
            _draw(out, copy, x, y, world.cells[x, y])
    _draw(out, copy, world.x, world.y, codes.AGENT | world.direction << w.STATE_SHIFT)
