"""Atari, Slurm, the dashboards and containers."""

import json
import math
import os
import signal
import struct
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import log_rows

from torchbeast_ext import UsageError
from torchbeast_ext.envs import atari
from torchbeast_ext.envs.factory import make_env
from torchbeast_ext.envs.ids import find_spec
from torchbeast_ext.errors import TrainingError
from torchbeast_ext.runtime import threads
from torchbeast_ext.sweeps import pool, slurm
from torchbeast_ext.system import cores

AWKWARD = 'top 5%accuracy "it\'s" %j\\n'
on_slurm = pytest.mark.skipif(not os.environ.get("TEST_SLURM"), reason="TEST_SLURM=1 lets it submit jobs")


def own_game(limit=None, **kwargs):
    spec = gym.envs.registration.EnvSpec("Own-v0", atari.ENTRY_POINT, max_episode_steps=limit)
    spec.kwargs = {"game": "pong", **kwargs}
    return make_env(spec, [], None)


def frames_in_a_step(env):
    return -env.reset(seed=0)[1]["frame_number"] + env.step(0)[-1]["frame_number"]


@pytest.mark.parametrize("name", ["ALE/Asteroids-v5", "Asteroids-v0", "Asteroids-v4", "AsteroidsNoFrameskip-v4"])
def test_every_atari_id_pools_the_last_two_of_four_frames(name):
    """Asteroids draws its rocks and its ship on alternate frames."""
    env = make_env(find_spec(name), [], None)
    raw = gym.make("ALE/Asteroids-v5", frameskip=1, repeat_action_probability=0.0)
    expected = gym.wrappers.AtariPreprocessing(raw, frame_skip=4)
    env.reset(seed=0), expected.reset(seed=0)
    for _ in range(20):
        np.testing.assert_array_equal(env.step(0)[0][-1], expected.step(0)[0])
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == (0 if name.endswith("v4") else 0.25)


@pytest.mark.parametrize(
    ("kwargs", "skips", "shape"),
    [
        ({}, [4], (4, 84, 84)),
        ({"frameskip": 3}, [3], (4, 84, 84)),
        ({"frameskip": (6, 8)}, [6, 7], (4, 84, 84)),
        ({"obs_type": "ram", "frameskip": 1}, [4], (128,)),
    ],
)
def test_a_registration_keeps_its_own_skip_and_ram(kwargs, skips, shape):
    env = own_game(**kwargs)
    assert frames_in_a_step(env) in skips
    assert env.step(0)[0].shape == shape


@pytest.mark.parametrize(("frameskip", "limit"), [(4, 10), (1, 40)])
def test_an_atari_time_limit_lasts_as_long_as_registered(frameskip, limit):
    env = own_game(limit, frameskip=frameskip)
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(10)] == [False] * 9 + [True]


def test_a_plain_atari_id_finds_ale():
    code = "from torchbeast_ext.envs.ids import find_spec; find_spec('Pong-v4')"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["Pong-v4", "PongNoFrameskip-v0", "ALE/Pong-v5", "MiniGrid-Nothing-v0"])
def test_without_ale_an_atari_id_names_the_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(gym.registry, name, raising=False)
    with pytest.raises(UsageError) as error:
        find_spec(name)
    assert (".[atari]" in str(error.value)) == ("Pong" in name)


# One job at a time on Slurm 22.05, in a hidden partition of the cluster "far".
STAND_INS = {
    "sbatch": """
        SLURM_JOB_ID=7 bash "$1" >/dev/null 2>&1 &
        echo Submitted batch job 7 on cluster far""",
    "srun": """
        export CPUS=1
        while [[ $1 == --* ]]; do
            case $1 in --cpus-per-task=*) CPUS=${1#*=} ;; --output | --error) shift ;; esac
            shift
        done
        "$@"
        cd "${@: -1}" && mv 7_0_result.pkl "$STATE/result"
        pwd >"$STATE/folder"
        touch "$STATE/ended" """,
    "squeue": """
        [[ " $* " == *" --all "* && " $* " == *" --clusters=far "* && -z $SQUEUE_PARTITION ]] || exit 0
        if [[ ! -e $STATE/ended ]]; then echo CLUSTER: far; echo 7; exit; fi
        echo >>"$STATE/polls"
        if (($(wc -l <"$STATE/polls") == LAG)); then mv "$STATE/result" "$(<"$STATE/folder")/7_0_result.pkl"; fi""",
    "scancel": 'echo "$@" >"$STATE/cancelled"',
}


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Makes one call on the stand-ins. Its result shows at the poll numbered LAG after its end."""
    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    for name, value in {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STATE": str(tmp_path), "LAG": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(slurm, "SECONDS_BETWEEN_POLLS", 0.01)

    def submit(savedir="runs", tick=lambda: None):
        options = {"clusters": "far", "cpus-per-task": 3}
        return dict(slurm.call_each([partial(os.getenv, "CPUS")], 1, tick, options, tmp_path / savedir / ".slurm"))[0]

    return submit


def test_slurm_finds_a_hidden_job_and_its_late_result_under_any_path(submit, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    monkeypatch.setenv("LAG", "12")
    assert submit(AWKWARD) == "3"


def test_slurm_gives_up_on_a_result_that_never_comes(submit, monkeypatch):
    monkeypatch.setenv("LAG", "0")
    assert "the job 7 ended without a result" in str(submit())


def test_slurm_cancels_on_the_jobs_cluster(submit, tmp_path, monkeypatch):
    monkeypatch.setenv("LAG", "0")
    with pytest.raises(KeyboardInterrupt):
        submit(tick=lambda: (tmp_path / "ended").exists() and signal.raise_signal(signal.SIGINT))
    assert (tmp_path / "cancelled").read_text() == "--clusters=far --name=torchbeast_ext 7\n"


@on_slurm
@pytest.mark.parametrize("savedir", ['it\'s a "name" #1', AWKWARD])
def test_on_slurm_a_job_has_its_cores_and_its_logs_under_any_path(savedir, tmp_path):
    calls = [partial(os.sched_getaffinity, 0)] * 2
    outcomes = slurm.call_each(calls, None, lambda: None, {"cpus_per_task": 2}, tmp_path / savedir / ".slurm")
    assert [len(affinity) >= 2 for _, affinity in outcomes] == [True, True]
    assert len(list(tmp_path.glob("**/.slurm/*_log.out"))) == 2


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    module = pytest.importorskip("wandb")
    yield module
    module.teardown()


def sent_to_wandb(folder):
    """The rows and the exit codes in a folder's offline records, which are in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    rows, codes = [], []
    for path in sorted(folder.glob("wandb/offline-*/*.wandb"), key=os.path.getmtime):
        data, at, parts = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            _, length, kind = struct.unpack_from("<IHB", data, at)
            parts, at = parts + data[at + 7 : at + 7 + length], at + 7 + length
            at += -at % 2**15 if -at % 2**15 < 7 else 0
            if kind in (1, 4):  # a whole record, or its last part
                record, parts = Record.FromString(parts), b""
                if items := record.history.item:
                    rows.append({item.key or item.nested_key[0]: json.loads(item.value_json) for item in items})
                codes += [record.exit.exit_code] if record.HasField("exit") else []
    return rows, codes


def losses(rows):
    return [(int(row["step"]), pytest.approx(float(row["total_loss"]))) for row in rows]


@pytest.mark.parametrize("fault", [lambda: 1 / 0, partial(signal.raise_signal, signal.SIGINT)])
def test_wandb_shows_a_failed_or_interrupted_run_as_such(fault, wandb, train, tmp_path):
    hook = torch.nn.modules.module.register_module_forward_hook
    with (
        hook(lambda *_: fault() if (tmp_path / "x" / "logs.csv").exists() else None),
        pytest.raises((ZeroDivisionError, TrainingError, KeyboardInterrupt)),
    ):
        train(wandb="p", xpid="x")
    wandb.teardown()
    assert sent_to_wandb(tmp_path / "x")[1] == [1]


@pytest.mark.parametrize("variables", [{}, {"WANDB_SWEEP_ID": "search", "WANDB_RUN_ID": "trial"}])
def test_wandb_leaves_the_callers_run_alone(variables, wandb, train, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with wandb.init(dir=tmp_path, settings=wandb.Settings(console="off", x_disable_meta=True)) as own:
        folder = train(wandb="p").path
        assert wandb.run is own
        own.log({"mine": 1})
    assert wandb.setup().settings.sweep_id == variables.get("WANDB_SWEEP_ID")
    wandb.teardown()
    assert [row.get("mine") for row in sent_to_wandb(tmp_path)[0]] == [1]
    rows, codes = sent_to_wandb(folder)
    assert (losses(rows), codes) == (losses(log_rows(folder)), [0])


def test_the_dashboards_have_each_row_once_however_a_run_is_resumed(wandb, train):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = train(xpid="x", total_steps=128, tensorboard=True).path  # W&B lacks this row
    old = (folder / "model.tar").read_bytes()
    for total_steps in (512, 256, 640):
        (folder / "model.tar").write_bytes(old)  # as if the run had died before it saved again
        train(xpid="x", resume=True, wandb="p", total_steps=total_steps)
        wandb.teardown()
    steps = [128, 256, 384, 512, 640]
    rows = sent_to_wandb(folder)[0]
    assert [row["step"] for row in rows] == steps
    assert losses(rows[:1]) == losses(log_rows(folder)[:1])
    assert [event.step for event in EventAccumulator(str(folder)).Reload().Scalars("total_loss")] == steps


V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b:c", {"a/cpu.max": "100000 50000", "a/b:c/cpu.max": "800000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "max 100000", "a/b/cpu.max": "50000 100000"}, 0.5),
        ("3:memory:/\n2:cpu,cpuacct:/docker/1\n0::/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("2:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_quota_of_either_kind_of_cgroup(memberships, files, expected, tmp_path):
    for name, text in (files | ({"memberships": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.quota(tmp_path, tmp_path / "memberships") == expected


@pytest.mark.skipif(cores.capacity() < 2 or sys.platform != "linux", reason="it needs two cores, and affinities")
def test_a_quota_limits_jobs_and_threads_but_pins_none(monkeypatch):
    usable, large = cores.usable_cores(), torch.nn.Linear(1, threads.LARGE_POLICY)
    assert threads.suitable_threads(large) > 1
    monkeypatch.setattr(cores, "ALLOWED_FRACTION", 1 / len(usable))
    assert threads.suitable_threads(large) == 1
    assert [sorted(share) for _, share in pool.call_each([partial(os.sched_getaffinity, 0)] * 2)] == [usable] * 2
