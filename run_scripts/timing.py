"""The measurements that the benchmark is made of."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch

import torchbeast_ext
from torchbeast_ext.analysis.logs import read_log
from torchbeast_ext.resolve import resolve
from torchbeast_ext.runtime import build
from torchbeast_ext.runtime.threads import torch_threads
from torchbeast_ext.runtime.trainer import Trainer

HERE = Path(__file__).parent
TRAIN = "torchbeast_ext train"
PRODUCTS = re.compile("mm$|_linear_pointwise|convolution|mkldnn_rnn")  # among torch's operations


class Run(NamedTuple):
    rate: float  # frames/s
    start_up: float  # seconds to the first update
    seconds: float  # to the last
    frames: float
    memory: list[float]  # resident MB as the run went on


def frame_rate(run):
    """From our log or upstream's, leaving out the first three updates, or the first of a shorter run."""
    log = read_log(Path(run) / "logs.csv")
    first = 2 if len(log["frames"]) > 3 else 0
    return (log["frames"].iloc[-1] - log["frames"][first]) / (log["_time"].iloc[-1] - log["_time"][first])


def train(flags, frames, launcher=TRAIN, environment=None):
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
        log = read_log(Path(folder, "x", "logs.csv"))
        first, last = log["_time"].iloc[[0, -1]]
        while_training = [megabytes for when, megabytes in memory if when <= last]
        return Run(
            frame_rate(Path(folder, "x")), first - started, last - started, log["frames"].iloc[-1], while_training
        )


def python_rate(seconds, **settings):
    """Frames/s of `torchbeast_ext.train`: four updates, and then about `seconds` more."""
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as quiet, redirect_stderr(quiet):
        place = {"savedir": folder, "disable_checkpoint": True}
        size = torchbeast_ext.train(**settings, **place, total_steps=1).frames
        rate = frame_rate(torchbeast_ext.train(**settings, **place, total_steps=4 * size))
        return frame_rate(torchbeast_ext.train(**settings, **place, total_steps=4 * size + int(rate * seconds)))


def profile(seconds, **settings):
    """The seconds a frame in the environment, acting, the bonus and learning; and the products' share of their sum."""
    source, settings = build.make_factory(resolve(settings))
    agent, spent = build.make_agent(source.task, settings), np.zeros(4)
    trainer = Trainer(agent, envs := build.make_envs(source, agent, settings), settings)
    trainer.collector.reset()

    def timed(stage, function):
        def call(*arguments):
            started, result = time.perf_counter(), function(*arguments)
            spent[stage] += time.perf_counter() - started
            return result

        return call

    def rollouts_in(seconds):
        spent[:], count = 0, 0
        while spent[1:].sum() < seconds:
            trainer.step()
            count += 1
        return count

    for stage, (owner, name) in enumerate(
        [(envs, "step"), (trainer.collector, "collect"), (agent, "assess"), (agent, "learn")]
    ):
        setattr(owner, name, timed(stage, getattr(owner, name)))
    with torch_threads(1):
        rollouts_in(seconds)  # to warm up
        with torch.profiler.profile() as profiler:
            count = rollouts_in(seconds / 10)
        products = sum(e.self_cpu_time_total for e in profiler.key_averages() if PRODUCTS.search(e.key)) / 1e6 / count
        count = rollouts_in(seconds)
    spent[1] -= spent[0]
    return spent / count / settings.frames_per_rollout, products * count / spent.sum()


def command_seconds(*words):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "torchbeast_ext", *map(str, words)], check=True, capture_output=True)
    return time.perf_counter() - started


def step_rate(python, library, env_id, seconds):
    command = [python, HERE / "step_rate.py", library, env_id, str(seconds)]
    words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    return float(words[-1]) if words else None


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


class PeerRun(NamedTuple):
    seconds: float | None  # from its start until its last 100 episodes reached the goal
    rate: float  # frames/s, over the later two thirds of its episodes
    recent_return: float


def peer(python, library, env_id, mode, cap, goal=np.inf):
    """Let `peers.py` train for `cap` seconds, or to the goal."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        started, episodes, solved = time.time(), np.empty((0, 3)), []
        command = [python, HERE / "peers.py", library, env_id, "1", folder, mode]
        process = subprocess.Popen(command, stdout=errors, stderr=errors, start_new_session=True)
        try:
            while time.time() < started + cap and process.poll() is None and not len(solved):
                time.sleep(2)
                with suppress(FileNotFoundError):
                    episodes = np.array(
                        Path(folder, "episodes").read_text().rpartition("\n")[0].split(), float
                    ).reshape(-1, 3)
                totals = np.concatenate([[0], episodes[:, 2].cumsum()])
                solved = episodes[99:, 0][totals[100:] - totals[:-100] >= 100 * goal] if len(episodes) >= 100 else []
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
