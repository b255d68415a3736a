"""Real servers and learners, in processes of their own."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import grpc
import gymnasium as gym
import numpy as np
import psutil
import pytest
import upstream_peer as peer
from minigrid.wrappers import ImgObsWrapper
from support import ENVIRONMENT, ROOT, assert_same_run, log_rows, meta, run, saved, start, wait_for

import torchbeast_ext
from torchbeast_ext import TrainingError, UsageError
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.remote import sources
from torchbeast_ext.remote.protocol import messages
from torchbeast_ext.runtime import loop

ENV = "MiniGrid-MultiRoom-N2-S4-v0"
SMALL = {"num_envs": 8, "unroll_length": 16, "hidden_size": 16}
FLAGS = [word for name, value in SMALL.items() for word in (f"--{name}", value)]


@contextmanager
def socket_folder():
    """pytest's own folders are too long for a socket's path."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def sockets():
    with socket_folder() as folder:
        yield folder


@contextmanager
def serving(basename, *flags, **options):
    process = start("--pipes_basename", basename, *flags, module="torchbeast_ext.polybeast_env", **options)
    try:
        assert "Serving" in (line := process.stderr.readline()), line
        yield process
    finally:
        process.terminate()
        process.communicate(timeout=60)


@pytest.fixture(scope="module")
def compiled():
    with socket_folder() as folder, serving(f"unix:{folder}/env", "--env", ENV, "--num_servers", 1):
        yield f"unix:{folder}/env"


def learn(basename, savedir, patience=20, **given):
    """What `polybeast_learner` does, in this process."""
    source = sources.connect([basename], None, given, 1, patience)
    given.pop("num_actions", None)
    return loop.train(SMALL | {"savedir": savedir, "total_steps": 640} | given | source.settings, source=source)


def free_port():
    with socket.socket() as one, socket.socket() as other:
        one.bind(("127.0.0.1", 0))
        try:
            other.bind(("127.0.0.1", one.getsockname()[1] + 1))
        except (OSError, OverflowError):
            return free_port()
        return one.getsockname()[1]


def logging(folder):
    return lambda: (folder / "logs.csv").exists() and len(log_rows(folder)) > 2


def assert_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("model", METHODS)
def test_every_method_makes_the_same_run_as_in_one_process(compiled, train, tmp_path, model):
    assert_same_run(learn(compiled, tmp_path, model=model), train(model=model))


def test_levels_lag_and_evaluation_cross_the_wire_and_a_run_moves_between_launchers(compiled, train, tmp_path):
    settings = {"preset": "thesis", "num_levels": 3, "ignore_wins": True, "eval_interval": 256, "eval_episodes": 3}
    assert_same_run(learn(compiled, tmp_path, **settings, xpid="x"), train(**settings))
    torchbeast_ext.train(savedir=tmp_path, xpid="x", resume=True, total_steps=768)
    assert_same_run(
        learn(compiled, tmp_path, xpid="x", resume=True, total_steps=896), train(**settings, total_steps=896)
    )


def test_more_episodes_than_one_message_holds_are_restored(compiled, train, tmp_path):
    wide = {"num_envs": 600, "batch_size": 600, "unroll_length": 2}
    train(**wide, xpid="x", total_steps=1200)
    assert_same_run(
        learn(compiled, tmp_path, **wide, xpid="x", resume=True, total_steps=3600), train(**wide, total_steps=3600)
    )


def test_gymnasium_servers_share_the_batch_over_tcp(train, tmp_path):
    """Its time-outs bootstrap, from last observations that must cross the wire."""
    basename, task = f"127.0.0.1:{free_port()}", {"model": "ride", "env": "toys:Clock-v0", "wrapper": ["toys:Doubled"]}
    with serving(basename, "--env", task["env"], "--wrapper", "toys:Doubled", "--num_servers", 2):
        assert_same_run(learn(basename, tmp_path, model="ride"), train(**task))
        for given, message in [
            ({"num_actors": 3}, "has 2 servers"),
            ({"env": ENV}, "the servers have 'toys:Clock-v0'"),
            ({"num_actions": 6}, "the servers have 2"),
            ({"model": "cbet", "change": "panorama"}, "needs the panorama"),
        ]:
            with pytest.raises(UsageError, match=message):
                learn(basename, tmp_path, **given)
        assert (
            "in use"
            in run("--pipes_basename", basename, "--env", "Mock", module="torchbeast_ext.polybeast_env", expect=2)[1]
        )


def test_upstreams_client_drives_our_server(compiled):
    with peer.client(f"{compiled}.0") as exchange:
        first = exchange()
        steps = [exchange(peer.action(0)) for _ in range(41)]  # it turns on the spot until the limit of 40 steps
        exchange.half_close()
        assert exchange.call.code() == grpc.StatusCode.OK
    assert [first[number] for number in (2, 3, 4, 5)] == [0, 1, 0, 0]
    assert peer.leaf(first[1]).shape == (7, 7, 3)
    assert first[1] == steps[3][1] != steps[0][1]
    assert [(step[3], step[4]) for step in steps[-3:]] == [(0, 39), (1, 40), (0, 1)]
    assert all(step.keys() == {1, 2, 3, 4, 5} for step in steps)


def test_a_malformed_message_ends_its_stream_and_nothing_else(compiled):
    def command(**fields):
        return messages.Command(**fields).SerializeToString()

    opening, batch = command(open={"num_envs": 2}), "/rpcenv.RPCEnvServer/StreamingBatch"
    faults = [
        (peer.METHOD, None, peer.action(7), "from 0 to 6"),
        (peer.METHOD, None, peer.field(2, peer.nest(np.float32(1))), "whole numbers"),
        (peer.METHOD, None, b"\xff\xff", "not a valid Action"),
        (peer.METHOD, None, bytes(2**21), "larger than max|Cancel|CANCEL"),
        (batch, opening, command(actions=bytes(15)), "15 bytes"),
        (batch, opening, command(actions=np.array([0, -1]).tobytes()), "from 0 to 6"),
        (batch, b"", command(open={"num_envs": 2**31}), "must open with"),
        (batch, b"", command(open={"num_envs": 1, "extras": ["secrets"]}), "extras must be"),
    ]
    with peer.client(f"{compiled}.0") as bystander:
        bystander()
        for count, (method, first, fault, message) in enumerate(faults, 1):
            with peer.client(f"{compiled}.0", method) as exchange:
                if first != b"":
                    exchange(first)
                with pytest.raises(grpc.RpcError, match=message):
                    exchange(fault)
            assert bystander(peer.action(0))[4] == count


@pytest.mark.parametrize(
    ("data", "words"), [(b"\0\xff\xff\xff\xff", b"the limit is"), (b"\0\1\0\0\0\xff", b"not a valid")]
)
def test_the_direct_socket_checks_its_messages_too(compiled, data, words):
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(compiled.removeprefix("unix:") + ".0.direct")
        link.sendall(data)
        with link.makefile("rb") as incoming:
            assert words in incoming.read()


def test_a_socket_is_private_and_is_not_taken_over(compiled):
    path = Path(compiled.removeprefix("unix:") + ".0")
    err = run(
        "--pipes_basename",
        compiled,
        "--env",
        "Mock",
        "--num_servers",
        2,
        module="torchbeast_ext.polybeast_env",
        expect=2,
    )[1]
    assert "is in use" in err
    assert {p.name: stat.S_IMODE(p.stat().st_mode) for p in path.parent.iterdir()} == {
        "env.0": 0o600,
        "env.0.direct": 0o600,
    }
    assert sources.connect([compiled], None, {}, 1, 1).settings["env"] == ENV


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_another_users_socket_is_not_trusted(sockets):
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(f"{sockets}/env.0")
        os.chown(f"{sockets}/env.0", 12345, -1)
        with pytest.raises(UsageError, match="another user"):
            sources.connect([f"unix:{sockets}/env"], None, {}, 1, 1)


class Nested(gym.ObservationWrapper):
    def observation(self, observation):
        return {"symbol": (np.eye(3, dtype=np.float32)[observation], np.int32(7)), "flag": np.array([True])}


def cue():
    return gym.wrappers.TransformAction(Nested(gym.make("toys:CueDiscrete-v0").unwrapped), lambda a: a + 5, None)


def empty_room():
    return ImgObsWrapper(gym.make("MiniGrid-Empty-5x5-v0"))


def test_our_learner_trains_from_upstreams_servers(sockets, tmp_path):
    basename, budget = f"unix:{sockets}/old", {"num_actors": 2, "total_steps": 30_000}
    with peer.server([f"{basename}.0", f"{basename}.1"], cue):
        assert learn(basename, tmp_path, **budget, model="rnd", num_actions=2, stop_at_return=0.9).reached_return
    with peer.server([f"{basename}.0", f"{basename}.1"], empty_room):
        budget["env"] = "MiniGrid-Empty-5x5-v0"
        assert (
            torchbeast_ext.load(learn(basename, tmp_path, **budget, stop_at_return=0.8)).evaluate(10).mean_return > 0.7
        )
        for given, message in [
            ({"model": "oneride"}, "needs: grid. --count_key observation"),
            ({"model": "cbet"}, "needs: panorama"),
            ({"num_levels": 2}, "needs: fixed levels"),
            ({"env": "CartPole-v1"}, r"the servers send symbols frames of shape \(7, 7, 3\)"),
        ]:
            with pytest.raises(UsageError, match=message):
                learn(basename, tmp_path / "refused", **budget | given)
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("frame", [np.full((7, 7, 3), 200, np.uint8), np.zeros((7, 7), np.uint8)])
def test_a_bad_frame_from_a_server_ends_the_run_with_a_checkpoint(sockets, tmp_path, frame):
    def spoil(data, count):
        return data if count < 40 else peer.step(frame, 0, False, 1, 0)

    with peer.server([f"unix:{sockets}/old.0"], empty_room, spoil), pytest.raises(TrainingError, match="malformed"):
        learn(f"unix:{sockets}/old", tmp_path, env="MiniGrid-Empty-5x5-v0", num_actors=1, xpid="x")
    assert saved(tmp_path / "x")["frames"] == 256


def test_no_server_is_reported(sockets, tmp_path):
    with pytest.raises(TrainingError, match="no server answers at unix:"):
        learn(f"unix:{sockets}/env", tmp_path)


def both(sockets, tmp_path, *more):
    flags = ["--pipes_basename", f"unix:{sockets}/env", "--env", ENV, *FLAGS, "--savedir", tmp_path, "--xpid", "x"]
    return [*flags, "--model", "oneride", *more]


def servers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    ("number", "message"), [(signal.SIGKILL, "has gone"), (signal.SIGSTOP, "not answered for 2 s")]
)
@pytest.mark.parametrize("tcp", [False, True])
def test_a_lost_server_ends_the_run_with_a_checkpoint(sockets, tmp_path, number, message, tcp):
    more = ["--pipes_basename", f"127.0.0.1:{free_port()}"] * tcp
    process = start(*both(sockets, tmp_path, "--server_timeout", 2, *more), module="torchbeast_ext.polybeast")
    wait_for(logging(tmp_path / "x"), process)
    (server,) = servers_of(process)
    server.send_signal(number)
    err = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in err) == (1, False)
    assert message in err
    assert_gone([server])
    assert not list(sockets.iterdir())
    frames = saved(tmp_path / "x")["frames"]
    assert frames == int(log_rows(tmp_path / "x")[-1]["step"])
    if tcp:
        return
    resumed = ["--savedir", tmp_path, "--xpid", "x", "--resume", "--total_steps", frames + 256]
    run(*resumed, module="torchbeast_ext.polybeast")
    assert [int(row["step"]) for row in log_rows(tmp_path / "x")] == list(range(128, frames + 257, 128))


@pytest.mark.parametrize(("number", "group"), [(signal.SIGINT, True), (signal.SIGTERM, True), (signal.SIGKILL, False)])
def test_nothing_is_left_after_a_signal(sockets, tmp_path, number, group):
    flags = both(sockets, tmp_path, "--engine", "gymnasium", "--num_actors", 2)
    process = start(*flags, module="torchbeast_ext.polybeast", start_new_session=True)
    wait_for(logging(tmp_path / "x"), process)
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(servers_of(process)) == len(list(sockets.glob("env.?"))) == 2
    (os.killpg if group else os.kill)(process.pid, number)
    err = process.communicate(timeout=60)[1]
    assert_gone(children)
    assert not list(sockets.iterdir())
    assert "Traceback" not in err
    if group:
        assert process.returncode == 128 + number
        assert saved(tmp_path / "x")["frames"] == int(log_rows(tmp_path / "x")[-1]["step"])


def test_upstreams_command_line(tmp_path):
    line = "--env Mock --num_actors 2 --total_steps 8 --batch_size 2 --unroll_length 2 --num_actions 6 --use_lstm"
    flags = f"{line} --num_inference_threads 2 --write_profiler_trace --disable_cuda --savedir .".split()
    run(*flags, module="torchbeast_ext.polybeast", cwd=tmp_path)
    expected = {"model": "impala", "learner": "vtrace", "policy": "resnet", "lr_horizon": 8, "epsilon": 0.01}
    assert meta(tmp_path / "latest")["args"].items() >= expected.items()
    assert list(tmp_path.glob("chrome-*.trace.gz"))
    assert "unknown flag" in run("--num_actros", 2, module="torchbeast_ext.polybeast", expect=2)[1]


def test_the_launcher_script(tmp_path, sockets):
    environment = ENVIRONMENT | {"TMPDIR": str(sockets), "VIRTUAL_ENV": sys.prefix}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    for env, code in [(ENV, 0), ("NoSuchTask-v0", 2)]:
        command = [
            ROOT / "run_scripts" / "polybeast.sh",
            env,
            "--model",
            "scout",
            "--total_steps",
            "1",
            "--savedir",
            tmp_path,
        ]
        assert subprocess.run(command, env=environment, capture_output=True, timeout=120).returncode == code
        assert not [path for path in sockets.iterdir() if path.name.startswith("tmp.")]
    assert meta(tmp_path / "latest")["args"]["env"] == ENV


def certificates(folder, host):
    """The flags of a server at `host`, of its learner, and of a stranger whom another authority signed."""

    def make(name, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={name}", *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return [
            "--tls_cert",
            folder / f"{name}.pem",
            "--tls_key",
            folder / f"{name}.key",
            "--tls_ca",
            folder / "ca.pem",
        ]

    make("ca")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    return make("server", *signed, "-addext", f"subjectAltName=IP:{host}"), make("learner", *signed), make("stranger")


@pytest.fixture
def two_hosts():
    """Two network namespaces, with one link between them and none to anywhere else. Yields their command prefixes."""
    names = [f"tbx-{uuid.uuid4().hex[:8]}" for _ in range(2)]

    def ip(line):
        return subprocess.run(["ip", *line.split()], capture_output=True, text=True)

    with ExitStack() as stack:
        for name in names:
            if not shutil.which("ip") or ip(f"netns add {name}").returncode:
                pytest.skip("making network namespaces needs iproute2 and root")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}").check_returncode()
        for number, name in enumerate(names, 1):
            ip(f"-n {name} address add 192.0.2.{number}/24 dev wire").check_returncode()
            ip(f"-n {name} link set wire up").check_returncode()
        yield [["ip", "netns", "exec", name] for name in names]


def test_a_run_across_two_hosts_over_tls(two_hosts, train, tmp_path):
    server, learner, stranger = certificates(tmp_path, "192.0.2.1")
    with serving("192.0.2.1:5000", "--env", ENV, "--num_servers", 1, *server, prefix=two_hosts[0]):
        flags = [
            "--pipes_basename",
            "192.0.2.1:5000",
            "--model",
            "scout",
            *FLAGS,
            "--total_steps",
            640,
            "--savedir",
            tmp_path,
        ]
        options = {"module": "torchbeast_ext.polybeast_learner", "prefix": two_hosts[1]}
        assert "no server answers" in run(*flags, *stranger, "--connect_timeout", 1, **options, expect=1)[1]
        run(*flags, *learner, "--xpid", "x", **options)
    assert_same_run(tmp_path / "x", train())
