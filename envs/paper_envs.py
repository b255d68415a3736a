"""The two tasks from the papers that need more than new sizes, as ordinary `minigrid` environments."""

from typing import Any

from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Door, Goal, Key
from minigrid.envs import DoorKeyEnv, MultiRoomEnv


class NoisyTVEnv(MultiRoomEnv):
    """RIDE's MultiRoom with a ball in the first room. "Drop" redraws the ball's colour, and drops nothing."""

    def _gen_grid(self, width: int, height: int) -> None:
        super()._gen_grid(width, height)
        self.tv = Ball(self._rand_color())
        self.place_obj(self.tv, self.rooms[0].top, self.rooms[0].size)

    def step(self, action: Any) -> Any:
        if action == self.actions.drop:
            self.tv.color = self._rand_color()
            action = self.actions.done
        return super().step(action)


class RandomDoorKeyEnv(DoorKeyEnv):
    """The CSG paper's DoorKey. The agent starts in the first two inner columns; the goal is in the last two."""

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        wall = self._rand_int(2, width - 2)
        self.grid.vert_wall(wall, 0)
        self.put_obj(Door("yellow", is_locked=True), wall, self._rand_int(1, height - 1))
        self.place_obj(Goal(), (max(wall + 1, width - 3), 0), (2, height))
        self.place_agent((0, 0), (min(wall, 3), height))
        self.place_obj(Key("yellow"), (0, 0), (wall, height))
        self.mission = self._gen_mission()
