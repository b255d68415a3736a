"""The package as a whole: its layers, its installation, its docs and its scripts."""

import ast
import graphlib
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ENVIRONMENT, ROOT, meta, run

from torchbeast_ext.config.registry import METHODS

LAYERS = [  # a module may import its own part, and the parts on earlier lines
    {"errors", "system"},
    {"rollout", "ops", "config.registry"},
    {"envs", "config.plugins"},
    {"config"},
    {"saving"},
    {"upstream", "recent", "config.config_file"},
    {"models"},
    {"worlds"},
    {"learners", "bonuses", "remote"},
    {"agents"},
    {"runtime"},
    {"analysis", "sweeps", "standalone"},
    {"__init__"},
    {"cli", "precompile"},
    {"__main__", "monobeast", "polybeast", "polybeast_env", "polybeast_learner"},
]
HEIGHTS = {name: height for height, layer in enumerate(LAYERS) for name in layer} | {"errors": -1}
KNOW_THE_CODES = ("worlds.minigrid.", "envs.engine.", "models.embedded", "models.gan", "models.whole_grid")
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("torchbeast_ext."): path
    for folder in ("torchbeast_ext", "envs", "models")
    for path in (ROOT / folder).rglob("*.py")
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def sources(package):
    return (ROOT / "torchbeast_ext" / package).resolve().rglob("*.py")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def at_run_time(node):
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from at_run_time(child)


def imported_by(module):
    """Full names, such as torch.nn.functional or torchbeast_ext.errors.UsageError."""
    nodes = (
        n for n in at_run_time(ast.parse(MODULES[module].read_text())) if isinstance(n, ast.Import | ast.ImportFrom)
    )
    return {f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for node in nodes for alias in node.names}


def modules_used_by(module):
    for name in imported_by(module):
        if (parts := name.split("."))[0] == "torchbeast_ext":
            guesses = (".".join(parts[1:end] + last) for end in range(len(parts), 0, -1) for last in ([], ["__init__"]))
            yield next(guess for guess in guesses if guess in MODULES)


def part_of(module):
    return module if module in HEIGHTS else module.partition(".")[0]


def test_imports_point_one_way():
    graph = {module: set(modules_used_by(module)) for module in MODULES}
    graphlib.TopologicalSorter(graph).prepare()  # raises for a cycle
    for module, used in graph.items():
        for part in {*map(part_of, used)} - {part_of(module)}:
            assert HEIGHTS[part] < HEIGHTS[part_of(module)], (module, part)


def test_minigrids_codes_stay_in_its_world_its_engine_and_the_papers_networks():
    users = {
        module
        for module in MODULES
        for name in imported_by(module)
        if name.startswith(("torchbeast_ext.envs.codes", "minigrid.core.constants", "minigrid.core.actions"))
    }
    assert users and not {module for module in users if not module.startswith(KNOW_THE_CODES)}


def test_no_private_name_of_torch_is_used():
    """The ops that gain from one look it up by its text, and are tested without it."""
    for module, path in MODULES.items():
        names = {ast.unparse(node) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)}
        assert not [name for name in names | imported_by(module) if re.match(r"(torch|nn|F)\.(.*\.)?_[^_]", name)], (
            module
        )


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
        assert len(code.splitlines()) < 40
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
