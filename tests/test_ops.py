"""Each op beside its plain form, and what the compiled forms need."""

import importlib
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest
import torch
from support import ENVIRONMENT, ROOT

from torchbeast_ext import ops
from torchbeast_ext.ops.convolutions import halving_convolutions
from torchbeast_ext.ops.dense import linear
from torchbeast_ext.ops.dispatch import Op
from torchbeast_ext.ops.distinct import distinct, hash_rows
from torchbeast_ext.ops.lstm import lstm
from torchbeast_ext.ops.normalised import norm_dense_norm
from torchbeast_ext.ops.sampling import at_quantiles
from torchbeast_ext.ops.sequences import discounted_sums, elliptical_bonus
from torchbeast_ext.ops.sparse import row_sums, with_images
from torchbeast_ext.ops.squashing import squash
from torchbeast_ext.ops.symbols import best_symbols, cell_features, cell_numbers, centred_features
from torchbeast_ext.ops.weights import fixed_weights

VOCABULARIES = (5, 300, 2, 4)


def learned(*shape):
    return (torch.randn(shape) / shape[-1] ** 0.5).requires_grad_()


def symbols(*shape):
    return torch.stack([torch.randint(size, shape, dtype=torch.int16) for size in VOCABULARIES], dim=-1)


def lists(count, length):
    return torch.randint(-1, 20, (count, length), dtype=torch.int32)


def table(*shape):
    return torch.randint(-4, 9, (*shape, *VOCABULARIES, 3)).sort(descending=True).values.clamp(min=-1).int()


def lstm_case(steps, width, repeats):
    layers = [[learned(4 * width, n), learned(4 * width, width), *learned(2, 4 * width)] for n in (7, width)]
    x, rows = (learned(4, 7), torch.randint(4, (steps * 8,))) if repeats else (learned(steps * 8, 7), None)
    return x, rows, torch.rand(steps, 8) < 0.3, tuple(torch.randn(2, 2, 8, width)), layers, False


def centred_case(reach):
    grids, goals = symbols(30, 6, 9), torch.randint(-20, 54, (30,)).clamp(min=-1)
    grids[..., 0] %= 4
    grids[torch.arange(30), torch.randint(6, (30,)), torch.randint(9, (30,)), 0] = 4
    return grids, symbols(30), goals, torch.randint(9, (30,)), table(3), 9, 4, reach


CASES = {
    "small product": (linear, lambda: (learned(3, 4), learned(5, 4), learned(5), False)),
    "widening product": (linear, lambda: (learned(512, 64), learned(256, 64), learned(256), False)),
    "narrowing product": (linear, lambda: (learned(512, 256), learned(64, 256), learned(64), False)),
    "lstm, one step": (lstm, lambda: lstm_case(1, 5, True)),
    "lstm, narrow": (lstm, lambda: lstm_case(9, 5, False)),
    "lstm, narrow, on repeats": (lstm, lambda: lstm_case(9, 5, True)),
    "lstm, wide": (lstm, lambda: lstm_case(5, 264, False)),
    "lstm, wide, on repeats": (lstm, lambda: lstm_case(5, 264, True)),
    "convolutions": (
        halving_convolutions,
        lambda: (torch.randn(6, 9, 4, 2), [[learned(5, 2, 3, 3), learned(5)], [learned(3, 5, 3, 3), learned(3)]]),
    ),
    "norms": (norm_dense_norm, lambda: (learned(9, 6), [*learned(2, 6), learned(6, 6), *learned(3, 6)])),
    "tanh": (squash, lambda: (20 * learned(40, 9).t(),)),
    "row sums": (row_sums, lambda: (learned(20, 6), lists(50, 11))),
    "images": (with_images, lambda: (lists(50, 11), torch.randperm(20))),
    "cell numbers": (cell_numbers, lambda: (symbols(5, 3, 2), VOCABULARIES)),
    "cell features": (cell_features, lambda: (symbols(2, 5, 3, 2), torch.randint(7, (2, 5)), table(), 9)),
    "centred features": (centred_features, lambda: centred_case(4)),
    "too many centred features": (centred_features, lambda: centred_case(1)),
    "best symbols": (best_symbols, lambda: (torch.randn(3, sum(VOCABULARIES), 7), VOCABULARIES)),
    "hashes of bytes": (hash_rows, lambda: (torch.randint(256, (9, 7, 3), dtype=torch.uint8),)),
    "hashes of whole words": (hash_rows, lambda: (torch.randn(4, 9).t(),)),
    "distinct rows": (distinct, lambda: (torch.randint(2, (1000, 5)),)),  # 32 of them, so the CPU pads none
    "discounted sums": (discounted_sums, lambda: (torch.randn(9, 3), torch.rand(9, 3))),
    "ellipses": (
        elliptical_bonus,
        lambda: (torch.randn(9, 3, 4), torch.rand(9, 3) < 0.2, torch.eye(4).repeat(3, 1, 1), 0.5),
    ),
    "quantiles": (at_quantiles, lambda: (torch.randn(2, 99, 6).relu() + torch.eye(6)[2], torch.rand(2, 99))),
}


def tensors_in(tree):
    if isinstance(tree, list | tuple):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return [tree] if isinstance(tree, torch.Tensor) else []


def effects(op, make_arguments):
    """The results while acting and while learning, the gradients, and the arguments as the op leaves them."""
    torch.manual_seed(0)
    arguments = make_arguments()
    with fixed_weights():
        acted = op(*arguments)
    results, gradients = tensors_in(op(*arguments)), []
    if inputs := [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]:
        direction = torch.randn(results[0].shape) / results[0].numel() ** 0.5
        gradients = torch.autograd.grad(results[0], inputs, direction)
    return acted, results, gradients, tensors_in(arguments)


@pytest.mark.parametrize("name", CASES)
def test_an_op_equals_its_plain_form(name, monkeypatch):
    fast = effects(*CASES[name])
    monkeypatch.setattr(Op, "plain_only", True)
    monkeypatch.setattr(CASES[name][0], "cpu", None)
    torch.testing.assert_close(fast, effects(*CASES[name]), atol=1e-5, rtol=1e-4)


def test_every_op_has_a_case():
    modules = [importlib.import_module(f"{ops.__name__}.{part.name}") for part in pkgutil.iter_modules(ops.__path__)]
    found = {value for module in modules for value in vars(module).values() if isinstance(value, Op)}
    assert found == {op for op, _ in CASES.values()}


@pytest.mark.parametrize("name", [name for name in CASES if name != "distinct rows"])
def test_a_plain_form_never_waits_for_a_value(name):
    """Tensors on the meta device have none."""

    def moved(tree):
        if isinstance(tree, list | tuple):
            return type(tree)(map(moved, tree))
        return tree.to("meta") if isinstance(tree, torch.Tensor) else tree

    op, make_arguments = CASES[name]
    assert all(result.is_meta for result in tensors_in(op(*moved(make_arguments()))))


def test_networks_learners_and_bonuses_hold_no_compiled_code_and_no_private_name():
    for package in ("models", "learners", "bonuses"):
        for path in (ROOT / "torchbeast_ext" / package).resolve().glob("*.py"):
            assert not re.search(r"numba|compiling|tensor_kernel|torch\.ops|torch(\.\w+)*\._", path.read_text()), path


def python(code, cwd, **variables):
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, env=ENVIRONMENT | variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


WITHOUT_PRIVATE_NAMES = """
import torch
del torch.lstm, torch.lstm_cell, torch._foreach_norm, torch._foreach_mul_, torch.cpu._is_avx512_bf16_supported
torch.ops.mkldnn = torch.ops.aten = object()
import torchbeast_ext
for width, model in (256, "gan-curiosity"), (264, "impala"):
    print(torchbeast_ext.train(
        env="MiniGrid-Empty-5x5-v0", model=model, policy="grid", use_lstm=True, hidden_size=width, bfloat16=True,
        unroll_length=4, grad_norm_clipping=0.001, total_steps=128, savedir=".", xpid=model,
    ).frames)
"""


def test_training_needs_no_private_name_of_torch(tmp_path):
    assert python(WITHOUT_PRIVATE_NAMES, tmp_path, PYTHONPATH=str(ROOT)) == ["128", "128"]


KERNEL = """
from torchbeast_ext.system.compiling import kernel
from torchbeast_ext.between import (
    NUMBER,
)
@kernel()
def number():
    return NUMBER
"""


def test_a_kernel_is_compiled_again_only_after_a_change_to_what_it_imports(tmp_path):
    package = tmp_path / "torchbeast_ext"
    (package / "far").mkdir(parents=True)
    shutil.copytree(ROOT / "torchbeast_ext" / "system", package / "system")
    (package / "__init__.py").touch()
    (package / "user.py").write_text(KERNEL)
    (package / "between.py").write_text("from torchbeast_ext.far import codes as c  # c\nNUMBER = c.NUMBER")

    def value_and_cache_hits_after(name, text):
        (package / "far" / name).write_text(text)
        code = "from torchbeast_ext.user import number; print(number(), len(number.stats.cache_hits))"
        return python(code, tmp_path, PYTHONDONTWRITEBYTECODE="1")

    assert value_and_cache_hits_after("codes.py", "NUMBER = 1") == ["1", "0"]
    assert value_and_cache_hits_after("__init__.py", "UNRELATED = 3") == ["1", "1"]
    assert value_and_cache_hits_after("codes.py", "NUMBER = 2") == ["2", "0"]
