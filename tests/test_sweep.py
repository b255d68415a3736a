import os
import signal
import subprocess
import sys

import psutil
import pytest
from conftest import SMALL
from support import ENVIRONMENT, assert_same_run, log_rows, meta, run, saved, start, wait_for

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.sweeps import grid

ENV = SMALL["env"]
FLAGS = ["--num_envs", 8, "--unroll_length", 16, "--hidden_size", 16]


def test_a_method_skips_the_settings_that_it_lacks():
    runs = grid.expand({"env": ENV, "model": ["vanilla", "ride"], "intrinsic_reward_coef": [0.1, 1], "total_frames": 5})
    assert [run["xpid"].removeprefix(f"{ENV},") for run in runs] == [
        "impala,seed=0",
        "ride,intrinsic_reward_coef=0.1,seed=0",
        "ride,intrinsic_reward_coef=1.0,seed=0",
    ]


def test_names_are_plain_and_distinct():
    names = [run["xpid"] for run in grid.expand({"env": ["a/b", "a b", "a_b", "a" * 300, "a" * 301, "$HOME"]})]
    assert len(set(names)) == 6
    assert all(len(name) < 140 and not set(name) & set("/ $") for name in names)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": [1, -1]}, "seed should be"),
        ({"env": [ENV, "MiniGrid-Nowhere-v0"]}, "unknown environment"),
        ({"learning_rat": [1, 2]}, "Did you mean learning_rate"),
        ({"seed": range(10**12)}, "10,000 runs"),
        ({"seed": []}, "not 0"),
        ({"xpid": "x"}, "sets xpid itself"),
        ({"jobs": 0}, "jobs must be"),
        ({"savedir": None}, "needs --savedir"),
        ({"slurm": {"time": "1:00"}}, "number of minutes"),
    ],
)
def test_a_mistake_stops_the_sweep_before_any_run(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        torchbeast_ext.sweep(**SMALL | {"savedir": tmp_path} | settings)
    assert not list(tmp_path.iterdir())


def test_a_sweep_survives_failed_runs_and_skips_finished_ones(train, tmp_path):
    folder, envs = tmp_path / "a sweep", ["toys:Clock-die-v0", "toys:Clock-raise-v0", ENV]
    command = ["sweep", "--savedir", folder, *FLAGS, "--model", "count", "--seed", 1, 2, "--total_steps"]
    out, err = run(*command, 640, "--env", *envs, expect=1)
    assert err.count("died with exit code -9") == err.count("the spring broke") == 2
    assert all(words in err for words in ("[6/6]", "4 of 6 runs failed"))
    assert_same_run(out.splitlines()[1], train(model="count", seed=2))

    before = [meta(path)["date_end"] for path in out.splitlines()]
    assert "2 are finished already" in run(*command, 640, "--env", ENV)[1]
    assert [meta(path)["date_end"] for path in out.splitlines()] == before
    assert run(*command, 768, "--env", ENV)[0] == out
    assert_same_run(out.splitlines()[0], train(model="count", seed=1, total_steps=768))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_saves_its_runs_and_leaves_no_process(tmp_path, number):
    command = ["sweep", "--savedir", tmp_path, "--env", ENV, "--seed", 1, 2, 3, "--total_steps", 10**8, "--jobs", 2]
    process = start(*command, start_new_session=True)
    wait_for(lambda: sum(bool(path.stat().st_size) for path in tmp_path.glob("Mini*/logs.csv")) == 2, process)
    children = psutil.Process(process.pid).children()
    shares = [child.cpu_affinity() for child in children if "spawn_main" in " ".join(child.cmdline())]
    assert len(os.sched_getaffinity(0)) < 2 or not set(shares[0]) & set(shares[1])
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert not [child for child in psutil.wait_procs(children, 30)[1] if child.status() != psutil.STATUS_ZOMBIE]
    folders = list(tmp_path.glob("Mini*"))
    assert len(folders) == 2
    assert all(saved(folder)["frames"] == int(log_rows(folder)[-1]["step"]) for folder in folders)


@pytest.mark.skipif(not os.environ.get("TEST_SLURM"), reason="TEST_SLURM=1 lets it submit jobs")
def test_on_slurm_a_job_that_is_warned_saves_and_is_requeued(tmp_path):
    envs = [ENV, "toys:Clock-die-v0"]
    process = start(
        "sweep", "--savedir", tmp_path, "--env", *envs, "--total_steps", 10**6, "--slurm", "cpus-per-task=1"
    )
    folder = tmp_path / f"{ENV},scout,seed=0"
    wait_for(lambda: (folder / "logs.csv").exists() and len(log_rows(folder)) > 5, process)
    job = next((tmp_path / ".slurm").glob("*_submission.sh")).name.partition("_")[0]
    assert os.system(f"scancel --signal=USR2 {job}_0") == 0
    err = process.communicate(timeout=600)[1]
    assert all(words in err for words in ("ended without a result", "1 of 2 runs failed"))
    assert "Resuming from" in (folder / "out.log").read_text()
    assert [int(row["step"]) for row in log_rows(folder)] == list(range(1024, 10**6 + 1024, 1024))


def test_tensorboard_has_each_row_once_after_a_resumption(train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(tensorboard=True, xpid="x", total_steps=256)
    folder = train(xpid="x", resume=True)
    events = EventAccumulator(str(folder.path)).Reload().Scalars("total_loss")
    assert [event.step for event in events] == [128, 256, 384, 512, 640]
    assert [event.value for event in events] == pytest.approx([float(row["total_loss"]) for row in log_rows(folder)])


def test_wandb_gets_the_log_and_no_environment_variable(train, tmp_path, monkeypatch):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path), "SECRET": "hunter2"}
    for name, value in offline.items():
        monkeypatch.setenv(name, value)
    folder = train(wandb="a-project").path
    pytest.importorskip("wandb").teardown()
    record = next(folder.glob("wandb/offline-*/*.wandb")).read_bytes()
    assert all(word in record for word in (b"a-project", b"entropy_cost", log_rows(folder)[-1]["pg_loss"][:8].encode()))
    assert b"hunter2" not in record


def test_a_sweep_in_python_speaks_up_and_makes_a_table(tmp_path):
    code = f"""
import torchbeast_ext as tb
task = dict(env="MiniGrid-Empty-5x5-v0", total_steps=1, savedir={str(tmp_path)!r})
print(tb.table(tb.sweep(model=["rnd", "ride"], fade=True, jobs=1, **task), format="latex"))
tb.sweep(model="ride", fade=True, plugin="own_parts", **task)
tb.train(**task)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=ENVIRONMENT)
    assert "\\begin{tabular}{llrr" in done.stdout, done.stderr
    assert "defaults differ in epochs, discounting, intrinsic_reward_coef, normalise_bonus." in done.stderr
    assert all(words in done.stderr for words in ("[2/2]", "even if your own code has changed", "Finished after"))
