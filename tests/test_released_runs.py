"""Run folders that earlier releases wrote open, play as they did, and resume."""

import json
import shutil
import tarfile

import pytest
import torch
from released_runs import played
from support import TESTS, log_rows, meta, saved

import torchbeast_ext

with tarfile.open(TESTS / "format-1" / "tiny.tar.xz") as _archive:
    TINY = [entry.name for entry in _archive if entry.isdir()]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for path in (TESTS / "format-1").glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder / ("tiny" if path.name.startswith("tiny") else "trained"), filter="data")
    return folder


def resumes(run, tmp_path):
    """By one rollout, from the saved weights and optimisers."""
    rows, before = log_rows(run), saved(run)
    shutil.copytree(run, tmp_path / "x")
    more = {"total_steps": before["frames"] + 1, "stop_at_return": None}
    result = torchbeast_ext.train(savedir=tmp_path, xpid="x", resume=True, **more)
    assert log_rows(result)[:-1] == rows
    assert meta(result)["code"]["release"].startswith(f"{meta(run)['versions']['torchbeast_ext']} then ")
    after = saved(result)["model_state_dict"]
    moved = [
        (after[name] - weight).abs().max()
        for name, weight in before["model_state_dict"].items()
        if name.endswith(("weight", "bias"))
    ]
    assert 0 < max(moved) < 1


@pytest.mark.parametrize("name", TINY)
def test_every_method_and_preset_plays_the_same_and_resumes(released, tmp_path, name):
    run = released / "tiny" / name
    assert played(run) == pytest.approx(json.loads((run / "played.json").read_text()), abs=1e-4, rel=1e-4)
    state = torchbeast_ext.load(run).agent.state_dict()
    for key, value in saved(run)["agent"].items():
        assert not isinstance(value, torch.Tensor) or torch.equal(
            state[key.replace("bonus.generator", "bonus.gan_generator")], value
        )
    resumes(run, tmp_path)


@pytest.mark.parametrize("name", ["scout", "oneride", "csg"])
def test_a_trained_agent_still_wins(released, tmp_path, name):
    assert torchbeast_ext.load(released / "trained" / name).evaluate(50).mean_return > 0.8
    resumes(released / "trained" / name, tmp_path)
