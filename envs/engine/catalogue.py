"""Which `minigrid` environments the engine can play, and with what parameters."""

from typing import Any

import gymnasium as gym
import numpy as np
from minigrid import envs
from minigrid.core.constants import OBJECT_TO_IDX
from minigrid.core.world_object import Lava, Wall
from minigrid.envs.obstructedmaze_v1 import ObstructedMaze_Full_V1

from torchbeast_ext.envs.engine import levels, stock
from torchbeast_ext.envs.engine.state import MAX_SIDE, MAX_VIEW, WORLD
from torchbeast_ext.envs.paper_envs import NoisyTVEnv, RandomDoorKeyEnv


def blank_world(env: gym.Env) -> np.ndarray | None:
    """A record, with no level yet, that plays as `env` does. None if the engine cannot."""
    if not (recipe := _recipe(core := env.unwrapped)) or not stock.is_untouched(env):
        return None
    sizes = {name: getattr(core, name) for name in ("width", "height", "max_steps", "see_through_walls")}
    if max(sizes["width"], sizes["height"]) > MAX_SIDE or env.get_wrapper_attr("agent_view_size") > MAX_VIEW:
        return None
    world = np.zeros(1, WORLD)
    world["family"], world["parameters"][0, : len(recipe) - 1] = recipe[0], recipe[1:]
    for name, value in sizes.items():
        world[name] = value
    return world


def _recipe(env: Any) -> tuple[int, ...] | None:
    """The family and its generator's parameters. A subclass may change any rule, so only exact classes count."""
    cls = type(env)
    if cls in (envs.MultiRoomEnv, NoisyTVEnv):
        family = levels.NOISY_TV if cls is NoisyTVEnv else levels.MULTI_ROOM
        return family, env.minNumRooms, env.maxNumRooms, env.maxRoomSize
    if cls is envs.KeyCorridorEnv:
        return levels.KEY_CORRIDOR, env.room_size, OBJECT_TO_IDX[env.obj_type]
    if cls is envs.ObstructedMaze_1Dlhb:
        return levels.OBSTRUCTED_PAIR, env.key_in_box, env.blocked
    if cls in (envs.ObstructedMaze_Full, ObstructedMaze_Full_V1):
        version = cls is ObstructedMaze_Full_V1
        return levels.OBSTRUCTED_MAZE, env.key_in_box, env.blocked, env.num_quarters, *env.agent_room, version
    if cls is envs.CrossingEnv and env.obstacle_type in (Lava, Wall) and env.width % 2:
        return levels.CROSSING, env.num_crossings, env.obstacle_type is Lava
    if cls in (envs.EmptyEnv, envs.DynamicObstaclesEnv):
        start = (*((-1, -1) if env.agent_start_pos is None else env.agent_start_pos), env.agent_start_dir)
        return (
            (levels.EMPTY, *start, 0) if cls is envs.EmptyEnv else (levels.DYNAMIC_OBSTACLES, *start, env.n_obstacles)
        )
    if cls is envs.FourRoomsEnv and env._agent_default_pos is None and env._goal_default_pos is None:
        return (levels.FOUR_ROOMS,)
    return {
        envs.DoorKeyEnv: (levels.DOOR_KEY,),
        RandomDoorKeyEnv: (levels.RANDOM_DOOR_KEY,),
        envs.UnlockEnv: (levels.UNLOCK, False, False),
        envs.UnlockPickupEnv: (levels.UNLOCK, True, False),
        envs.BlockedUnlockPickupEnv: (levels.UNLOCK, True, True),
    }.get(cls)
