"""Two learners under a real `torchrun`, on gloo."""

import json
import signal

import pytest
import torch
from conftest import SMALL
from support import assert_same_run, log_rows, meta, run, saved, start, wait_for

import torchbeast_ext
from torchbeast_ext.config.registry import METHODS

TORCHRUN = "torch.distributed.run"
TWO = [
    "--nproc-per-node",
    2,
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
    "-m",
]


def test_replicas_stay_equal_and_resume(tmp_path):
    runs = []
    for model in METHODS:
        settings = SMALL | {
            "model": model,
            "savedir": str(tmp_path),
            "resume": True,
            "env": "MiniGrid-Empty-Random-5x5-v0",
        }
        settings |= {"policy_lag": len(model) % 2} | ({"teacher_batch_size": 4} if model == "amigo" else {})
        parts = settings | {"xpid": f"{model}-parts"}
        runs += [settings | {"xpid": model}, parts | {"total_steps": 256}, parts]
    run(*TWO, "replica_script", json.dumps(runs), module=TORCHRUN)
    for model in METHODS:
        (first, seen), (second, also_seen) = (torch.load(tmp_path / f"{model}-{rank}.pt") for rank in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert seen.shape[1] == 4
        assert not torch.equal(seen, also_seen)
        assert [row["step"] for row in log_rows(tmp_path / model)] == [str(128 * n) for n in range(1, 6)]
        assert_same_run(tmp_path / model, tmp_path / f"{model}-parts")
    assert torchbeast_ext.load(tmp_path / "csg").evaluate(2).episodes == 2
    with pytest.raises(torchbeast_ext.UsageError, match="has 2 learners"):
        torchbeast_ext.train(savedir=tmp_path, xpid="scout", resume=True, total_steps=1000)


def test_two_learners_learn_in_one_folder_and_save_on_a_signal(tmp_path):
    flags = ["torchbeast_ext", "train", "--env", "MiniGrid-Empty-Random-5x5-v0", "--savedir", tmp_path]
    process, folder = start(*TWO, *flags, "--total_steps", 10**8, module=TORCHRUN), tmp_path / "latest"
    wait_for(lambda: (folder / "logs.csv").exists() and len(log_rows(folder)) > 30, process)
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=60)
    assert saved(folder)["frames"] == int(log_rows(folder)[-1]["step"])
    out, _ = run(*TWO, *flags, "--xpid", "latest", "--resume", "--stop_at_return", 0.9, module=TORCHRUN)
    assert out == f"{folder.resolve()}\n"
    assert meta(folder)["successful"]
    assert len(list(tmp_path.iterdir())) == 2
