import json
import os
import pty
import subprocess
import sys

import pytest
from support import log_rows, meta, run, start

from torchbeast_ext import UsageError
from torchbeast_ext.config.resolve import resolve

ENV = "MiniGrid-MultiRoom-N2-S4-v0"


def monobeast(line, tmp_path, **options):
    return run(*line.split(), "--savedir", tmp_path, module="torchbeast_ext.monobeast", **options)


def test_train_then_eval(tmp_path):
    out, err = run("train", "--env", ENV, "--total-steps=2e3", "--savedir", tmp_path, "--xpid", "a run", "--use-lstm")
    assert out == f"{tmp_path / 'a run'}\n"
    assert all(words in err for words in ("compiled engine", "not direction and mission", "frames/s", "return", "left"))
    assert "\r" not in err
    result = json.loads(run("eval", tmp_path / "a run", "--episodes", 7, "--json")[0])
    assert result["episodes"] == 7
    assert 0 <= result["mean_return"] <= result["success_rate"] <= 1


def test_a_terminal_gets_a_bar(tmp_path):
    screen, terminal = pty.openpty()
    process = start("train", "--env", ENV, "--total_steps", 1, "--savedir", tmp_path, stderr=terminal)
    os.set_blocking(screen, False)
    process.communicate(timeout=300)
    assert "100%" in os.read(screen, 10_000).decode()
    os.close(screen)
    os.close(terminal)


def test_help_and_list_do_not_import_torch():
    for words in (["--help"], ["train", "--help"], ["eval", "--help"], ["sweep", "--help"], ["list"]):
        command = [sys.executable, "-X", "importtime", "-m", "torchbeast_ext", *words]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert not {"torch", "numba"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert all(name in done.stdout for name in ("oneride", "thesis", "MiniGrid-MultiRoom-N12-S10-v0"))


def test_a_methods_help_shows_its_flags():
    out = " ".join(run("train", "--preset", "thesis", "--help")[0].split())
    assert "--forward_loss_coef X The weight of the forward model's loss. [10.0, from the method oneride]" in out
    assert "The largest gradient norm of each network. [10.0, from the preset thesis]" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train"),
        (f"train --env {ENV} --model onride", "Did you mean oneride"),
        (f"train --env {ENV} --learning_rat3 1", "Did you mean --learning_rate"),
        ("train --env MiniGrid-KeyCoridorS3R1-v0", "Did you mean MiniGrid-KeyCorridorS3R1-v0"),
        (f"train --env {ENV} --total_steps 1.5", "--total_steps"),
        ("train", "env is required"),
        ("train --resume --savedir elsewhere --xpid x", "elsewhere/x/model.tar does not exist"),
        ("eval nowhere", "no checkpoint"),
    ],
)
def test_a_mistake_is_one_line(line, message, tmp_path):
    out, err = run(*line.split(), expect=2, cwd=tmp_path)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": 0}, "num_envs should be greater than or equal to 1, not 0"),
        ({"num_envs": 10**9}, "num_envs should be less than"),
        ({"num_envs": 2**16, "unroll_length": 2**16}, "limit"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"xpid": "../up"}, "plain folder name"),
        ({"view_size": 4}, "odd"),
        ({"lr_horizon": 5}, "learning rate would be zero"),
        ({"preset": "thesus"}, "Did you mean thesis"),
        ({"totl_steps": 5}, "Did you mean total_steps"),
        ({"wrapper": "toys:Missing"}, "cannot load the wrapper"),
        ({"wrapper": "toys:Doubled", "engine": "compiled"}, "runs no wrappers"),
        ({"policy": "pixels"}, "cannot read"),
        ({"env": "CartPole-v1", "model": "ride", "count_key": "grid"}, "needs a MiniGrid task"),
        ({"resume": True}, "needs the --xpid"),
    ],
)
def test_bad_settings_write_nothing(train, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        train(**settings)
    assert not list(tmp_path.iterdir())


def test_a_preset_only_supplies_defaults():
    thesis = resolve({"env": ENV, "preset": "thesis", "unroll_length": 100, "max_grad_norm": 3}).model_dump()
    expected = {"model": "oneride", "unroll_length": 100, "grad_norm_clipping": 3, "hidden_size": 256, "num_envs": 32}
    assert thesis.items() >= expected.items()


def test_only_a_policy_that_sees_the_grid_loses_its_memory():
    given = {"env": ENV, "preset": "thesis"}
    assert [resolve(given | {"use_fullobs_policy": word}).use_lstm for word in ("true", "false")] == [False, True]


def test_rides_command_line(tmp_path):
    line = "--model ride --env MiniGrid-KeyCorridor-S3-R3-v0 --total_frames 160 --intrinsic_reward_coef 0.1 --unroll 5"
    err = monobeast(f"{line} --num_buffers 80 --num_actors 40 --num_buffers 80 --fix_seed", tmp_path)[1]
    assert err.count("--num_buffers has no effect") == err.count("--num_actors has no effect") == 1
    expected = {
        "model": "ride",
        "learner": "vtrace",
        "hidden_size": 1024,
        "lstm_layers": 2,
        "batch_size": 32,
        "entropy_cost": 0.001,
        "lr_horizon": 160,
        "loss_reduction": "sum_time",
        "num_levels": 1,
        "env_seed": 1,
    }
    assert meta(tmp_path / "latest")["args"].items() >= expected.items()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--model count --use_fullobs_policy", {"policy": "whole", "use_lstm": False, "intrinsic_reward_coef": 0.5}),
        ("--model no-episodic-counts --use_fullobs_intrinsic --no_reward", {"use_fullobs_intrinsic": True}),
        ("--model only-episodic-counts --num_input_frames 2", {"policy": "grid", "num_input_frames": 2}),
        ("--model bebold --env MiniGrid-Unlock-v0", {"model": "noveld", "preset": "noveld-paper"}),
    ],
)
def test_rides_other_models_and_flags(tmp_path, line, expected):
    monobeast(f"{line} --total_frames 8 --unroll_length 4 --batch_size 2 --hidden_size 8", tmp_path)
    assert meta(tmp_path / "latest")["args"].items() >= expected.items()


def test_monobeasts_command_line_and_test_mode(tmp_path):
    monobeast(f"--env {ENV} --total_steps 1280 --use_lstm --disable_cuda --num_threads 2", tmp_path)
    expected = {
        "model": "impala",
        "learner": "vtrace",
        "optimizer": "rmsprop",
        "learning_rate": 0.00048,
        "epsilon": 0.01,
        "batch_size": 8,
        "unroll_length": 80,
        "lr_horizon": 1280,
        "loss_reduction": "sum",
        "use_lstm": True,
    }
    assert meta(tmp_path / "latest")["args"].items() >= expected.items()
    assert monobeast("--mode test", tmp_path)[0].startswith("10 episodes")


def test_monobeast_plays_pong_by_default(tmp_path):
    monobeast(
        "--num_actors 45 --total_steps 40 --epsilon 0.01 --batch_size 2 --unroll_length 10 --num_buffers 60", tmp_path
    )
    assert meta(tmp_path / "latest")["args"].items() >= {"env": "PongNoFrameskip-v4", "policy": "pixels"}.items()
    assert len(log_rows(tmp_path / "latest")) == 2
