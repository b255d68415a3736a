"""What goes wrong around a run: kills, full disks, read-only folders and too little memory."""

import os
import random
import resource
import shutil
import subprocess
import sys
import time
from itertools import cycle, islice

import pytest
from support import ENVIRONMENT, ROOT, assert_same_run, log_rows, run, saved, start, wait_for

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.config.resolve import resolve, settings_class

KILLED = int(os.environ.get("TEST_KILLED_RUNS", 3))  # 20 covers every method
LAUNCHERS = ["torchbeast_ext.polybeast", "torchbeast_ext train", "torchbeast_ext.monobeast"]
SMALL = {"env": "MiniGrid-Empty-Random-5x5-v0", "preset": "none", "num_envs": 8, "batch_size": 8, "unroll_length": 16}


def command(folder, **settings):
    return ["--resume", *(f"--{k}={v}" for k, v in (SMALL | {"savedir": folder, "xpid": "a run"} | settings).items())]


def rows_in(folder):
    return (folder / "logs.csv").read_bytes().count(b"\n") - 1 if (folder / "logs.csv").exists() else 0


def limited(kind, size):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (size, size))}


@pytest.mark.parametrize(("model", "launcher"), list(islice(zip(METHODS, cycle(LAUNCHERS)), KILLED)))
def test_a_killed_run_goes_on_without_a_gap_or_a_repeat(tmp_path, model, launcher):
    rng, folder, (module, *words) = random.Random(model), tmp_path / "a run", launcher.split()
    settings = {"model": model, "policy_lag": rng.randrange(2)}
    for minutes in (100, 0, 0.001):  # before any checkpoint, while saving, and with rows past the checkpoint
        rows = rows_in(folder)
        process = start(*words, *command(tmp_path, **settings, save_interval=minutes), module=module)
        wait_for(lambda rows=rows: rows_in(folder) > rows + 3, process)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.communicate(timeout=60)  # its servers end too
        assert minutes == 100 or saved(folder)["frames"] <= 128 * rows_in(folder)
    settings["total_steps"] = 128 * (rows_in(folder) + 5)
    assert "Resuming" in run(*words, *command(tmp_path, **settings), module=module)[1]
    assert_same_run(folder, torchbeast_ext.train(**SMALL, **settings, savedir=tmp_path))


@pytest.mark.parametrize("file", ["logs.csv", "model.tar"])
def test_a_full_disk_loses_only_what_came_after_the_checkpoint(tmp_path, file):
    """A limit on the size of files stands in for the disk."""
    folder = torchbeast_ext.train(**SMALL, savedir=tmp_path, xpid="a run", total_steps=1280).path
    torchbeast_ext.train(**SMALL, savedir=tmp_path, xpid="whole", total_steps=2560)
    before, room = (folder / "model.tar").read_bytes(), (folder / file).stat().st_size + 100 * (file == "logs.csv") - 9
    _, err = run("train", *command(tmp_path, total_steps=2560), expect=1, **limited(resource.RLIMIT_FSIZE, room))
    assert "File too large" in err.splitlines()[-1]
    assert file in err.splitlines()[-1]
    assert (folder / "model.tar").read_bytes() == before
    assert not list(folder.glob("*.partial"))
    assert_same_run(
        torchbeast_ext.train(savedir=tmp_path, xpid="a run", resume=True, total_steps=2560), tmp_path / "whole"
    )


def as_a_plain_user():
    """Root may write anywhere, unless it gives that right up."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("needs setpriv, or another user than root")
    return ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)


def test_a_read_only_run_can_be_played_but_not_trained(tmp_path):
    folder = torchbeast_ext.train(**SMALL, savedir=tmp_path, xpid="a run", total_steps=256).path
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    try:
        for xpid in ("a run", "new"):
            _, err = run("train", *command(tmp_path, xpid=xpid), expect=1, prefix=as_a_plain_user())
            assert f"Permission denied: '{tmp_path}" in err
        assert "2 episodes" in run("eval", folder, "--episodes", 2, prefix=as_a_plain_user())[0]
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
    assert len(log_rows(folder)) == 2


@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_install_compiles(tmp_path, has_home):
    site, home = tmp_path / "site", tmp_path / "home"
    shutil.copytree(ROOT / "torchbeast_ext", site / "torchbeast_ext", ignore=shutil.ignore_patterns("__pycache__"))
    home.mkdir(0o755 if has_home else 0o555)
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    code = "import numpy; from torchbeast_ext.system.hashing import hash_rows; print(len(set(hash_rows(numpy.eye(3)))))"
    names = ENVIRONMENT.keys() - {"NUMBA_CACHE_DIR", "XDG_CACHE_HOME"}
    env = {name: ENVIRONMENT[name] for name in names} | {"HOME": str(home)}
    done = subprocess.run([*as_a_plain_user(), sys.executable, "-c", code], cwd=site, env=env, capture_output=True)
    subprocess.run(["chmod", "-R", "u+w", site], check=True)
    assert done.stdout == b"3\n", done.stderr
    assert bool(list(home.rglob("*.nbi"))) == has_home == (b"NUMBA_CACHE_DIR" not in done.stderr)


@pytest.mark.parametrize(
    "sizes",
    [
        {"hidden_size": 8192, "use_lstm": True, "policy": "grid"},
        {"num_envs": 65536, "batch_size": 65536, "hidden_size": 2048},
    ],
)
def test_too_little_memory_is_one_line(tmp_path, sizes):
    _, err = run("train", *command(tmp_path, **sizes), expect=1, **limited(resource.RLIMIT_DATA, 2**30))
    assert err.splitlines()[-1].startswith("error: out of memory")


def test_negative_and_absurd_numbers_are_refused():
    unbounded = {"total_steps", "lr_horizon", "eval_interval", "env_seed", "adversary_horizon", "clone_horizon"}
    unbounded |= {"max_clone_steps"}  # none of these sizes anything
    seen = set()
    for model in METHODS:
        for name, field in settings_class({"model": model}).model_fields.items():
            kind = str(field.annotation)
            if name in seen or not ("int" in kind or "float" in kind):
                continue
            seen.add(name)
            signed, sizes = (
                name in ("stop_at_return", "success_return", "teacher_threshold"),
                "float" not in kind and name not in unbounded,
            )
            for value in [float("nan"), float("inf"), *[-1] * (not signed), *[10**15] * sizes]:
                with pytest.raises(UsageError):
                    resolve({"env": "", "model": model, name: value})
    assert len(seen) > 60
