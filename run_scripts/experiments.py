"""The experiments behind each published table. Settings were tuned on seeds from 100 up; these use 1 to 5."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    """Runs that differ only in their seed. Each stops when its last 100 episodes reach `goal`, or at `budget`."""

    env: str
    goal: float
    budget: int
    variant: str = ""
    settings: dict[str, Any] = {}  # noqa: RUF012
    seeds: int = 5

    @property
    def task(self):
        return self.env.removeprefix("MiniGrid-").removesuffix("-v0")


def minigrid(name):
    return f"MiniGrid-{name}" if name[-3:-1] == "-v" else f"MiniGrid-{name}-v0"


SCOUT_GOALS = {
    "MultiRoom-N2-S4": 0.8,
    "MultiRoom-N7-S4": 0.75,
    "MultiRoomNoisyTV-N7-S4": 0.7,
    "MultiRoom-N7-S8": 0.6,
    "MultiRoom-N12-S10": 0.6,
    "KeyCorridorS3R1": 0.9,
    "KeyCorridorS3R3": 0.85,
    "KeyCorridorS4R3": 0.85,
    "KeyCorridorS6R3": 0.85,
    "DoorKey-8x8": 0.9,
    "ObstructedMaze-1Dl": 0.9,
    "ObstructedMaze-2Dlh": 0.9,
    "ObstructedMaze-2Dlhb-v1": 0.85,
    "ObstructedMaze-Full-v1": 0.85,
    "LavaCrossingS9N1": 0.85,
    "Dynamic-Obstacles-8x8": 0.85,
}
ABLATIONS = {
    "all of it": {},
    "no first visits": {"first_visit": 0},
    "no first effects": {"first_effect": 0},
    "no fade": {"fade": False},
    "no self-imitation": {"imitation_cost": 0},
    "no futility mask": {"futility_mask": False},
    "notes for the bonus only": {"policy": "cells"},
    "no notes": {"notes": False},
}
UNTUNED = {
    "RedBlueDoors-8x8": 0.9,
    "MazeLavaS11": 0.8,
    "SimpleCrossingS11N5": 0.85,
    "UnlockPickup": 0.9,
    "MemoryS13": 0.9,
    "Fetch-8x8-N3": 0.8,
}

EXPERIMENTS = {
    "thesis": [
        Case(minigrid(task), goal, 2_000_000, model, {"model": model, "preset": "thesis"}, seeds=3)
        for task, goal in {"KeyCorridorS3R1": 0.9, "MultiRoom-N2-S4": 0.78}.items()
        for model in ("oneride", "ride")
    ],
    "scout": [
        *(Case(minigrid(task), goal, 10_000_000) for task, goal in SCOUT_GOALS.items()),
        Case(minigrid("ObstructedMaze-Full"), 0.8, 5_000_000, seeds=3),
    ],
    "scout-ablation": [
        Case(minigrid(task), SCOUT_GOALS[task], 1_000_000, variant, settings, seeds=3)
        for task in ("MultiRoom-N12-S10", "KeyCorridorS3R3", "ObstructedMaze-2Dlh")
        for variant, settings in ABLATIONS.items()
    ],
    "scout-untuned": [Case(minigrid(task), goal, 400_000, seeds=3) for task, goal in UNTUNED.items()],
    "scout-classic": [
        Case(env, goal, 400_000, variant, settings)
        for env, goal in {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -150}.items()
        for variant, settings in {"Scout": {}, "plain PPO": {"model": "impala", "learner": "ppo"}}.items()
    ],
}
