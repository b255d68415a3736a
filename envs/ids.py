"""Gymnasium ids that the papers use and `minigrid` lacks, and the look-up of any id."""

import importlib
import re
import sys

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from torchbeast_ext.errors import OWN_NAMES, UsageError, describe, extra_module, unknown

MULTI_ROOMS = [(7, 4), (10, 4), (7, 8), (10, 10), (12, 10)]  # rooms, largest side of a room
RANDOM_DOOR_KEYS = [(5, 5, 100), (6, 5, 100), (8, 5, 250), (10, 9, 250)]  # side, view, step limit
COMPILED = re.compile(
    r"MiniGrid-(MultiRoom|KeyCorridor|ObstructedMaze|DoorKey|\w+Crossing|Dynamic-Obstacles|FourRooms|Empty|\w*Unlock)"
)
ATARI = re.compile(r"ALE/.*|[A-Za-z]+-v[045]")  # other packages have ids of the second form too
OLD_API = (
    "{} is written for old gym. Wrap it with Shimmy (pip install shimmy; shimmy.GymV21CompatibilityV0 or "
    "GymV26CompatibilityV0) and register the result with Gymnasium"
)
ALIASES = {"MiniGrid-KeyCorridor-S3-R3-v0": "MiniGrid-KeyCorridorS3R3-v0"}  # as RIDE's README spells it


def register_paper_ids() -> None:
    def register(name: str, entry_point: str, **kwargs: int) -> None:
        gym.register(f"MiniGrid-{name}-v0", entry_point, kwargs=kwargs)

    ours = "torchbeast_ext.envs.paper_envs"
    for rooms, side in MULTI_ROOMS:
        layout = {"minNumRooms": rooms, "maxNumRooms": rooms, "maxRoomSize": side}
        register(f"MultiRoom-N{rooms}-S{side}", "minigrid.envs:MultiRoomEnv", **layout)
    register("MultiRoomNoisyTV-N7-S4", f"{ours}:NoisyTVEnv", minNumRooms=7, maxNumRooms=7, maxRoomSize=4)
    for side, view, limit in RANDOM_DOOR_KEYS:
        layout = {"size": side, "agent_view_size": view, "max_steps": limit}
        register(f"DoorKey-Rand-{side}x{side}", f"{ours}:RandomDoorKeyEnv", **layout)
    gym.register("Mock", "torchbeast_ext.envs.atari:Mock")


def compiled_ids() -> list[str]:
    """The registered tasks that the engine plays."""
    importlib.import_module("minigrid")
    return sorted(name for name in gym.registry if COMPILED.match(name))


def find_spec(env_id: str) -> EnvSpec:
    """The registration of `Env-v0` or `module:Env-v0`."""
    module, _, name = ALIASES.get(env_id, env_id).rpartition(":")
    for package in filter(None, ["minigrid", module]):  # each registers its ids
        try:
            importlib.import_module(package)
        except ImportError as error:
            if error.name == "gym":
                raise UsageError(OLD_API.format(env_id)) from error
            raise UsageError(f"cannot import {package!r} for {env_id}: {error}") from error
        except Exception as error:
            raise UsageError(f"cannot import {package!r} for {env_id}: {describe(error)}") from error
    hint = ""
    if name not in gym.registry and ATARI.fullmatch(name):
        try:
            extra_module("ale_py", "atari")
        except UsageError as error:
            hint = f" If it is an Atari game: {error}"
    if name not in gym.registry:
        if module and "gym" in sys.modules:  # the module registered it with the other package
            raise UsageError(OLD_API.format(env_id))
        raise UsageError(f"{unknown('environment', name, gym.registry)} {OWN_NAMES}{hint}")
    return gym.registry[name]
