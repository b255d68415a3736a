"""The experiments behind each published table. Settings were tuned on seeds from 100 up; these use 1 to 5."""

from functools import partial

from cases import Case, minigrid
from csg_checks import noise_checks, readability, subgoal_checks
from paper_experiments import PAPER_EXPERIMENTS

from torchbeast_ext.registry import METHODS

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
CSG = {"model": "csg"}
CSG_ABLATIONS = {
    "all of it": {},
    "no mask": {"subgoal_mask": False},
    "no hindsight": {"hindsight_cost": 0},
    "no GAN": {"intrinsic_reward_coef": 0},
    "no first visits or effects": {"first_visit": 0, "first_effect": 0},
    "side effects are free": {"side_effect_cost": 0},
}
PAPERS_GAN = {"model": "gan-curiosity", "gan_hidden_size": 256, "gan_samples": 128}
CURIOSITIES = {
    "ICM": {"model": "icm"},
    "GAN": PAPERS_GAN,
    "GAN, KL weight 0.25": PAPERS_GAN | {"lambda_kl": 0.25},
}
ON_NOISE = {"no_reward": True, "intrinsic_reward_coef": 0.1, "learning_rate": 1e-3}
METHOD_GOALS = {  # task: return, frames
    "MultiRoom-N2-S4": (0.75, 1_000_000),
    "MultiRoom-N7-S4": (0.75, 2_000_000),
    "KeyCorridorS3R3": (0.85, 2_000_000),
    "ObstructedMaze-1Dl": (0.9, 2_000_000),
}
SMALL_STEPS = {"model": "rapid", "learning_rate": 3e-4, "epochs": 4, "minibatches": 4}
EQUATIONS_ALONE = {"preset": "csg-paper", "navigator_win_reward": 0}

EXPERIMENTS = {
    **PAPER_EXPERIMENTS,
    "methods": [
        Case(minigrid(task), *limits, model, {"model": model}, seeds=3)
        for task, limits in METHOD_GOALS.items()
        for model in METHODS
    ],
    "methods-why": [
        Case(minigrid(task), METHOD_GOALS[task][0], budget, variant, settings, seeds)
        for task, budget, variant, settings, seeds in [
            ("MultiRoom-N7-S4", 2_000_000, "`--preset rapid-paper`", {"preset": "rapid-paper"}, 1),
            (
                "MultiRoom-N7-S4",
                2_000_000,
                "`rapid`, no limit on cloning",
                {"model": "rapid", "max_clone_steps": 10**6},
                3,
            ),
            ("MultiRoom-N7-S4", 1_000_000, "`rapid`, 8 times the PPO steps at a seventh of the rate", SMALL_STEPS, 2),
            ("MultiRoom-N7-S4", 2_000_000, "`rapid`, no entropy term", {"model": "rapid", "entropy_cost": 0}, 2),
            ("KeyCorridorS3R3", 2_000_000, "`agac`, c = 0", {"model": "agac", "adversary_coef": 0}, 3),
            (
                "ObstructedMaze-1Dl",
                1_000_000,
                "`ride`, counting positions",
                {"model": "ride", "count_key": "position"},
                3,
            ),
        ]
    ],
    "precision": [
        Case(
            minigrid("KeyCorridorS3R1"),
            0.9,
            2_000_000,
            name,
            {"model": "ride", "preset": "thesis", "bfloat16": half},
            6,
        )
        for name, half in {"RIDE in float32": False, "RIDE in bfloat16": True}.items()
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
    "csg": [
        Case(minigrid("DoorKey-Rand-5x5"), 0.85, 249_000, "", CSG, 3, readability, stops=False),
        Case(minigrid("DoorKey-Rand-6x6"), 0.88, 500_000, "", CSG, 3, readability, stops=False),
        Case(minigrid("DoorKey-Rand-8x8"), 0.88, 1_000_000, "", CSG, 3, subgoal_checks, stops=False),
        Case(minigrid("DoorKey-Rand-10x10"), 0.91, 1_000_000, "", CSG, 3, readability, stops=False),
        Case(minigrid("KeyCorridorS3R3"), 0.85, 1_000_000, "", CSG, 3, readability, stops=False),
    ],
    "csg-ablation": [
        Case(
            minigrid("DoorKey-Rand-8x8"),
            0.88,
            400_000,
            name,
            CSG | settings,
            3,
            partial(subgoal_checks, levels=150),
            stops=False,
        )
        for name, settings in CSG_ABLATIONS.items()
    ],
    "csg-noise": [
        Case(
            minigrid("MultiRoomNoisyTV-N7-S4"), 0.7, 1_000_000, name, ON_NOISE | settings, 3, noise_checks, stops=False
        )
        for name, settings in CURIOSITIES.items()
    ],
    "csg-paper": [Case(minigrid("DoorKey-Rand-5x5"), 0.85, 5_000_000, "the equations alone", EQUATIONS_ALONE, 1)],
    "scout-untuned": [Case(minigrid(task), goal, 400_000, seeds=3) for task, goal in UNTUNED.items()],
    "scout-classic": [
        Case(env, goal, 400_000, variant, settings)
        for env, goal in {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -150}.items()
        for variant, settings in {"Scout": {}, "plain PPO": {"model": "impala", "learner": "ppo"}}.items()
    ],
}
