"""The measurements that the benchmark is made of."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

import torchbeast_ext
from torchbeast_ext.analysis.logs import read_log

HERE = Path(__file__).parent
TRAIN = "torchbeast_ext train"


class Run(NamedTuple):
    rate: float  # frames/s
    start_up: float  # seconds to the first update
    seconds: float  # to the last
    frames: float
    memory: list[float]  # resident MB as the run went on


def frame_rate(run: str | os.PathLike[str]) -> float:
    """From our log or upstream's, leaving out the first three updates, or the first of a shorter run."""
    log = read_log(Path(run) / "logs.csv")
    span = log.iloc[-1] - log.iloc[2 if len(log) > 3 else 0]
    return span["frames"] / span["_time"]


def train(flags: str, frames: int, launcher: str = TRAIN, environment: dict[str, str] | None = None) -> Run:
    """Run a command line."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        command = [sys.executable, "-m", *launcher.split(), *flags.split(), "--savedir", folder, "--xpid", "x"]
        started, memory = time.time(), []
        process = psutil.Popen([*command, "--total_steps", str(frames)], stdout=errors, stderr=errors, env=environment)
        while process.poll() is None:
            memory.append((time.time(), process.memory_info().rss / 1e6))
            time.sleep(0.25)
        if process.returncode:
            errors.seek(0)
            sys.exit(errors.read().decode())
        log = read_log((run := Path(folder, "x")) / "logs.csv")
        first, last = log["_time"].iloc[[0, -1]]
        while_training = [megabytes for when, megabytes in memory if when <= last]
        return Run(frame_rate(run), first - started, last - started, log["frames"].max(), while_training)


def python_rate(seconds: float, **settings: Any) -> float:
    """Frames/s of `torchbeast_ext.train`: four updates, and then about `seconds` more."""
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as quiet, redirect_stderr(quiet):
        place = {"savedir": folder, "disable_checkpoint": True}
        size = torchbeast_ext.train(**settings, **place, total_steps=1).frames
        rate = frame_rate(torchbeast_ext.train(**settings, **place, total_steps=4 * size))
        return frame_rate(torchbeast_ext.train(**settings, **place, total_steps=4 * size + int(rate * seconds)))


def command_seconds(*words: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "torchbeast_ext", *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - started


def step_rate(python: str, library: str, env_id: str, seconds: float) -> float:
    command = [python, str(HERE / "step_rate.py"), library, env_id, str(seconds)]
    words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    return float(words[-1]) if words else 0


class PeerRun(NamedTuple):
    seconds: float | None  # from its start until its last 100 episodes reached the goal
    rate: float  # frames/s, over the later two thirds of its episodes
    recent_return: float


def peer(python: str, library: str, env_id: str, mode: str, cap: float, goal: float = np.inf) -> PeerRun:
    """Let `peers.py` train for `cap` seconds, or to the goal."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        started, episodes, solved = time.time(), np.empty((0, 3)), np.empty(0)
        command = [python, str(HERE / "peers.py"), library, env_id, "1", folder, mode]
        Path(folder, "episodes").touch()
        process = subprocess.Popen(command, stdout=errors, stderr=errors, start_new_session=True)
        try:
            while time.time() < started + cap and process.poll() is None and not len(solved):
                time.sleep(2)
                whole_lines = Path(folder, "episodes").read_text().rpartition("\n")[0]
                episodes = np.array(whole_lines.split(), float).reshape(-1, 3)
                solved = episodes[pd.Series(episodes[:, 2]).rolling(100).mean() >= goal, 0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.returncode != -signal.SIGKILL or len(episodes) < 3:
            errors.seek(0)
            sys.exit(f"{library} did not train:\n{errors.read().decode()[-2000:]}")
    later = episodes[len(episodes) // 3 :]
    rate = later[1:, 1].sum() / (later[-1, 0] - later[0, 0])
    return PeerRun(solved[0] - started if len(solved) else None, rate, episodes[-100:, 2].mean())
