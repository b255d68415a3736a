"""Saves a tiny run of every method and preset, and how each plays, for later releases to be tested on.

Run it with the release to be recorded first on the path: `python tests/released_runs.py tests/format-N/tiny.tar.xz`.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch

import torchbeast_ext
from torchbeast_ext.config.presets import PRESETS
from torchbeast_ext.config.registry import METHODS

TINY = {"env": "MiniGrid-DoorKey-5x5-v0", "view_size": 3, "num_envs": 4, "batch_size": 4, "unroll_length": 16}
TINY |= {"hidden_size": 8, "learning_rate": 0.01, "total_steps": 512, "seed": 1}
SMALLER = {"embedding_size": 8, "gan_hidden_size": 8, "teacher_batch_size": 4}  # for the methods that have them
OTHERS = {
    "lstm": {"use_lstm": True, "lstm_layers": 2, "policy_lag": 2},
    "attention": {"policy": "attention"},
    "stacked": {"model": "count", "num_input_frames": 2},
    "whole-grid": {"model": "ride", "use_fullobs_policy": True, "use_fullobs_intrinsic": True},
    "transfer": {"model": "cbet", "explorer": "cbet"},
    "wrapped": {"wrapper": "minigrid.wrappers:FullyObsWrapper"},
    "cartpole": {"env": "CartPole-v1", "view_size": None},
} | {
    f"cue-{space.lower()}": {"env": f"toys:Cue{space}-v0", "view_size": None, "model": "oneride"}
    for space in ("Discrete", "Dict", "Grid", "Planes", "Pixels")
}


def played(run):
    """The policy's logits in `evaluate`, and in `act` after random walks, and the outcome of greedy episodes."""
    agent, logits, done = torchbeast_ext.load(run), [], True
    agent.agent.actor.policy.register_forward_hook(lambda *call: logits.append(call[-1][0]["policy_logits"]))
    result = agent.evaluate(4, greedy=True)
    kept = logits[:3]
    if agent.task.kind == "view":
        envs = torchbeast_ext.envs.make_vec(agent.settings.env, 4, agent.settings.view_size, extras=["grid"])
        observation = envs.reset(seed=0)[0]
        for walk in np.random.default_rng(0).integers(6, size=(30, 4)):
            agent.act(observation["image"], done, greedy=True, grid=observation["grid"])
            observation, _, terminated, truncated, _ = envs.step(walk)
            done = terminated | truncated
        kept += logits[-3:]
    return [result.mean_return, result.mean_length, *torch.cat(kept).double().round(decimals=6).flatten().tolist()]


def _repeating(initialise):
    """Large layers start from a repeated block, so that they and their moments compress."""

    def repeated(weight, *arguments, **options):
        initialise(weight, *arguments, **options)
        if weight.numel() > 5000:
            rows, columns = (torch.arange(size) % (4 if weight.numel() < 10**5 else 1) for size in weight.shape[:2])
            weight.data.copy_(weight.data[rows][:, columns] / 8)
        return weight

    return repeated


def save_all(archive):
    from torchbeast_ext.config.resolve import settings_class

    for name in ("orthogonal_", "kaiming_uniform_"):
        setattr(torch.nn.init, name, _repeating(getattr(torch.nn.init, name)))
    runs = {name: {"model": name} for name in METHODS} | {f"preset-{name}": {"preset": name} for name in PRESETS}
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive, "w:xz") as file:
        os.chdir(folder)
        for name, own in (runs | OTHERS).items():
            smaller = {key: value for key, value in SMALLER.items() if key in settings_class(own).model_fields}
            torchbeast_ext.train(**TINY | smaller | own, savedir=".", xpid=name)
            Path(name, "played.json").write_text(json.dumps(played(name)))
            file.add(name, filter=lambda entry: None if entry.name.endswith(".lock") else entry)


if __name__ == "__main__":
    save_all(Path(sys.argv[1]).absolute())
