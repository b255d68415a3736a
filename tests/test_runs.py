"""The run folder, seeds, stopping and resuming."""

import os
import signal

import numpy as np
import pytest
import torch
from support import assert_same_run, log_rows, meta, saved, start, wait_for

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.runtime import seeds
from torchbeast_ext.system import cores


def test_the_folder_is_torchbeasts(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SECRET", "hunter2")
    path = train(preset="thesis", savedir="relative dir").path
    header = (path / "logs.csv").read_text().splitlines()[0]
    assert header.startswith("# _tick,_time,step,mean_episode_return,")
    assert (path / "fields.csv").read_text() == f"{header[2:]}\n"
    assert [(row["# _tick"], row["step"]) for row in log_rows(path)] == [(str(i), str(128 * i + 128)) for i in range(5)]
    assert "hunter2" not in (path / "meta.json").read_text()
    assert meta(path).items() >= {"env": {}, "successful": True, "format_version": 2, "xpid": path.name}.items()
    assert meta(path)["args"] == saved(path)["flags"]
    assert "feat_extract.0.weight" in saved(path)["model_state_dict"]
    assert (path.parent / "latest").resolve() == path.resolve()


@pytest.mark.parametrize("model", METHODS)
@pytest.mark.parametrize("lag", [0, 2])
def test_a_resumed_run_is_the_unbroken_run(train, model, lag):
    settings = {"model": model, "policy_lag": lag, "use_lstm": lag > 0, "env": "MiniGrid-Empty-Random-5x5-v0"}
    whole = train(**settings, total_steps=2560)
    train(**settings, total_steps=1280, xpid="parts")
    assert_same_run(whole, train(**settings, total_steps=2560, xpid="parts", resume=True))
    assert log_rows(whole) != log_rows(train(**settings, total_steps=2560, seed=1))


def test_a_second_core_does_not_change_the_run(train, monkeypatch):
    before = cores.usable_cores()
    overlapped = train(preset="thesis")
    assert cores.usable_cores() == before
    monkeypatch.setattr(cores, "usable_cores", lambda: before[:1])
    assert_same_run(overlapped, train(preset="thesis"))


def test_a_short_run_is_the_start_of_a_long_one(train):
    assert log_rows(train(preset="thesis", total_steps=384)) == log_rows(train(preset="thesis"))[:3]


def test_evaluating_as_it_goes_changes_nothing_else(train):
    plain, watched = log_rows(train()), log_rows(train(eval_interval=256, eval_episodes=5))
    assert [bool(row["eval_return"]) for row in watched] == [False, True, False, True, False]
    assert [row | {"eval_return": "", "eval_success_rate": ""} for row in watched] == plain


def test_stopping_at_a_return_needs_a_full_window(train):
    result = train(env="toys:Clock-v0", stop_at_return=3, total_steps=10_000)
    assert result.reached_return
    assert [int(row["episodes"]) for row in log_rows(result)] == [40, 80, 128]


def test_level_seeds_never_overlap():
    purposes = ["training", "fixed levels", "evaluation in training", "evaluation"]
    firsts = sorted(seeds.first_level_seed(seed, purpose) for seed in range(3) for purpose in purposes)
    assert np.diff(firsts).min() >= seeds.PART


def test_a_run_is_never_overwritten_silently(train, tmp_path):
    first = train(xpid="x")
    before = (first.path / "model.tar").read_bytes()
    for settings, message in [
        ({}, "already holds a run"),
        ({"resume": True, "learning_rate": 0.5}, "learning_rate was .*, not 0.5"),
        ({"resume": True, "model": "ride"}, "model was 'scout', not 'ride'"),
    ]:
        with pytest.raises(UsageError, match=message):
            train(xpid="x", **settings)
    assert (first.path / "model.tar").read_bytes() == before
    assert meta(first)["successful"]

    train(xpid="unsaved", disable_checkpoint=True)
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / "logs.csv").write_text("# _tick")
    for xpid in ("unsaved", "foreign"):
        with pytest.raises(UsageError, match="would overwrite"):
            train(xpid=xpid, resume=True)


def test_resume_needs_only_the_runs_name(train, tmp_path):
    first = train(preset="thesis", xpid="x", resume=True)
    again = torchbeast_ext.train(savedir=tmp_path, xpid="latest", resume=True, total_steps=768)
    assert (again.path, again.frames) == (first.path, 768)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_bad_checkpoint_is_refused(train, tmp_path):
    file = train(xpid="x").path / "model.tar"
    whole, content = file.read_bytes(), saved(file.parent)
    for write, message in [
        (lambda: file.write_bytes(whole[: len(whole) // 2]), "damaged"),
        (lambda: file.write_bytes(b""), "damaged"),
        (lambda: file.write_bytes(whole[: len(whole) // 2] + b"?" * 99 + whole[len(whole) // 2 + 99 :]), "damaged"),
        (lambda: torch.save({"format_version": 1}, file), "not written by"),
        (lambda: torch.save(content | {"agent": {}}, file), "does not fit the agent"),
        (lambda: torch.save({"format_version": 1, "x": Payload(tmp_path / "ran")}, file), "more than tensors"),
        (lambda: torch.save({"format_version": 99}, file), "Upgrade"),
    ]:
        write()
        with pytest.raises(UsageError, match=message):
            torchbeast_ext.load(file.parent)
        with pytest.raises(UsageError, match=message):
            train(xpid="x", resume=True)
    assert not (tmp_path / "ran").exists()
    assert len(log_rows(file.parent)) == 5


def command(tmp_path, *more):
    flags = "--env MiniGrid-MultiRoom-N2-S4-v0 --preset thesis --num_envs 8 --unroll_length 16 --hidden_size 16"
    return ["train", *flags.split(), "--savedir", tmp_path, "--xpid", "x", "--resume", *more]


def logged(tmp_path):
    return len(log_rows(tmp_path / "x")) if (tmp_path / "x" / "logs.csv").exists() else 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_group_saves_and_stops(train, tmp_path, number):
    process = start(*command(tmp_path, "--engine", "gymnasium", "--num_actors", 2), start_new_session=True)
    wait_for(lambda: logged(tmp_path) > 2, process)
    with pytest.raises(UsageError, match="another process"):
        train(preset="thesis", xpid="x", resume=True)
    os.killpg(process.pid, number)
    err = process.communicate(timeout=60)[1]
    assert f"--resume --savedir {tmp_path} --xpid x" in err
    assert (process.returncode, "Traceback" in err) == (128 + number, False)
    assert saved(tmp_path / "x")["frames"] == int(log_rows(tmp_path / "x")[-1]["step"])
    assert meta(tmp_path / "x")["date_end"]
    assert not meta(tmp_path / "x")["successful"]


def test_a_loaded_agent_acts_in_a_users_loop(train):
    name = "MiniGrid-Empty-Random-5x5-v0"
    agent = torchbeast_ext.load(train(env=name, total_steps=50_000, stop_at_return=0.9))
    envs = torchbeast_ext.envs.make_vec(name, 4)
    observation, done, wins = envs.reset(seed=0)[0], True, 0
    for _ in range(50):
        observation, reward, terminated, truncated, _ = envs.step(agent.act(observation["image"], done))
        done, wins = terminated | truncated, wins + (reward > 0).sum()
    assert wins >= 15
    assert agent.evaluate(77).episodes == 77
    assert agent.evaluate(seed=1) != agent.evaluate(seed=2)
    with pytest.raises(UsageError, match="trained for"):
        agent.evaluate(env="CartPole-v1")
