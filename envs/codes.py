"""MiniGrid's numbering of objects, colours, door states, actions and directions."""

from typing import Any

UNSEEN, EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA, AGENT = range(11)
RED, GREEN, BLUE, PURPLE, YELLOW, GREY = range(6)
OPEN, CLOSED, LOCKED = range(3)
LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE, DONE = range(7)

NUM_OBJECTS, NUM_COLOURS = 11, 6
NUM_STATES = 4  # in the whole grid, the agent's cell holds its direction here
VOCABULARIES = (NUM_OBJECTS, NUM_COLOURS, NUM_STATES)

# One step in each direction: east, south, west, north. y grows southwards.
DX = (1, 0, -1, 0)
DY = (0, 1, 0, -1)


def ahead_and_carried(views: Any) -> Any:
    """[..., V, V, 3] views -> [..., 2, 3]. The agent's cell, at the middle of the last row, shows what it carries."""
    return views[..., views.shape[-3] // 2, -2:, :]
