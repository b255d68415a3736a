"""Times the engine, training, start-up and memory beside the peers and the machine's limit. Prints Markdown."""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch

from torchbeast_ext.envs.batch import Request
from torchbeast_ext.models.layers import product
from torchbeast_ext.registry import METHODS
from torchbeast_ext.remote import addresses, servers, sources
from torchbeast_ext.runtime.cores import usable_cores

FAMILIES = """MultiRoom-N2-S4-v0 MultiRoom-N6-v0 MultiRoom-N12-S10-v0 MultiRoomNoisyTV-N7-S4-v0 KeyCorridorS3R3-v0
ObstructedMaze-1Dl-v0 ObstructedMaze-Full-v1 DoorKey-8x8-v0 DoorKey-Rand-10x10-v0 LavaCrossingS9N1-v0
Dynamic-Obstacles-8x8-v0 FourRooms-v0 Empty-8x8-v0 BlockedUnlockPickup-v0""".split()  # noqa: SIM905
THESIS = "--preset thesis --env MiniGrid-KeyCorridorS3R1-v0"
THESIS_FLOP_PER_FRAME = 6.6e6
TRAINING = {  # name: flags, frames
    "OneRIDE, `--preset thesis`, KeyCorridorS3R1": (THESIS, 500_000),
    "OneRIDE, `--preset thesis`, MultiRoom-N12-S10": ("--preset thesis --env MiniGrid-MultiRoom-N12-S10-v0", 300_000),
    "RIDE, `--preset ride-paper`, KeyCorridorS3R1": ("--preset ride-paper --env MiniGrid-KeyCorridorS3R1-v0", 32_000),
    "Scout, KeyCorridorS4R3": ("--env MiniGrid-KeyCorridorS4R3-v0", 500_000),
    "Scout, ObstructedMaze-Full-v1": ("--env MiniGrid-ObstructedMaze-Full-v1", 500_000),
    "CSG, DoorKey-Rand-5x5": ("--model csg --env MiniGrid-DoorKey-Rand-5x5-v0", 100_000),
    "CSG, DoorKey-Rand-10x10": ("--model csg --env MiniGrid-DoorKey-Rand-10x10-v0", 100_000),
    "CSG, `--preset csg-paper`, DoorKey-Rand-5x5": ("--preset csg-paper --env MiniGrid-DoorKey-Rand-5x5-v0", 30_000),
}


SOLVING = {  # name: flags, the return to reach
    "OneRIDE, `--preset thesis`, KeyCorridorS3R1": (f"{THESIS} --lr_horizon 30000000", 0.9),
    "Scout, KeyCorridorS4R3": ("--model scout --env MiniGrid-KeyCorridorS4R3-v0", 0.85),
    "CSG, DoorKey-Rand-10x10": ("--preset none --model csg --env MiniGrid-DoorKey-Rand-10x10-v0", 0.91),
}


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def step_rate(python, library, env_id, seconds):
    command = [python, Path(__file__).with_name("step_rate.py"), library, env_id, str(seconds)]
    words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    return float(words[-1]) if words else None


def engine_rows(options):
    for name in FAMILIES:
        pythons = {"ours": sys.executable, "minigrid": sys.executable, "envpool": options.peers}
        ours, *peers = (p and step_rate(p, lib, f"MiniGrid-{name}", 2 * options.scale) for lib, p in pythons.items())
        yield name, f"{ours:,.0f}", *(f"{rate:,.0f} ({ours / rate:.0f}×)" if rate else "–" for rate in peers)


def matmul_peak(multiply):
    """The best float32 FLOP/s on all cores, over some large shapes."""
    rates = []
    for size in (512, 1024, 2048):
        a, b = torch.randn(2, size, size)
        for _ in range(10):
            started = time.perf_counter()
            multiply(a, b)
            rates.append(2 * size**3 / (time.perf_counter() - started))
    return max(rates)


def read_log(run):
    """(Unix time, frames) for each row of our logs.csv, or of upstream's."""
    with (Path(run) / "logs.csv").open(newline="") as file:
        return [(float(row["_time"]), float(row.get("step") or row["frames"])) for row in csv.DictReader(file)]


def frame_rate(run):
    """Frames/s, leaving out the first three updates."""
    (first_time, first_frames), *_, (last_time, last_frames) = read_log(run)[3:]
    return (last_frames - first_frames) / (last_time - first_time)


class Run(NamedTuple):
    rate: float  # frames/s
    start_up: float  # seconds to the first update
    memory: list[float]  # resident MB as the run went on
    frames: float


def train(flags, frames, launcher="torchbeast_ext train"):
    """Run the command line."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", *launcher.split(), *flags.split(), "--savedir", folder, "--xpid", "x"]
        started, memory = time.time(), []
        process = psutil.Popen(
            [*command, "--total_steps", str(frames)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        while process.poll() is None:
            memory.append((time.time(), process.memory_info().rss / 1e6))
            time.sleep(0.25)
        if process.returncode:
            sys.exit(process.stderr.read().decode())
        log = read_log(Path(folder, "x"))
        while_training = [megabytes for when, megabytes in memory if when <= log[-1][0]]
        return Run(frame_rate(Path(folder, "x")), log[0][0] - started, while_training, log[-1][1])


def method_rows(options):
    for model in METHODS:
        tasks = ("KeyCorridorS3R1", "MultiRoom-N10-S10")
        runs = [
            train(f"--model {model} --env MiniGrid-{task}-v0", int(60_000 * options.scale) + 6000) for task in tasks
        ]
        yield f"`{model}`", *(f"{run.rate:,.0f}" for run in runs)


def polybeast_rows(options):
    """The launchers take turns, so that a drift in the machine's speed falls on both."""
    for name, (flags, goal) in SOLVING.items():
        flags, launchers = (
            f"{flags} --seed 1 --stop_at_return {goal}",
            ["torchbeast_ext train", "torchbeast_ext.polybeast"],
        )
        runs = [
            [train(flags, int(2e6 * options.scale) + 8000, each) for each in launchers] for _ in range(options.repeats)
        ]
        here, there = (statistics.median(run.rate for run in same) for same in zip(*runs, strict=True))
        frames = " and ".join(f"{run.frames:,.0f}" for run in runs[0])
        yield name, str(goal), frames, f"{here:,.0f}", f"{there:,.0f}", f"{there / here:.0%}"


def stream_rows(options):
    """Random actions on one stream to one server."""
    env = {"env": "MiniGrid-KeyCorridorS3R3-v0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.running(at := addresses.numbered(f"unix:{folder}/env", 1, None), env, ()),
    ):
        theirs, ours = sources.UpstreamSource(at, 20, env), sources.connect([f"unix:{folder}/env"], None, {}, 10, 20)
        rates = []
        for source, count in [(theirs, 1), (ours, 32), (ours, 256), (ours, 4096)]:
            with closing(source.batch(count, Request())) as envs:
                envs.reset(0)
                actions, steps, started = np.random.default_rng(0).integers(7, size=(64, count)), 0, time.perf_counter()
                while (elapsed := time.perf_counter() - started) < 2 * options.scale:
                    envs.step(actions[(steps := steps + 1) % 64])
            rates.append(steps * count / elapsed)
            yield (
                "upstream's" if source is theirs else "batched",
                f"{count:,}",
                f"{rates[-1]:,.0f}",
                f"{rates[-1] / rates[0]:.0f}×",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="Any of engine, training, methods, polybeast and memory. The default is all."
    )
    parser.add_argument("--upstream_run", help="A run folder that the OneRIDE author's code has just written here.")
    parser.add_argument("--peers", help="The Python that has EnvPool.")
    parser.add_argument("--repeats", type=int, default=3, help="Training runs to take the median of.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the length of each measurement.")
    options = parser.parse_args()
    parts = options.parts or ["engine", "training", "methods", "polybeast", "memory"]
    print(f"{len(usable_cores())} cores, load {os.getloadavg()[0]:.1f} at the start, torch {torch.__version__}.")

    if "engine" in parts:
        table("Steps/s on one core", ["Task", "`make_vec`", "`minigrid`", "EnvPool"], engine_rows(options))

    if "training" in parts:
        peaks = {"`torch.mm`": matmul_peak(torch.mm), "oneDNN": matmul_peak(product)}
        rates, rows = [], []
        for name, (flags, frames) in TRAINING.items():
            runs = [train(flags, max(int(frames * options.scale), 20_000)) for _ in range(options.repeats)]
            speeds, starts, *_ = zip(*runs, strict=True)
            rates.append(statistics.median(speeds))
            spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}"
            rows.append([name, f"{rates[-1]:,.0f}", spread, f"{statistics.median(starts):.1f} s"])
        table("Training", ["Run", "Frames/s", "Range", "First update"], rows)
        limits = {
            f"float32 limit at {name}'s {peak / 1e9:.0f} GFLOP/s": peak / THESIS_FLOP_PER_FRAME
            for name, peak in peaks.items()
        }
        if options.upstream_run:
            limits["the author's code"] = frame_rate(options.upstream_run)
        ratios = ([name, f"{limit:,.0f}", f"{rates[0] / limit:.2f}×"] for name, limit in limits.items())
        table("OneRIDE at the thesis's size", ["Beside", "Frames/s", "Our ratio"], ratios)

    if "methods" in parts:
        table("Each method's defaults", ["Frames/s", "KeyCorridorS3R1", "MultiRoom-N10-S10"], method_rows(options))

    if "polybeast" in parts:
        header = [
            "Run",
            "Return",
            "Frames to reach it, in each",
            "Frames/s in one process",
            "Through `polybeast`",
            "Share",
        ]
        table("PolyBeast", header, polybeast_rows(options))
        table("One stream", ["Protocol", "Environments", "Steps/s", "Ratio"], stream_rows(options))

    if "memory" in parts:
        frames, rows = max(int(5e6 * options.scale), 20_000), []
        for name, flags in {"OneRIDE": THESIS, "Scout": "--env MiniGrid-KeyCorridorS4R3-v0"}.items():
            memory = train(flags, frames).memory
            samples = memory[len(memory) // 5], memory[len(memory) // 2], memory[-1], max(memory)
            rows.append([name, *(f"{megabytes:.0f}" for megabytes in samples)])
        table(f"Resident MB over {frames:,} frames", ["Method", "At a fifth", "At half", "At the end", "Peak"], rows)


if __name__ == "__main__":
    main()
