"""Times the package beside its peers and the machine's limit. Prints Markdown, a part at a time."""

import argparse
import os
import re
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import timing
import torch
from records import ROOT
from tables import markdown
from timing import TRAIN, command_seconds, python_rate, train

import torchbeast_ext
from torchbeast_ext.cores import usable_cores
from torchbeast_ext.envs.batch import Request
from torchbeast_ext.ops.dense import product
from torchbeast_ext.registry import METHODS
from torchbeast_ext.remote import addresses, servers, sources

FAMILIES = """MultiRoom-N2-S4-v0 MultiRoom-N6-v0 MultiRoom-N12-S10-v0 MultiRoomNoisyTV-N7-S4-v0 KeyCorridorS3R3-v0
ObstructedMaze-1Dl-v0 ObstructedMaze-Full-v1 DoorKey-8x8-v0 DoorKey-Rand-10x10-v0 LavaCrossingS9N1-v0
Dynamic-Obstacles-8x8-v0 FourRooms-v0 Empty-8x8-v0 BlockedUnlockPickup-v0""".split()  # noqa: SIM905
SMALL, LARGE = "MiniGrid-KeyCorridorS3R1-v0", "MiniGrid-MultiRoom-N10-S10-v0"
THESIS, RIDE = f"--preset thesis --env {SMALL}", f"--preset ride-paper --env {SMALL}"
SCOUT, CSG = "--model scout --env MiniGrid-KeyCorridorS4R3-v0", "--model csg --env MiniGrid-DoorKey-Rand-10x10-v0"
FLOP_PER_FRAME = {THESIS: 6.6e6, RIDE: 143e6}  # a pass to act, and three passes' worth to learn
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
PARTS = {}


def part(function):
    """A part yields its header, and then its rows."""
    PARTS[function.__name__] = function
    return function


def frames(count, options):
    return max(int(count * options.scale), 16_000)


def number(value):
    return f"{value:,.0f}"


def python_of(peer, options):
    return Path(options.peers, "old" if peer in ("sample_factory", "rlexplore") else "new", "bin", "python")


@part
def engine(options):
    yield "Steps/s", "`make_vec`", "`minigrid`", "EnvPool"
    pythons = {"ours": sys.executable, "minigrid": sys.executable, "envpool": python_of("envpool", options)}
    for name in FAMILIES:
        ours, *peers = (timing.step_rate(p, lib, f"MiniGrid-{name}", 2 * options.scale) for lib, p in pythons.items())
        yield name, number(ours), *(f"{rate:,.0f} ({ours / rate:.0f}×)" if rate else "–" for rate in peers)


@part
def training(options):
    peak = max(timing.matmul_peak(multiply) for multiply in (torch.mm, product))
    upstream = {THESIS: options.upstream_run, RIDE: options.upstream_ride_run}
    yield "Run", "Frames/s", "Range", "First update", f"Of the limit at {peak / 1e9:.0f} GFLOP/s", "Beside upstream"
    for name, (flags, count) in TRAINING.items():
        rates, starts, *_ = zip(*(train(flags, frames(count, options)) for _ in range(options.repeats)), strict=True)
        rate, theirs = median(rates), upstream.get(flags) and timing.frame_rate(upstream[flags])
        share = f"{rate * FLOP_PER_FRAME[flags] / peak:.0%}" if flags in FLOP_PER_FRAME else ""
        spread, ratio = (
            f"{min(rates):,.0f} to {max(rates):,.0f}",
            f"{rate / theirs:.1f} × {theirs:,.0f}" if theirs else "",
        )
        yield name, number(rate), spread, f"{median(starts):.1f} s", share, ratio


@part
def profile(options):
    yield "µs a frame, on one core", "Environment", "Acting", "Bonus", "Learning", "Of all that, in matrix products"
    for name, settings in {
        "OneRIDE, `--preset thesis`": {"env": SMALL, "preset": "thesis"},
        "RIDE, `--preset ride-paper`": {"env": SMALL, "preset": "ride-paper"},
        "Scout": {"env": "MiniGrid-KeyCorridorS4R3-v0"},
        "CSG": {"env": "MiniGrid-DoorKey-Rand-10x10-v0", "model": "csg"},
        "PPO on `minigrid`": {"env": "MiniGrid-MultiRoom-N2-S4-v0", **MATCHED},
    }.items():
        stages, share = timing.profile(2 * options.scale, **settings)
        yield name, *(f"{1e6 * seconds:.1f}" for seconds in stages), f"{share:.0%}"


@part
def methods(options):
    yield "Frames/s", "Small task", "Large task", "Small, the other learner", "Small, `--engine gymnasium`"
    for model in METHODS:
        other = {"learner": "ppo" if model == "impala" else "vtrace"}
        cases = [{"env": SMALL}, {"env": LARGE}, {"env": SMALL, **other}, {"env": SMALL, "engine": "gymnasium"}]
        yield f"`{model}`", *(number(python_rate(0.5 * options.scale, model=model, **case)) for case in cases)


@part
def sizes(options):
    runs = {
        "Scout": {},
        "OneRIDE": {"model": "oneride"},
        "`--preset thesis`": {"preset": "thesis"},
        "CSG": {"model": "csg"},
    }
    cases = {
        f"{n:,} environments": {"num_envs": n, "batch_size": n // 2, "unroll_length": 16} for n in (8, 64, 512, 4096)
    }
    cases |= {f"a view of {side}": {"view_size": side} for side in (3, 7, 11)}
    cases["56 × 56 pixels"] = {"wrapper": "minigrid.wrappers:RGBImgPartialObsWrapper", "unroll_length": 8}
    yield "Frames/s", *runs
    for name, case in cases.items():
        rates = (
            "–"
            if run == "CSG" and "wrapper" in case
            else number(python_rate(0.5 * options.scale, env=SMALL, **more, **case))
            for run, more in runs.items()
        )
        yield name, *rates


@part
def polybeast(options):
    """The launchers take turns, so that a drift in the machine's speed falls on all."""
    launchers = [TRAIN, "torchbeast_ext.monobeast", "torchbeast_ext.polybeast"]
    yield "Run", "To a return of", "Frames, in each", "`train`", "`monobeast`", "`polybeast`", "Its share"
    for name, flags, goal in [
        (
            "OneRIDE, `--preset thesis`, MultiRoom-N2-S4",
            "--preset thesis --env MiniGrid-MultiRoom-N2-S4-v0 --lr_horizon 3e7",
            0.75,
        ),
        ("Scout, KeyCorridorS4R3", f"{SCOUT} --preset none", 0.85),
        ("CSG, DoorKey-Rand-10x10", f"{CSG} --preset none", 0.88),
    ]:
        flags = f"{flags} --seed 1 --stop_at_return {goal}"
        runs = [[train(flags, frames(2e6, options), each) for each in launchers] for _ in range(options.repeats)]
        rates = [median(run.rate for run in same) for same in zip(*runs, strict=True)]
        counts = ", ".join(dict.fromkeys(number(run.frames) for run in runs[0]))
        yield name, str(goal), counts, *map(number, rates), f"{rates[2] / rates[0]:.0%}"


@part
def stream(options):
    """Random actions on one stream to one server."""
    yield "Protocol", "Environments", "Steps/s", "Ratio"
    env, rates = {"env": "MiniGrid-KeyCorridorS3R3-v0"}, []
    with tempfile.TemporaryDirectory() as folder:
        basename = f"unix:{folder}/env"
        with servers.running(at := addresses.numbered(basename, 1, None), env, ()):
            theirs, ours = sources.UpstreamSource(at, 20, env), sources.connect([basename], None, {}, 10, 20)
            for source, count in [(theirs, 1), (ours, 32), (ours, 256), (ours, 4096)]:
                with closing(source.batch(count, Request())) as envs:
                    envs.reset(0)
                    envs.step((actions := np.random.default_rng(0).integers(7, size=(64, count)))[0])
                    steps, started = 0, time.perf_counter()
                    while (elapsed := time.perf_counter() - started) < 2 * options.scale:
                        envs.step(actions[(steps := steps + 1) % len(actions)])
                rates.append(steps * count / elapsed)
                name = "upstream's" if source is theirs else "batched"
                yield name, number(count), number(rates[-1]), f"{rates[-1] / rates[0]:.0f}×"


@part
def solving(options):
    yield "Task", "Return", "Ours", *PEERS, "Ratio to the best"
    for task, goal in {"DoorKey-8x8": 0.9, "KeyCorridorS3R3": 0.85, "MultiRoom-N7-S4": 0.75}.items():
        env = f"MiniGrid-{task}-v0"
        ours = median(train(f"--env {env} --seed {seed} --stop_at_return {goal}", 10**7).seconds for seed in (1, 2, 3))
        runs = [timing.peer(python_of(p, options), p, env, "recommended", options.cap, goal) for p in PEERS.values()]
        cells = [
            f"{run.seconds:.0f} s" if run.seconds else f"{run.recent_return:.2f} at {options.cap:.0f} s" for run in runs
        ]
        best = min(run.seconds or options.cap for run in runs)
        yield task, str(goal), f"{ours:.1f} s", *cells, f"{'over ' * (best == options.cap)}{best / ours:.0f}×"


@part
def gymnasium(options):
    yield "Frames/s", "Ours", "Ours, `--num_actors 2`", *list(PEERS)[:2]
    for env in ("CartPole-v1", "MiniGrid-MultiRoom-N2-S4-v0"):
        ours = [python_rate(4 * options.scale, env=env, **MATCHED, num_actors=workers) for workers in (0, 2)]
        peers = [timing.peer(python_of(p, options), p, env, "matched", 20).rate for p in list(PEERS.values())[:2]]
        yield env, *map(number, ours), *(f"{rate:,.0f} ({max(ours) / rate:.1f}×)" for rate in peers)


@part
def commands(options):
    yield "Command", "Seconds"
    with tempfile.TemporaryDirectory() as folder:
        place = {"savedir": folder, "seed": 1}
        small = torchbeast_ext.train(env=SMALL, stop_at_return=0.9, **place)
        large = torchbeast_ext.train(env="MiniGrid-ObstructedMaze-Full-v1", total_steps=frames(3e5, options), **place)
        thesis = torchbeast_ext.train(env=SMALL, preset="thesis", total_steps=1, **place)
        csg = torchbeast_ext.train(
            env="MiniGrid-DoorKey-Rand-8x8-v0", model="csg", total_steps=frames(1e5, options), **place
        )
        for name, words in {
            "`--help`": ["--help"],
            "`train --help`": ["train", "--help"],
            "`list`": ["list"],
            "`eval` of 1,000 episodes: Scout, trained, KeyCorridorS3R1": ["eval", small.path, "--episodes", 1000],
            "the same: `--preset thesis`, untrained, so up to 270 steps each": [
                "eval",
                thesis.path,
                "--episodes",
                1000,
            ],
            "the same: Scout, half trained, ObstructedMaze-Full-v1, up to 3,600 steps each": [
                "eval",
                large.path,
                "--episodes",
                1000,
            ],
            "`watch`, 3 episodes": ["watch", small.path, "--out", f"{folder}/x.gif"],
            "`explain`, 100 episodes": ["explain", csg.path, "--episodes", 100],
            "`coverage`, 50 episodes": ["coverage", small.path],
            "`table` of four runs": ["table", folder],
            "`plot` of the same": ["plot", folder, "--out", f"{folder}/x.png"],
        }.items():
            yield name, f"{median(command_seconds(*words) for _ in range(options.repeats)):.2f}"
        first_ever = train(SCOUT, 4096, environment=os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"})
        yield "the first update ever, compiling included", f"{first_ever.start_up:.1f}"


@part
def growth(options):
    def sweep(runs):
        with tempfile.TemporaryDirectory() as folder:
            return command_seconds(
                "sweep", *SCOUT.split(), "--total_steps", 2e4, "--savedir", folder, "--seed", *range(runs)
            )

    def wide(count):
        return train(f"{SCOUT} --num_envs {count} --batch_size {count // 2}", 32 * 30 * count).seconds

    yield "Scout, from the command line", "Seconds", "Ten times as many", "Ratio"
    for name, seconds, size in [
        ("100,000 frames", lambda count: train(SCOUT, count).seconds, 100_000),
        ("64 environments, for 30 rollouts", wide, 64),
        ("a sweep of 4 runs of 20,000 frames", sweep, 4),
    ]:
        few, many = seconds(size), seconds(10 * size)
        yield name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}×"


@part
def memory(options):
    yield "Resident MB", "Frames", "At a fifth", "At half", "At the end", "Peak"
    for name, flags, count in [
        ("OneRIDE, `--preset thesis`", THESIS, frames(3e6, options)),
        ("Scout", SCOUT, frames(2e7, options)),
        ("`count`", f"--model count --env {LARGE}", frames(3e6, options)),
    ]:
        used = train(flags, count).memory
        yield name, *map(number, (count, used[len(used) // 5], used[len(used) // 2], used[-1], max(used)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. The default is all.")
    parser.add_argument("--upstream_run", help="A run folder that the OneRIDE author's code has just written here.")
    parser.add_argument("--upstream_ride_run", help="The same of RIDE's own code.")
    parser.add_argument("--peers", default="", help="The folder of the peers' environments.")
    parser.add_argument("--cap", type=float, default=60, help="The seconds that a peer has to solve a task.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs to take the median of.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the length of each measurement.")
    parser.add_argument("--publish", action="store_true", help="Also put the tables into docs/performance.md.")
    options, page = parser.parse_args(), ROOT / "docs" / "performance.md"
    if mistaken := set(options.parts) - PARTS.keys():
        parser.error(f"unknown part {mistaken.pop()}")
    print(f"{len(usable_cores())} cores, load {os.getloadavg()[0]:.1f} at the start, torch {torch.__version__}.")
    for name in options.parts or PARTS:
        table = markdown(list(PARTS[name](options)))
        print(f"\n### {name}\n\n{table}", flush=True)
        if options.publish:
            place = rf"(?s)(<!-- timed {name} -->\n).*?(<!-- end -->)"
            text = re.sub(place, lambda found, table=table: f"{found[1]}\n{table}\n{found[2]}", page.read_text("utf-8"))
            page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
