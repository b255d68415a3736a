"""The experiments behind the papers' tables and figures, with the figures that the papers give."""

from pathlib import Path

from cases import Case, minigrid
from csg_checks import readability

from torchbeast_ext.analysis.coverage import MEASURES, coverage
from torchbeast_ext.analysis.runs import THESIS_UPDATES

NAMES = {"oneride": "OneRIDE", "ride": "RIDE", "noveld": "NovelD", "one-adversarial-ride": "OneAdversarialRIDE"}
NAMES |= {"csg": "CSG", "impala": "IMPALA", "rnd": "RND", "amigo": "AMIGo", "count": "COUNT", "icm": "ICM"}

TABLE_5_1 = {  # task: a return that solves it, frames, the thesis's returns
    "MultiRoom-N2-S4": (0.75, 800_000, {"oneride": "0.8", "ride": "0.6", "noveld": "0.7"}),
    "KeyCorridorS3R1": (0.85, 1_000_000, {"oneride": "0.9", "ride": "0.01", "noveld": "0.45"}),
    "ObstructedMaze-1Dl": (0.85, 3_000_000, {"oneride": "0.01", "ride": "0.0012", "noveld": "0.0"}),
}
SMALL_TASKS = ("MultiRoom-N2-S4", "KeyCorridorS3R1")


def thesis(task, model, seeds=5, limits=None, variant=None, published=None, **settings):
    """Under the thesis's preset and smoothing, and unless told otherwise as in its table."""
    goal, budget, returns = (*limits, {}) if limits else TABLE_5_1[task]
    settings = {"preset": "thesis", "model": model} | settings
    more = {"stops": False, "updates": THESIS_UPDATES, "published": published or returns.get(model, "")}
    return Case(minigrid(task), goal, budget, variant or NAMES[model], settings, seeds, **more)


TABLE_I = {  # side: frames, the return of shortest paths, the paper's returns
    5: (5_000_000, 0.918, {"csg": 0.85, "impala": 0.91, "rnd": 0.87, "amigo": 0.88}),
    6: (30_000_000, 0.898, {"csg": 0.89, "impala": 0.90, "rnd": 0.86, "amigo": 0.86}),
    8: (60_000_000, 0.945, {"csg": 0.88, "impala": 0.94, "rnd": 0.89, "amigo": 0.87}),
    10: (90_000_000, 0.929, {"csg": 0.92, "impala": 0.00, "rnd": 0.82, "amigo": 0.81}),
}


def door_key(side, model, goal, budget, stops=True, **settings):
    env, (frames, _, returns) = minigrid(f"DoorKey-Rand-{side}x{side}"), TABLE_I[side]
    more = {"published": f"{returns[model]:.2f} at {frames // 10**6}M", "rate": 5_000 if settings else 25_000}
    return Case(env, goal, budget, NAMES[model], {"model": model} | settings, 3, None, stops, **more)


RIDE_README = {  # task: frames, β, the entropy cost, and roughly what the README's plot shows
    "MultiRoom-N7-S4": (30_000_000, 0.1, 0.0005, "0.75 at 5.5M"),
    "MultiRoomNoisyTV-N7-S4": (30_000_000, 0.1, 0.0005, "0.75 at 11M"),
    "MultiRoom-N7-S8": (30_000_000, 0.5, 0.001, "0.6 at 15M"),
    "MultiRoom-N10-S4": (30_000_000, 0.1, 0.0005, "0.75 at 5.5M"),
    "KeyCorridorS3R3": (30_000_000, 0.1, 0.0005, "0.85 at 10.5M"),
    "ObstructedMaze-2Dlh": (100_000_000, 0.5, 0.001, "0.9 at 31M"),
    "MultiRoom-N10-S10": (100_000_000, 0.5, 0.001, "0.4"),
    "MultiRoom-N12-S10": (100_000_000, 0.5, 0.001, "0.58 at 20M"),
}
RIDE_BASELINES = {"impala": "0.0", "count": "0.75 at 6M", "icm": "0.75 at 14M", "rnd": "0.75 at 12M"}


def ride_readme(task, model, published=None):
    """The README's command line, or that with another --model."""
    frames, beta, entropy, figure = RIDE_README[task]
    settings = {"preset": "ride-paper", "lr_horizon": frames, "entropy_cost": entropy}
    settings |= {} if model in ("impala", "count") else {"intrinsic_reward_coef": beta}  # COUNT keeps the preset's
    return thesis(task, model, 1, (0.5, frames), published=published or figure, **settings)._replace(rate=2_000)


def explored(agent, levels=50):
    found = coverage(agent, levels)
    return {
        f"{who} {name}": means[name] for who, means in found.items() for name in MEASURES if means[name] is not None
    }


FUTURE_TASKS = {"LavaCrossingS9N1": 0.85, "Dynamic-Obstacles-8x8": 0.85, "MultiRoom-N12-S10": 0.6}
FUTURE_METHODS = {"Scout": {}, "OneRIDE": {"model": "oneride"}}
ACROSS_EPISODES = str(Path(__file__).with_name("across_episodes.py"))

PAPER_EXPERIMENTS = {
    "thesis-matched": [
        *(thesis(task, model) for task in SMALL_TASKS for model in TABLE_5_1[task][2]),
        *(thesis("ObstructedMaze-1Dl", model, 3, unroll_length=100) for model in ("oneride", "ride", "noveld")),
    ],
    "thesis-as-published": [
        case
        for task, noveld_unroll in zip(SMALL_TASKS, (50, 100), strict=True)
        for case in (
            thesis(task, "oneride"),
            thesis(task, "ride", 3, unroll_length=100),
            thesis(task, "noveld", 1, preset="noveld-paper", unroll_length=noveld_unroll),
        )
    ],
    "thesis-seven-rooms": [
        thesis("MultiRoom-N7-S4", model, 3, (0.6, 3_500_000), published=figure)
        for model, figure in {"oneride": "0.6 at 2.9M", "ride": "0.6 at 4.4M"}.items()
    ],
    "thesis-adversarial": [
        thesis("MultiRoom-N2-S4", model)._replace(published="") for model in ("oneride", "one-adversarial-ride")
    ],
    "csg-defaults": [
        door_key(side, model, round(best - 0.01, 3), 5_000_000)
        for side, (_, best, returns) in TABLE_I.items()
        for model in returns
    ],
    "csg-preset": [
        door_key(5, model, goal, 5_000_000, preset="csg-paper")._replace(seeds=3 if model == "csg" else 1)
        for model, goal in TABLE_I[5][2].items()
    ],
    "csg-full-budgets": [
        door_key(side, model, goal, frames, stops=False, preset="csg-paper")
        for side, (frames, _, returns) in TABLE_I.items()
        for model, goal in returns.items()
    ],
    "csg-frames": [door_key(8, "csg", 0.88, 400_000, stops=False)._replace(seeds=1, checks=readability)],
    "ride-beside-upstream": [
        thesis("MultiRoom-N2-S4", model, 3, (0.75, 1_000_000), variant, **settings)
        for variant, model, settings in [
            ("ours", "ride", {}),
            ("ours, paired across episodes", "across_episodes:RideAcrossEpisodes", {"plugin": ACROSS_EPISODES}),
        ]
    ],
    "ride-readme": [ride_readme(task, "ride") for task in RIDE_README],
    "ride-baselines": [ride_readme("MultiRoom-N7-S4", model, figure) for model, figure in RIDE_BASELINES.items()],
    "future-work": [
        Case(minigrid(task), goal, 2_000_000, variant, settings, 3, explored)
        for task, goal in FUTURE_TASKS.items()
        for variant, settings in FUTURE_METHODS.items()
    ],
}
UNPUBLISHED = {"csg-full-budgets", "ride-readme", "ride-baselines"}  # each takes days on a laptop
