"""Every setting has an effect under every method, or the run says that it has none."""

import json
import logging
import os
import random
import signal
import subprocess
import sys

import gymnasium as gym
import pytest
import torch
from support import log_rows, meta, run, saved, start

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.config.resolve import INCIDENTAL, resolve

EACH = int(os.environ.get("TEST_SETTINGS", 2))  # for each method; 100 covers them all
ENV = "MiniGrid-Empty-Random-5x5-v0"
torchbeast_ext.register_env("Cramped-v0", "minigrid.envs:DoorKeyEnv", size=5, max_steps=12)
SMALL = {"env": "Cramped-v0", "num_envs": 32, "batch_size": 16, "unroll_length": 16, "hidden_size": 8, "view_size": 3}
SMALL |= {"total_steps": 8 * 512, "teacher_batch_size": 8, "embedding_size": 8, "gan_hidden_size": 8, "buffer_size": 50}
CHANGES = {
    "clone_steps": 0,
    "goal_steps_max": 2,
    "global_weight": 100.0,
    "learner": "vtrace ppo",
    "optimizer": "rmsprop",
    "bonus_optimizer": "rmsprop",
    "loss_reduction": "sum",
    "policy": "embedded whole",
    "subgoal_policy": "attention",
    "adversary": "tanh",
    "embedding": "normalised ride",
    "count_key": "position grid",
    "count_scope": "rollout",
    "change": "observation",
    "engine": None,
    "reward_clipping": "abs_one",
    "bonus_learning_rate": 0.01,
    "bonus_discounting": 0.5,
    "view_size": 5,
    "lr_horizon": 5000,
    "num_levels": 2,
    "env_seed": None,
    "policy_lag": 2,
    "bootstrap_timeouts": True,
    "world": "general",
    "field": ["direction=choice"],
    "wrapper": ["toys:Doubled"],
    "success_return": -1,
    "batch_size": 8,
    "teacher_threshold": 5,
    "adversary_horizon": 1000,
    "clone_horizon": 1000,
    "max_clone_steps": 1,
    "preset": None,
    **dict.fromkeys(["env", "model", "explorer", "disable_checkpoint", "forward_model", "inverse_model", "teacher"]),
    **dict.fromkeys(["classifier", "gan_encoder", "gan_generator", "gan_discriminator"]),
}


class Winnable(gym.Wrapper):
    """Picking the key up wins, so that a short run has wins, effects and time-outs."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        won = self.unwrapped.carrying is not None and action == 1
        return observation, reward + 3 * won, terminated or won, truncated, info


def other_value(name, value):
    if name in CHANGES:
        options = CHANGES[name].split() if isinstance(CHANGES[name], str) else [CHANGES[name]]
        return next((option for option in options if option != value), None)
    if isinstance(value, bool):
        return not value
    return value + max(value // 2, 1) if isinstance(value, int) else value / 100 or 0.5


def outcome(result):
    weights = [x for x in saved(result)["agent"].values() if isinstance(x, torch.Tensor)]
    return [row | {"fade": None} for row in log_rows(result)], [weight.double().sum().item() for weight in weights]


@pytest.mark.parametrize("model", METHODS)
def test_a_setting_changes_the_run_unless_the_run_says_otherwise(tmp_path, caplog, model):
    fields = METHODS.load(model).Settings.model_fields
    given = {name: value for name, value in SMALL.items() if name in fields}
    given |= {"model": model, "savedir": tmp_path, "wrapper": [f"{__name__}:Winnable"]}
    plain = torchbeast_ext.train(**given)
    changes = {name: other_value(name, x) for name, x in meta(plain)["args"].items() if name not in INCIDENTAL}
    changes = sorted((name, value) for name, value in changes.items() if value is not None)
    mismatches = []
    for name, value in random.Random(model).sample(changes, min(EACH, len(changes))):
        caplog.clear()
        try:
            with caplog.at_level(logging.INFO, "torchbeast_ext"):
                changed = torchbeast_ext.train(**given | {name: value})
        except UsageError:
            continue
        if (outcome(changed) == outcome(plain)) != (f"--{name} has no effect" in caplog.text):
            mismatches.append(name)
    assert not mismatches


class Unpaid(gym.RewardWrapper):
    def reward(self, reward):
        return 0.0


@pytest.mark.parametrize("model", ["scout", "amigo", "agac", "cbet"])
def test_with_no_reward_nothing_is_learned_from_it(train, model):
    """One agent is neither paid nor told of its wins."""
    settings = {
        "env": ENV,
        "model": model,
        "no_reward": True,
        "imitation_cost": 1,
        "policy_lag": 1,
        "total_steps": 1280,
    }
    paid, unpaid = train(**settings), train(**settings, wrapper=f"{__name__}:Unpaid", success_return=1)
    assert any(float(row["mean_rewards"]) for row in log_rows(paid))
    torch.testing.assert_close(saved(paid)["model_state_dict"], saved(unpaid)["model_state_dict"], rtol=0, atol=0)


def test_without_the_fade_imitation_keeps_its_weight(train):
    faded, whole = (log_rows(train(env=ENV, fade=fade, total_steps=6000))[-1] for fade in (True, False))
    assert float(faded["fade"]) < 0.3
    assert (whole["fade"], float(whole["imitation_loss"]) > float(faded["imitation_loss"])) == ("1.0", True)


@pytest.mark.parametrize(
    ("settings", "width"),
    [({}, 512), ({"hidden_size": 24}, 24), ({"policy": "resnet"}, 256), ({"preset": "thesis"}, 512)],
)
def test_hidden_size_is_the_width_on_pixels(tmp_path, settings, width):
    result = torchbeast_ext.train(
        env="toys:CuePixels-v0", **settings, batch_size=1, num_envs=1, total_steps=1, savedir=tmp_path
    )
    assert len(saved(result)["model_state_dict"]["fc.0.weight"]) == meta(result)["args"]["hidden_size"] == width


def test_what_does_not_apply_is_said(tmp_path):
    flags = "--env CartPole-v1 --env toys:Clock-v0 --total_steps 1 --model impala --clip_range 0.5 --episodic_life"
    err = run("train", *flags.split(), "--policy", "toys:UpstreamStyleNet", "--hidden_size", 9, "--savedir", tmp_path)[
        1
    ]
    said = [line.split(" has no effect")[0] for line in err.splitlines() if "has no effect" in line]
    assert sorted(said) == ["--clip_range", "--env CartPole-v1", "--episodic_life", "--hidden_size"]


def test_the_log_has_the_learning_rate(train):
    rows = log_rows(train(learning_rate=0.01, lr_horizon=640))
    assert [float(row["learning_rate"]) for row in rows] == pytest.approx([0.01, 0.008, 0.006, 0.004, 0.002])


def test_a_config_lies_under_the_flags_and_a_runs_meta_repeats_it(tmp_path):
    (tmp_path / "a.toml").write_text(f'env = "{ENV}"\nmodel = "noveld"\nscale_fac = 0.25\ntotal-steps = 2e3\nseed = 1')
    first = run("train", "--config", tmp_path / "a.toml", "--seed", 2, "--savedir", tmp_path)[0].strip()
    assert meta(first)["args"].items() >= {"scale_fac": 0.25, "seed": 2, "total_steps": 2000}.items()
    again, err = run("train", "--config", f"{first}/meta.json", "--savedir", tmp_path)
    assert (log_rows(again.strip()), "no effect" in err) == (log_rows(first), False)
    other = torchbeast_ext.train(config=first, model="impala", savedir=tmp_path)
    assert meta(other)["args"]["seed"] == 2
    (tmp_path / "a.toml").write_text(f'env = "{ENV}"\nseed = [1, 2]')
    with pytest.raises(UsageError, match="several values of seed"):
        torchbeast_ext.train(config=tmp_path / "a.toml")


def test_a_users_bonus_keeps_its_defaults_under_either_name(monkeypatch):
    for name in ("defaults", "searched"):
        bonus = type("Mine", (METHODS.load("rnd"),), {name: {"epochs": 7}})
        monkeypatch.setitem(METHODS, "mine", METHODS["rnd"]._replace(target=bonus))
        assert [resolve({"env": "", "model": "mine", "preset": p}).epochs for p in (None, "thesis")] == [7, 1]


def test_counts_may_have_an_exponent_and_a_long_evaluation_shows_progress(train, monkeypatch, capsys):
    result = train()
    assert json.loads(run("eval", result.path, "--episodes", "1e1", "--json")[0])["episodes"] == 10
    monkeypatch.setattr("torchbeast_ext.runtime.evaluation.QUIET_SECONDS", 0)
    torchbeast_ext.load(result).evaluate(7)
    assert "/7.00 episodes" in capsys.readouterr().err


def test_a_closed_pipe_is_no_error():
    process = start("list")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.parametrize("module", ["gymnasium", "torch"])
def test_ctrl_c_during_an_import_is_quiet(tmp_path, module):
    command = [sys.executable, "-X", "importtime", "-m", "torchbeast_ext", "train", "--env", ENV, "--savedir", tmp_path]
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    )
    next(line for line in process.stderr if f" {module}." in line)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130


def test_a_run_as_a_config_for_another_task_or_method_keeps_only_what_was_chosen(tmp_path):
    first = torchbeast_ext.train(env=ENV, total_steps=1, seed=4, savedir=tmp_path)
    for change in {"env": "CartPole-v1"}, {"model": "ride"}, {"preset": "thesis"}, {"wrapper": "toys:Doubled"}:
        settings = {"savedir": tmp_path, "xpid": None, **change}
        varied, direct = (
            torchbeast_ext.train(**base | settings)
            for base in ({"config": first}, {"env": ENV, "total_steps": 1, "seed": 4})
        )
        assert meta(varied)["args"] | {"xpid": ""} == meta(direct)["args"] | {"xpid": ""}
