"""Times the package beside its peers. Prints Markdown, a part at a time."""

import os
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any

import pandas as pd
import publish
import records
import timing
import torch
from timing import TRAIN, command_seconds, python_rate, train

import torchbeast_ext
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.system.cores import usable_cores
from torchbeast_ext.system.fingerprints import release

FAMILIES = """MultiRoom-N2-S4-v0 MultiRoom-N6-v0 MultiRoom-N12-S10-v0 MultiRoomNoisyTV-N7-S4-v0 KeyCorridorS3R3-v0
ObstructedMaze-1Dl-v0 ObstructedMaze-Full-v1 DoorKey-8x8-v0 DoorKey-Rand-10x10-v0 LavaCrossingS9N1-v0
Dynamic-Obstacles-8x8-v0 FourRooms-v0 Empty-8x8-v0 BlockedUnlockPickup-v0""".split()  # noqa: SIM905
SMALL, LARGE = "MiniGrid-KeyCorridorS3R1-v0", "MiniGrid-MultiRoom-N10-S10-v0"
THESIS, RIDE = f"--preset thesis --env {SMALL}", f"--preset ride-paper --env {SMALL}"
SCOUT, CSG = "--model scout --env MiniGrid-KeyCorridorS4R3-v0", "--model csg --env MiniGrid-DoorKey-Rand-10x10-v0"
TRAINING = {  # name: flags, frames
    "OneRIDE, `--preset thesis`, KeyCorridorS3R1": (THESIS, 300_000),
    "the same, `--bfloat16 false`": (f"{THESIS} --bfloat16 false", 200_000),
    "OneRIDE, `--preset thesis`, MultiRoom-N12-S10": ("--preset thesis --env MiniGrid-MultiRoom-N12-S10-v0", 150_000),
    "RIDE, `--preset ride-paper`, KeyCorridorS3R1": (RIDE, 25_000),
    "Scout, KeyCorridorS4R3": (SCOUT, 300_000),
    "Scout, ObstructedMaze-Full-v1": ("--env MiniGrid-ObstructedMaze-Full-v1", 300_000),
    "CSG, DoorKey-Rand-10x10": (CSG, 60_000),
    "CSG, `--preset csg-paper`, DoorKey-Rand-5x5": ("--preset csg-paper --env MiniGrid-DoorKey-Rand-5x5-v0", 20_000),
}
MATCHED = {"model": "impala", "learner": "ppo", "policy": "tanh", "engine": "gymnasium"}
PEERS = {"Stable-Baselines3": "stable_baselines3", "Sample Factory": "sample_factory", "RLeXplore": "rlexplore"}
Rows = Iterator[Sequence[str]]  # the header first
PARTS: dict[str, Callable[[Namespace], Rows]] = {}


def part(function: Callable[[Namespace], Rows]) -> Callable[[Namespace], Rows]:
    return PARTS.setdefault(function.__name__, function)


def frames(count: float, options: Namespace) -> int:
    return max(int(count * options.scale), 16_000)


def number(value: float) -> str:
    return f"{value:,.0f}"


def python_of(peer: str, options: Namespace) -> str:
    return os.path.join(options.peers, "old" if peer in ("sample_factory", "rlexplore") else "new", "bin", "python")


@part
def engine(options: Namespace) -> Rows:
    yield "Steps/s", "`make_vec`", "`minigrid`", "EnvPool"
    pythons = {"ours": sys.executable, "minigrid": sys.executable, "envpool": python_of("envpool", options)}
    for name in FAMILIES:
        ours, *peers = (timing.step_rate(p, lib, f"MiniGrid-{name}", 2 * options.scale) for lib, p in pythons.items())
        yield name, number(ours), *(f"{rate:,.0f} ({ours / rate:.0f}×)" if rate else "–" for rate in peers)


@part
def training(options: Namespace) -> Rows:
    upstream = {THESIS: options.upstream_run, RIDE: options.upstream_ride_run}
    yield "Run", "Frames/s", "Range", "First update", "Beside upstream"
    for name, (flags, count) in TRAINING.items():
        rates, starts, *_ = zip(*(train(flags, frames(count, options)) for _ in range(options.repeats)), strict=True)
        rate, theirs = median(rates), upstream.get(flags) and timing.frame_rate(upstream[flags])
        ratio = f"{rate / theirs:.1f} × {theirs:,.0f}" if theirs else ""
        yield name, number(rate), f"{min(rates):,.0f} to {max(rates):,.0f}", f"{median(starts):.1f} s", ratio


@part
def methods(options: Namespace) -> Rows:
    yield "Frames/s", "Small task", "Large task", "Small, the other learner", "Small, `--engine gymnasium`"
    for model in METHODS:
        other = {"learner": "ppo" if model == "impala" else "vtrace"}
        cases = [{"env": SMALL}, {"env": LARGE}, {"env": SMALL, **other}, {"env": SMALL, "engine": "gymnasium"}]
        yield f"`{model}`", *(number(python_rate(0.5 * options.scale, model=model, **case)) for case in cases)


@part
def sizes(options: Namespace) -> Rows:
    runs = {"Scout": "scout", "OneRIDE": "oneride", "`--preset thesis`": None, "CSG": "csg"}
    cases: dict[str, dict[str, Any]] = {}
    for count in (8, 64, 512, 4096):
        cases[f"{count:,} environments"] = {"num_envs": count, "batch_size": count // 2, "unroll_length": 16}
    cases |= {f"a view of {side}": {"view_size": side} for side in (3, 7, 11)}
    cases["56 × 56 pixels"] = {"wrapper": "minigrid.wrappers:RGBImgPartialObsWrapper", "unroll_length": 8}
    yield "Frames/s", *runs
    for name, case in cases.items():
        methods = [
            {"model": m} if m else {"preset": "thesis"} for m in runs.values() if m != "csg" or "wrapper" not in case
        ]
        rates = [number(python_rate(0.5 * options.scale, env=SMALL, **method, **case)) for method in methods]
        yield name, *rates, *"–" * (len(runs) - len(rates))


@part
def polybeast(options: Namespace) -> Rows:
    """The launchers take turns, so that a drift in the machine's speed falls on all."""
    launchers = [TRAIN, "torchbeast_ext.monobeast", "torchbeast_ext.polybeast"]
    yield "Run", "To a return of", "Frames, in each", "`train`", "`monobeast`", "`polybeast`", "Its share"
    two_rooms = "--preset thesis --env MiniGrid-MultiRoom-N2-S4-v0 --lr_horizon 3e7"
    for name, flags, goal in [
        ("OneRIDE, `--preset thesis`, MultiRoom-N2-S4", two_rooms, 0.75),
        ("Scout, KeyCorridorS4R3", f"{SCOUT} --preset none", 0.85),
        ("CSG, DoorKey-Rand-10x10", f"{CSG} --preset none", 0.88),
    ]:
        flags = f"{flags} --seed 1 --stop_at_return {goal}"
        runs = [[train(flags, frames(2e6, options), each) for each in launchers] for _ in range(options.repeats)]
        rates = [median(run.rate for run in same) for same in zip(*runs, strict=True)]
        counts = ", ".join(dict.fromkeys(number(run.frames) for run in runs[0]))
        yield name, str(goal), counts, *map(number, rates), f"{rates[2] / rates[0]:.0%}"


@part
def solving(options: Namespace) -> Rows:
    yield "Task", "Return", "Ours", *PEERS, "Ratio to the best"
    for task, goal in {"DoorKey-8x8": 0.9, "KeyCorridorS3R3": 0.85, "MultiRoom-N7-S4": 0.75}.items():
        env = f"MiniGrid-{task}-v0"
        ours = median(train(f"--env {env} --seed {seed} --stop_at_return {goal}", 10**7).seconds for seed in (1, 2, 3))
        runs = [timing.peer(python_of(p, options), p, env, "recommended", options.cap, goal) for p in PEERS.values()]
        cells = [f"{r.seconds:.0f} s" if r.seconds else f"{r.recent_return:.2f} at {options.cap:.0f} s" for r in runs]
        times = [run.seconds for run in runs if run.seconds]  # the cap says nothing of how long the others would take
        yield task, str(goal), f"{ours:.1f} s", *cells, f"{min(times) / ours:.0f}×" if times else "–"


@part
def gymnasium(options: Namespace) -> Rows:
    yield "Frames/s", "Ours", "Ours, `--num_actors 2`", *list(PEERS)[:2]
    for env in ("CartPole-v1", "MiniGrid-MultiRoom-N2-S4-v0"):
        ours = [python_rate(4 * options.scale, env=env, **MATCHED, num_actors=workers) for workers in (0, 2)]
        peers = [timing.peer(python_of(p, options), p, env, "matched", 20).rate for p in list(PEERS.values())[:2]]
        yield env, *map(number, ours), *(f"{rate:,.0f} ({max(ours) / rate:.1f}×)" for rate in peers)


@part
def commands(options: Namespace) -> Rows:
    yield "Command", "Seconds"
    with tempfile.TemporaryDirectory() as folder:
        place = {"savedir": folder, "seed": 1}
        small = torchbeast_ext.train(env=SMALL, stop_at_return=0.9, **place)
        large = torchbeast_ext.train(env="MiniGrid-ObstructedMaze-Full-v1", total_steps=frames(3e5, options), **place)
        thesis = torchbeast_ext.train(env=SMALL, preset="thesis", total_steps=1, **place)
        door_key, many = "MiniGrid-DoorKey-Rand-8x8-v0", ["--episodes", 1000]
        csg = torchbeast_ext.train(env=door_key, model="csg", total_steps=frames(1e5, options), **place)
        commands: dict[str, list[Any]] = {
            "`--help`": ["--help"],
            "`train --help`": ["train", "--help"],
            "`list`": ["list"],
            "`eval` of 1,000 episodes: Scout, trained, KeyCorridorS3R1": ["eval", small.path, *many],
            "the same: `--preset thesis`, untrained, so up to 270 steps each": ["eval", thesis.path, *many],
            "the same: Scout, half trained, ObstructedMaze-Full-v1, up to 3,600 steps each": [
                "eval",
                large.path,
                *many,
            ],
            "`watch`, 3 episodes": ["watch", small.path, "--out", f"{folder}/x.gif"],
            "`explain`, 100 episodes": ["explain", csg.path, "--episodes", 100],
            "`coverage`, 50 episodes": ["coverage", small.path],
            "`table` of four runs": ["table", folder],
            "`plot` of the same": ["plot", folder, "--out", f"{folder}/x.png"],
        }
        for name, words in commands.items():
            yield name, f"{median(command_seconds(*words) for _ in range(options.repeats)):.2f}"
        first_ever = train(SCOUT, 4096, environment=os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"})
        yield "the first update ever, compiling included", f"{first_ever.start_up:.1f}"


@part
def memory(options: Namespace) -> Rows:
    yield "Resident MB", "Frames", "At a fifth", "At half", "At the end", "Peak"
    for name, flags, count in [
        ("OneRIDE, `--preset thesis`", THESIS, frames(3e6, options)),
        ("Scout", SCOUT, frames(2e7, options)),
        ("`count`", f"--model count --env {LARGE}", frames(3e6, options)),
    ]:
        used = train(flags, count).memory
        yield name, *map(number, (count, used[len(used) // 5], used[len(used) // 2], used[-1], max(used)))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. The default is all.")
    parser.add_argument("--upstream_run", help="A run folder that the OneRIDE author's code has just written here.")
    parser.add_argument("--upstream_ride_run", help="The same of RIDE's own code.")
    parser.add_argument("--peers", default="", help="The folder of the peers' environments.")
    parser.add_argument("--cap", type=float, default=60, help="The seconds that a peer has to solve a task.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs to take the median of.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the length of each measurement.")
    parser.add_argument("--publish", action="store_true", help="Also record the tables, and rewrite the docs.")
    options = parser.parse_args()
    if mistaken := set(options.parts) - PARTS.keys():
        parser.error(f"unknown part {mistaken.pop()}")
    print(f"{len(usable_cores())} cores, load {os.getloadavg()[0]:.1f} at the start, torch {torch.__version__}.")
    for name in options.parts or PARTS:
        header, *rows = PARTS[name](options)
        table = pd.DataFrame(rows, columns=list(header)).assign(release=release())
        print(f"\n### {name}\n\n{publish.markdown('timed', name, table)}", flush=True)
        if options.publish:
            records.write(name, table, records.PUBLISHED / "benchmark")
            publish.rewrite_pages()


if __name__ == "__main__":
    main()
