"""The package as a whole: its layers, its installation, its docs and its scripts."""

import ast
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ENVIRONMENT, ROOT, meta, run

from torchbeast_ext.config.registry import METHODS

LAYERS = [
    {"envs", "ops"},
    {"models", "remote"},
    {"learners", "bonuses"},
    {"agents"},
    {"runtime"},
    {"analysis", "sweeps"},
    {"cli"},
]
ENTRY_POINTS = {"__init__", "__main__", "standalone", "precompile", "monobeast", "polybeast"}
ENTRY_POINTS |= {"polybeast_env", "polybeast_learner"}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def sources(package):
    return (ROOT / "torchbeast_ext" / package).resolve().rglob("*.py")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def imported_by(path):
    """The parts of the package."""
    nodes = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom))
    names = (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for node in nodes for alias in node.names)
    return {name.split(".")[1] for name in names if name.startswith("torchbeast_ext.")}


def test_imports_point_one_way():
    for height, layer in enumerate(LAYERS):
        for package in layer:
            for path in sources(package):
                assert not imported_by(path) & (ENTRY_POINTS.union(*LAYERS[height:]) - {package}), path
    for path in (ROOT / "torchbeast_ext").glob("*.py"):  # any layer may use these, so they know only the lowest
        assert path.stem in ENTRY_POINTS or not imported_by(path) & ENTRY_POINTS.union(*LAYERS[2:]), path


def test_the_runtime_names_no_method():
    """`count` is also a plain word, so it is looked for in quotes."""
    for path in {*sources("runtime"), *sources("remote"), *sources("sweeps")}:
        text = path.read_text().lower()
        assert not set(re.findall(r"[\w-]+", text)) & (set(METHODS) - {"count"}), path
        assert '"count"' not in text


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_from_an_empty_folder(tmp_path, source):
    checkout, site, empty = tmp_path / "checkout", tmp_path / "site", tmp_path / "empty"
    shutil.copytree(ROOT, checkout, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, checkout)  # by way of the source archive
        target = next(tmp_path.glob("*.whl"))
    else:
        shutil.copy(ROOT / ".gitignore", checkout)
        call("sh", "-c", "git init && git add . && git -c user.name=x -c user.email=x@x commit -m x", cwd=checkout)
        target = f"git+{checkout.as_uri()}"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, target)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"torchbeast_ext", "bin"}
    assert (site / "torchbeast_ext" / "py.typed").exists()

    empty.mkdir()
    options = {"cwd": empty, "env": ENVIRONMENT | {"PYTHONPATH": str(site)}}
    flags = ["--env", "MiniGrid-Empty-5x5-v0", "--model", "oneride", "--total_steps", 2000, "--savedir", "."]
    call(site / "bin" / "torchbeast-ext", "train", *flags, **options)
    assert meta(empty / "latest")["successful"]
    assert list((site / "torchbeast_ext" / "envs" / "engine").rglob("kernels*.nbi")), "another copy was run"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_run(page, tmp_path):
    """Training is cut to one rollout more each time, as the results scripts cover the full runs."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if not line.startswith("run_scripts/")]
    for name, code in re.findall(r"This is `(\w+\.py)`:\s+```python\n(.*?)```", page.read_text(), re.DOTALL):
        assert len(code.splitlines()) < 30
        (tmp_path / name).write_text(code)
    for number, line in enumerate(lines):
        program, *words = shlex.split(line.removeprefix("python -m "), comments=True)
        if words[0] in ("train", "sweep") or (program.endswith("beast") and "--mode" not in words):
            if "--total_steps" in words:  # a sweep would train both budgets
                del words[(place := words.index("--total_steps")) : place + 2]
            words += ["--total_steps", 1 + 1024 * number * ("--resume" in words)]
        run(*words, module=program.replace("-", "_"), cwd=tmp_path)
    for block in blocks(page, "python"):
        call(sys.executable, "-c", block, cwd=tmp_path)
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists()
