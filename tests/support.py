"""Helpers that several test files share."""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from torchbeast_ext.config.resolve import resolve
from torchbeast_ext.envs.task import Task
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime import build
from torchbeast_ext.runtime.trainer import Trainer

TESTS = Path(__file__).parent
ROOT = TESTS.parent
ENVIRONMENT = os.environ | {"PYTHONPATH": str(TESTS), "SDL_VIDEODRIVER": "dummy"}
STARTED = []
TASK = Task((7, 7, 3), 7, "view", True, (9, 9, 3), 100)


def start(*words, module="torchbeast_ext", prefix=(), **options):
    command = [*prefix, sys.executable, "-m", module, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
    STARTED.append(subprocess.Popen(command, **pipes | options))
    return STARTED[-1]


def run(*words, expect=0, **options):
    """Run the command line to its end. Returns its standard output and error."""
    process = start(*words, **options)
    out, err = process.communicate(timeout=300)
    assert process.returncode == expect, err
    assert "Traceback" not in err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def log_rows(run, timed=False):
    """The rows of logs.csv, by default without the columns that hold times."""
    with (Path(run) / "logs.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [{k: v for k, v in row.items() if timed or k not in ("_time", "seconds")} for row in rows]


def meta(run):
    return json.loads((Path(run) / "meta.json").read_text())


def saved(run):
    return torch.load(Path(run) / "model.tar", weights_only=True)


def assert_same_run(one, other):
    assert log_rows(one) == log_rows(other)
    torch.testing.assert_close(saved(one)["model_state_dict"], saved(other)["model_state_dict"], rtol=0, atol=0)


def column(*values, dtype=None):
    """[T, 1] from T values."""
    return torch.tensor(values, dtype=dtype).unsqueeze(1)


def rollout_of(inputs, successor=None, action=None, reward=None, **more):
    """A rollout with zeros for whatever is not given. `inputs` needs `done`, [T + 1, B]."""
    done = inputs["done"][1:]
    zeros = torch.zeros(done.shape)
    reward = zeros if reward is None else reward
    parts = {
        "inputs": inputs,
        "successor": successor or {},
        "outputs": {"action": zeros.long() if action is None else action},
        "initial_state": {},
        "reward": reward,
        "terminated": done,
        "truncated": zeros.bool(),
        "timeout_value": zeros,
        "episode_return": reward.double(),
        "episode_step": zeros.long(),
    }
    return Rollout(**parts | more)


def walk(states, successors, done, **more):
    """A rollout through numbered states, each with its own view, panorama and keys."""
    panoramas = torch.randint(3, (10, 4, 7, 7, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    seen, led_to = (
        {
            "frame": panoramas[path, 0],
            "panorama": panoramas[path],
            "grid_key": path,
            "frame_key": path,
            "position_key": path,
        }
        for path in (column(*states), column(*successors))
    )
    return rollout_of(seen | {"done": column(*done, dtype=torch.bool)}, led_to, **more)


def agent_for(task=TASK, **given):
    """Under the thesis's preset, for one environment."""
    settings = resolve({"env": "", "preset": "thesis", "num_envs": 1, "hidden_size": 16, **given})
    return build.make_agent(task, settings.model_copy(update=settings.for_task(task)))


def trainer_for(**given):
    """Small, and ready to step."""
    source, settings = build.make_factory(resolve({"env": "MiniGrid-MultiRoom-N2-S4-v0", "num_envs": 8, **given}))
    agent = build.make_agent(source.task, settings)
    trainer = Trainer(agent, build.make_envs(source, agent, settings), settings)
    trainer.collector.reset()
    return trainer
