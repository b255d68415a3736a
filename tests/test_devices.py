import json

import pytest
import torch
from support import log_rows, meta, run

import torchbeast_ext
from torchbeast_ext.config.registry import METHODS

SMALL = {"env": "MiniGrid-DoorKey-Rand-5x5-v0", "num_envs": 4, "unroll_length": 8, "hidden_size": 8, "epochs": 1}
CASES = {model: {"model": model} for model in METHODS} | {
    "amigo": {"model": "amigo", "teacher_batch_size": 1},
    "thesis": {"preset": "thesis", "use_fullobs_intrinsic": True},
    "csg-paper": {"preset": "csg-paper", "gan_hidden_size": 8},
    "amigo-paper": {"preset": "amigo-paper"},
    "agac-paper": {"preset": "agac-paper"},
    "attention": {"model": "csg", "policy": "attention"},
    "fields": {"model": "e3b*rnd", "env": "toys:Errand-v0", "bonus_discounting": 0.9, "use_lstm": True},
    "imitation": {"env": "MiniGrid-Empty-5x5-v0", "use_lstm": True, "policy_lag": 1, "reward_clipping": "scale"},
    "own bonus": {"model": "own_parts:Wary"},
    "theirs": {"model": "impala", "policy": "toys:UpstreamStyleNet"},
    "pixels": {"preset": "polybeast", "model": "rnd", "env": "toys:CuePixels-v0", "use_lstm": True},
}


def losses(folder):
    return [float(value) for row in log_rows(folder) for name, value in row.items() if name.endswith("_loss")]


def test_every_method_computes_the_same_on_another_device_and_moves_between_them(tmp_path):
    common = SMALL | {"savedir": str(tmp_path), "bfloat16": False}
    runs = [common | case | {"xpid": name, "devices": ["cuda", "cpu", "cuda"]} for name, case in CASES.items()]
    run(json.dumps([*runs, common | {"xpid": "auto", "devices": ["auto"]}]), module="far_device")
    assert meta(tmp_path / "auto")["args"]["device"] == "cpu"  # the stand-in is slow
    for name, case in CASES.items():
        assert torch.load(tmp_path / name / "model.tar", weights_only=True)["frames"] == 96
        plain = torchbeast_ext.train(**common | case, total_steps=32 if name in ("pixels", "fields", "theirs") else 96)
        assert losses(tmp_path / name)[: len(losses(plain))] == pytest.approx(losses(plain), rel=2e-3, abs=2e-4), name


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused(train):
    assert meta(train(preset="thesis", hidden_size=256))["args"]["device"] == "cpu"
    with pytest.raises(torchbeast_ext.UsageError, match="needs a GPU"):
        train(device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", CASES)
def test_on_a_gpu(tmp_path, name):
    settings = SMALL | CASES[name] | {"savedir": tmp_path, "xpid": "x", "resume": True}
    for index, device in enumerate(["cuda", "cpu", "cuda"], 1):
        assert meta(torchbeast_ext.train(**settings, device=device, total_steps=32 * index))["args"]["device"] == device
    plain = torchbeast_ext.train(**settings | {"xpid": "y"}, device="cpu", total_steps=32)
    assert losses(tmp_path / "x")[: len(losses(plain))] == pytest.approx(losses(plain), rel=0.02, abs=0.01)
