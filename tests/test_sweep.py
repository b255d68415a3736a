import json
import logging
import os
import signal
import subprocess
import sys
import tarfile

import psutil
import pytest
from conftest import SMALL
from released_runs import TINY
from support import ENVIRONMENT, TESTS, assert_same_run, log_rows, meta, run, saved, start, wait_for

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.config.config_file import read_config
from torchbeast_ext.sweeps import folders, grid

ENV = SMALL["env"]
FLAGS = ["--num_envs", 8, "--unroll_length", 16, "--hidden_size", 16]


def test_a_method_skips_the_settings_that_it_lacks():
    case = {"env": ENV, "model": ["vanilla", "ride"], "intrinsic_reward_coef": [0.1, 1], "total_frames": 5}
    points = grid.expand(grid.cases_of(case))
    assert [point.name.removeprefix(f"{ENV},") for point in points] == [
        "impala,seed=0",
        "ride,intrinsic_reward_coef=0.1,seed=0",
        "ride,intrinsic_reward_coef=1.0,seed=0",
    ]
    assert [line for line in grid.notices_for(points) if "skips" in line] == [
        "impala has no intrinsic_reward_coef, so it skips that."
    ]


def test_names_are_plain_and_distinct():
    names = [point.name for point in grid.expand([{"env": ["a/b", "a b", "a_b", "a" * 300, "a" * 301, "$HOME"]}])]
    assert len(set(names)) == 6
    assert all(len(name) < 140 and not set(name) & set("/ $") for name in names)


def plan(savedir, **settings):
    """The name of each run's folder, and whether it is finished."""
    paths, begun = folders.assign(grid.expand([SMALL | {"savedir": str(savedir)} | settings]))
    return [(path.name, p in begun and folders.is_finished(path, begun[p], p.settings)) for p, path in paths.items()]


def test_a_sweep_finds_its_runs_by_their_settings(train, tmp_path):
    train(xpid="first")
    (same, other) = plan(tmp_path, learning_rate=[0.002, 0.001], policy="mirror")
    assert same == ("first", True)
    assert other == (
        f"{ENV},scout,hidden_size=16,learning_rate=0.001,num_envs=8,policy=mirror,unroll_length=16,seed=0",
        False,
    )
    assert [done for _, done in plan(tmp_path, total_steps=[128, 640])] == [False, True]

    ((name, _),) = plan(tmp_path, seed=1)
    train(xpid=name, seed=2)
    assert plan(tmp_path, seed=[1, 2]) == [(f"{name},2", False), (name, True)]


def test_what_is_finished_follows_the_budget_and_the_goal(train, tmp_path):
    task = {"env": "MiniGrid-Empty-5x5-v0", "total_steps": 8192}
    stopped = train(**task, stop_at_return=0.1, xpid="x")
    assert stopped.frames < 8192
    for more, done in [
        ({"stop_at_return": 0.1, "total_steps": 10**6}, True),
        ({"stop_at_return": 0.05}, True),
        ({"stop_at_return": 0.99}, False),
        ({"total_steps": stopped.frames}, True),
        ({}, False),
    ]:
        assert plan(tmp_path, **task | more) == [("x", done)], more
    assert list(torchbeast_ext.sweep(**SMALL | task, savedir=tmp_path)) == [stopped.path]
    assert meta(stopped)["final"]["frames"] == 8192

    (stopped.path / "meta.json").write_text(interrupted := json.dumps(meta(stopped) | {"successful": False}))
    assert plan(tmp_path, **task) == [("x", False)]
    torchbeast_ext.sweep(**SMALL | task | {"total_steps": 4000}, savedir=tmp_path)
    assert (stopped.path / "meta.json").read_text() == interrupted


def test_a_sweep_keeps_the_runs_of_an_earlier_release(tmp_path, caplog):
    with tarfile.open(TESTS / "format-1" / "tiny.tar.xz") as archive:
        archive.extractall(tmp_path, [entry for entry in archive if entry.name.startswith("count/")], filter="data")
    with caplog.at_level(logging.INFO, "torchbeast_ext"):
        assert list(torchbeast_ext.sweep(**TINY, model="count", savedir=tmp_path)) == [tmp_path / "count"]
    assert all(words in caplog.text for words in ("1 are finished already", "1 of them come from another release"))

    (point,) = grid.expand([TINY | {"model": "count", "savedir": str(tmp_path)}])
    older = meta(folder := (tmp_path / "count").rename(tmp_path / point.name))
    older["args"]["entropy_cost"] /= 2  # as if the default had changed since
    (folder / "meta.json").write_text(json.dumps(older))
    assert folders.assign([point])[0] == {point: folder}


def test_a_sweep_is_refused_once_the_users_code_has_changed(tmp_path):
    plugin, config = tmp_path / "mine.py", tmp_path / "sweep.toml"
    code = "import torchbeast_ext, torchbeast_ext.bonuses.count as c\nclass Mine(c.Count):\n    scale = 1\n"
    plugin.write_text(code + "torchbeast_ext.register_method('mine', Mine)\n")
    config.write_text(f'env = "{ENV}"\nplugin = "mine.py"\nmodel = "mine"\ncount_key = "position"\ntotal_steps = 1e6\n')
    command = ["sweep", "--config", config, "--savedir", tmp_path / "runs", *FLAGS, "--total_steps", 1]
    made = run(*command, "--seed", 1, "--seed", 2, "--jobs", 1)[0].splitlines()
    assert [(meta(f)["args"]["seed"], meta(f)["final"]["frames"]) for f in made] == [(1, 128), (2, 128)]
    plugin.write_text(plugin.read_text().replace("scale = 1", "scale = 22"))
    assert "your own parts changed since" in run(*command, "--seed", 1, 3, expect=2)[1]
    assert len(list((tmp_path / "runs").glob("Mini*"))) == 2


def test_a_configs_cases_lie_over_its_shared_settings_and_under_the_flags(tmp_path):
    text = """env = "E"\nseed = [1, 2]\nepochs = 3\ntotal-frames = 9\nabout = { paper = "ours" }
[[case]]\nmodel = ["rnd", "ride"]\nseed = 7\n[[case]]\nepochs = 4\ntotal_steps = 8\nabout = { label = "x" }\n"""
    (tmp_path / "a.toml").write_text(text, "utf-8-sig")
    points = grid.expand(grid.cases_of({"total_frames": 5}, tmp_path / "a.toml"))
    assert [(s.model, s.seed, s.epochs, s.total_steps) for s in (point.settings for point in points)] == [
        ("rnd", 7, 3, 5),
        ("ride", 7, 3, 5),
        ("scout", 1, 4, 5),
        ("scout", 2, 4, 5),
    ]
    assert points[-1].about == {"paper": "ours", "label": "x"}


def test_a_runs_meta_repeats_it_through_polybeast(train, tmp_path):
    first = train(model="oneride", seed=3)
    assert not read_config(first.path / "meta.json").keys() & {"savedir", "xpid", "resume"}
    (again,) = torchbeast_ext.sweep(config=first, savedir=tmp_path / "again", polybeast=True)
    assert_same_run(first, again)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", None, "cannot read"),
        ("a.toml", "env = E", "not TOML in UTF-8: Invalid value .at line 1"),
        ("a.toml", "model = 3", "model must be text"),
        ("a.toml", "[train]\nseed = 1", "outside any"),
        ("a.toml", "[case]\nseed = 1", "each case must be"),
        ("a.toml", "total_steps = 1\ntotal_frames = 2", "total_steps twice"),
        ("meta.json", '{"args": {}}', "not the meta.json of a run"),
        ("meta.json", '{"format_version": 2, "args": {"plugin": ["theirs.py"]}}', "from its own folder"),
    ],
)
def test_a_bad_config_says_why(tmp_path, name, text, message):
    (tmp_path / "theirs.py").touch()
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / name)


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
    begun = list(tmp_path.glob("Mini*"))
    assert len(begun) == 2
    assert all(saved(folder)["frames"] == int(log_rows(folder)[-1]["step"]) for folder in begun)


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
tb.train(**task)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=ENVIRONMENT)
    assert "\\begin{tabular}{llrr" in done.stdout, done.stderr
    assert "defaults differ in epochs, discounting, intrinsic_reward_coef, normalise_bonus." in done.stderr
    assert all(words in done.stderr for words in ("[2/2]", "Unequal epochs", "Finished after"))
