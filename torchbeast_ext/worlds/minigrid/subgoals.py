"""What a sub-goal is, and when it is reached. A sub-goal asks for one cell of the view to hold one thing."""

import math
from itertools import product

import numpy as np
import torch
from numba import njit
from torch import Tensor

from torchbeast_ext.envs import codes
from torchbeast_ext.system.compiling import kernel

ANY = -1
OBJECT, X, Y, COLOUR, STATE = range(5)  # a row of the table
HAND, AHEAD, FAR = range(3)  # the agent's own cell, which shows what it carries; the cell that it faces; any other
NOTHING_DONE, UNNAMEABLE = -1, -2
CARRIED = (codes.KEY, codes.BALL, codes.BOX)
THINGS = (codes.DOOR, *CARRIED, codes.GOAL, codes.LAVA)
LOGGED = {"key": codes.KEY, "door": codes.DOOR, "ball": codes.BALL, "box": codes.BOX, "goal": codes.GOAL}


class SubgoalSpace:
    """The paper's sub-goals, any object in any cell. `detailed` adds colours and door states in hand and ahead.

    The main goal g₀ is the goal tile in the agent's cell. No view shows that, so a win is what reaches it. An open
    door counts only at the step that opens it, so that "open the door" is not met by walking up to one.
    """

    def __init__(self, view_size: int, detailed: bool) -> None:
        self.view_size, middle, last = view_size, view_size // 2, view_size - 1
        rows = [(*where, ANY, ANY) for where in product(range(codes.NUM_OBJECTS), range(view_size), range(view_size))]
        if detailed:
            colours = range(codes.NUM_COLOURS)
            rows += [
                (thing, middle, y, colour, ANY) for thing in CARRIED for y in (last, last - 1) for colour in colours
            ]
            doors = product([ANY, *colours], [ANY, codes.OPEN, codes.CLOSED, codes.LOCKED])
            rows += [(codes.DOOR, middle, last - 1, *details) for details in doors if details != (ANY, ANY)]
        self.table = np.array(rows)
        self.main = rows.index((codes.GOAL, middle, last, ANY, ANY))
        self.zone = np.where(self.table[:, X] == middle, np.minimum(last - self.table[:, Y], FAR), FAR)

    def __len__(self) -> int:
        return len(self.table)

    @staticmethod
    def nothing_seen() -> Tensor:
        """[object, colour] bool, with a last column for any colour. An empty hand needs no sighting."""
        seen = torch.zeros(codes.NUM_OBJECTS, codes.NUM_COLOURS + 1, dtype=torch.bool)
        seen[codes.EMPTY] = True
        return seen

    def reached(self, subgoal: Tensor, action: Tensor, successor: Tensor, won: Tensor) -> Tensor:
        """The paper's v(s, g). successor: [..., V, V, 3]; the others: [...]."""
        views, numbers = successor.numpy().reshape(-1, *successor.shape[-3:]), subgoal.numpy()
        shown = _each_holds(views, action.numpy().ravel() == codes.TOGGLE, self.table[numbers.ravel()])
        return torch.from_numpy(np.where(numbers == self.main, won.numpy(), shown.reshape(numbers.shape)))

    def holding(self, some: np.ndarray, views: np.ndarray, action: np.ndarray | int = codes.DONE) -> np.ndarray:
        """Which of some sub-goals [G] hold in views [..., V, V, 3] that `action` led to. -> [..., G] bool."""
        toggled = np.full(views.shape[:-3], action == codes.TOGGLE)
        holding = _all_hold(views.reshape(-1, *views.shape[-3:]), toggled.ravel(), self.table[some])
        return holding.reshape(*toggled.shape, len(some))

    def unfounded(self, some: np.ndarray, views: np.ndarray) -> np.ndarray:
        """Which of some sub-goals [G] give a colour or a far cell for a thing that is not in view. -> [N, G] bool."""
        return _unfounded(views, self.table[some], self.zone[some])

    def meaningful(self) -> np.ndarray:
        """[len(self)] bool: those that name a thing where it can be, or empty hands, or the main goal."""
        objects = self.table[:, OBJECT]
        in_hand = np.isin(objects, (*CARRIED, codes.EMPTY, codes.GOAL))
        return np.where(self.zone == HAND, in_hand, np.isin(objects, THINGS))

    def log_prior(self) -> np.ndarray:
        """[len(self)]: all far cells weigh as much as one near cell, and all colours as much as no colour."""
        far, coloured = self.zone == FAR, self.table[:, COLOUR] != ANY
        return (-math.log(self.view_size**2 - 2) * far - math.log(codes.NUM_COLOURS) * coloured).astype(np.float32)


@njit(inline="always")
def _holds(views: np.ndarray, toggled: np.ndarray, n: int, table: np.ndarray, index: int) -> bool:
    x, y, colour, state = table[index, X], table[index, Y], table[index, COLOUR], table[index, STATE]
    has_colour = (colour == ANY) | (views[n, x, y, 1] == colour)
    has_state = (state == ANY) | ((views[n, x, y, 2] == state) & ((state != codes.OPEN) | toggled[n]))
    return (views[n, x, y, 0] == table[index, OBJECT]) & has_colour & has_state


@kernel()
def _each_holds(views: np.ndarray, toggled: np.ndarray, subgoals: np.ndarray) -> np.ndarray:
    return np.array([_holds(views, toggled, n, subgoals, n) for n in range(len(views))])


@kernel(nogil=True)
def _all_hold(views: np.ndarray, toggled: np.ndarray, table: np.ndarray) -> np.ndarray:
    holding = np.empty((len(views), len(table)), np.bool_)
    for n in range(len(views)):
        for index in range(len(table)):
            holding[n, index] = _holds(views, toggled, n, table, index)
    return holding


@kernel(nogil=True)
def _unfounded(views: np.ndarray, table: np.ndarray, zones: np.ndarray) -> np.ndarray:
    unfounded = np.empty((len(views), len(table)), np.bool_)
    for n in range(len(views)):
        visible = np.zeros((codes.NUM_OBJECTS, codes.NUM_COLOURS + 1), np.bool_)  # the last column: any colour
        for x, y in np.ndindex(views.shape[1:3]):
            visible[views[n, x, y, 0], views[n, x, y, 1]] = visible[views[n, x, y, 0], ANY] = True
        for index in range(len(table)):
            specific = table[index, COLOUR] != ANY or zones[index] == FAR
            unfounded[n, index] = specific and not visible[table[index, OBJECT], table[index, COLOUR]]
    return unfounded


def interaction(frame: Tensor, action: Tensor, successor: Tensor) -> Tensor:
    """The zone of the sub-goals that can name what an action did: HAND if it moved a thing, AHEAD if it opened one.

    It is NOTHING_DONE if it did neither, and UNNAMEABLE if it shut a door.
    """
    before, after = (codes.ahead_and_carried(views)[..., ::2] for views in (frame, successor))  # colour is left out
    ahead, hand = ((before != after).any(-1) & (action >= codes.PICKUP)[..., None]).unbind(-1)
    toggled = torch.where(after[..., 0, 1] == codes.CLOSED, UNNAMEABLE, AHEAD)
    return torch.where(hand, HAND, torch.where(ahead, toggled, NOTHING_DONE))


def tally(objects: Tensor, reached: Tensor) -> dict[str, float]:
    """How many of the sub-goals that ended named each object, and how many of those were reached."""
    chosen, met = (torch.bincount(x, minlength=codes.NUM_OBJECTS).tolist() for x in (objects, objects[reached]))
    stats = {"subgoals_chosen": sum(chosen), "subgoals_reached": sum(met)}
    for name, code in LOGGED.items():
        stats |= {f"{name}_chosen": chosen[code], f"{name}_reached": met[code]}
    return stats
