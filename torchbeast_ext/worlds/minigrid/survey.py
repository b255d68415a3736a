"""How much of a MiniGrid level an episode has explored."""

from typing import Any

import numpy as np
from scipy import ndimage

from torchbeast_ext.envs import codes


def reachable(objects: np.ndarray, start: tuple[int, int]) -> np.ndarray:
    """[W, H] bool: the cells that join `start` if every door is opened and every thing moved. A goal ends a path."""
    areas, _ = ndimage.label(~np.isin(objects, (codes.WALL, codes.LAVA, codes.GOAL)))
    own = areas == areas[start]
    return own | (ndimage.binary_dilation(own) & (objects == codes.GOAL))


class Survey:
    """Follows one episode of a MiniGrid environment. An interaction opens a door or a box, or picks a thing up."""

    def __init__(self, core: Any) -> None:
        self.core, self.reachable = core, reachable(core.grid.encode()[..., 0], tuple(core.agent_pos))
        self.visits, self.seen = np.zeros(self.reachable.shape, int), np.zeros_like(self.reachable)
        things = [thing for x, y in np.argwhere(self.reachable) if (thing := core.grid.get(x, y))]
        things += [thing.contains for thing in things if thing.contains]
        self.possible = {("pick up", thing) for thing in things if thing.can_pickup()}
        self.possible |= {("open", t) for t in things if t.type == "box" or (t.type == "door" and not t.is_open)}
        needs = {"pick up": codes.PICKUP, "open": codes.TOGGLE}
        self.possible = {(verb, thing) for verb, thing in self.possible if needs[verb] < core.action_space.n}
        self.made: set[tuple[str, Any]] = set()
        self._ahead: Any = None
        self.look()

    def look(self) -> None:
        """Call it after each step."""
        core, size, faced = self.core, self.core.agent_view_size, self._ahead
        self.visits[tuple(core.agent_pos)] += 1
        across, back = np.nonzero(core.gen_obs_grid()[1])
        cells = core.agent_pos + np.outer(across - size // 2, core.right_vec) + np.outer(size - 1 - back, core.dir_vec)
        self.seen[tuple(cells[((cells >= 0) & (cells < self.seen.shape)).all(1)].T)] = True
        self.made.add(("pick up", core.carrying))
        if faced is not None and (getattr(faced, "is_open", False) or (faced.type == "box" and self._is_gone(faced))):
            self.made.add(("open", faced))
        self._ahead = core.grid.get(*core.front_pos)

    def _is_gone(self, thing: Any) -> bool:
        return thing is not self.core.carrying and thing not in self.core.grid.grid

    def shares(self) -> dict[str, float | None]:
        return {
            "seen": float(self.seen[self.reachable].mean()),
            "visited": float((self.visits > 0)[self.reachable].mean()),
            "interactions": len(self.made & self.possible) / len(self.possible) if self.possible else None,
            "steps": int(self.visits.sum()) - 1,
        }
