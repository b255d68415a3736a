"""The scripts in run_scripts/, and the published figures that come from them."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest
import records
import search
import tables
from experiments import EXPERIMENTS
from paper_experiments import PAPER_EXPERIMENTS, RIDE_README, UNPUBLISHED
from support import ROOT, assert_same_run, meta, run
from trial import folder_of, settings_of, trial

import results
from torchbeast_ext.registry import METHODS
from torchbeast_ext.resolve import resolve

SCRIPTS = {
    path.name: found[1].split()
    for path in sorted((ROOT / "run_scripts").iterdir())
    if path.is_file() and (found := re.search(r'/results" (.+) "\$@"', path.read_text()))
}


def script(*words, expect=0):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == expect, done.stderr
    return done.stdout, done.stderr


def quickly(tmp_path, *words, **options):
    return script(ROOT / "run_scripts" / "results.py", *words, "--quick", "--jobs", 1, "--out", tmp_path, **options)


def test_the_tables_in_the_docs_are_the_committed_results():
    for page in tables.PAGES:
        assert tables.with_current_tables(page.read_text()) == page.read_text(), page
    for name in EXPERIMENTS.keys() - UNPUBLISHED:
        ours = [records.identity(row) for row in records.read(name) if row["variant"] != records.UPSTREAM]
        assert ours == sorted((c.task, c.variant, seed + 1) for c in EXPERIMENTS[name] for seed in range(c.seeds)), name


def test_each_methods_defaults_are_what_the_search_found():
    assert Counter(row["variant"] for row in records.read("search")) == dict.fromkeys(search.SEARCHED, search.TRIALS)
    found = {model: json.loads(row["settings"]) for model, row in tables.best_trials().items()}
    assert found == {model: METHODS.load(model).searched for model in METHODS if METHODS.load(model).searched}


def test_each_experiment_of_the_papers_has_a_script():
    assert sorted(name for names in SCRIPTS.values() for name in names) == sorted(PAPER_EXPERIMENTS)


def test_the_papers_scripts_run_and_resume(tmp_path):
    """In one process, as each script only names its experiments."""
    out, err = quickly(tmp_path, *PAPER_EXPERIMENTS)
    assert re.match(r"(\d+) of \1 runs to do: about a minute", err)
    for name, cases in PAPER_EXPERIMENTS.items():
        section = out.partition(f"## {name}\n")[2].partition("##")[0]
        assert all(f"{case.variant} |" in section and f"| {case.published}" in section for case in cases), name
    assert len(list((tmp_path / "quick").glob("*.png"))) == 11
    again, err = quickly(tmp_path, "thesis-adversarial")
    assert err.startswith("0 of 2 runs")
    assert again.strip() in out


def test_a_script_gives_the_same_run_through_polybeast(tmp_path):
    case = results.quick(EXPERIMENTS["ride-beside-upstream"][0])
    assert trial(case, 1, tmp_path / "one", 2).keys() == trial(case, 1, tmp_path / "two", 2, polybeast=True).keys()
    assert_same_run(*(folder_of(case, 1, tmp_path / name) for name in ("one", "two")))


def test_upstreams_runs_stand_beside_ours(tmp_path):
    log = tmp_path / "theirs.csv"
    log.write_text("# _tick,_time,frames,mean_episode_return\n0,5,0,0.1\n1,6,400,0.2\n")
    assert "not a run of 1,600 frames" in quickly(tmp_path, "ride-beside-upstream", "--upstream", log, expect=2)[1]
    log.write_text(log.read_text() + "2,7,800,0.3\n3,8,1200,0.4\n4,9,1600,0.9\n")
    assert "| upstream's code | 2k | 0.250 |" in quickly(tmp_path, "ride-beside-upstream", "--upstream", log)[0]


def test_the_readme_script_trains_what_rides_command_line_does(tmp_path):
    case = EXPERIMENTS["ride-readme"][5]
    _, beta, entropy, _ = RIDE_README[case.task]
    line = f"--model ride --env {case.env} --total_frames 1 --intrinsic_reward_coef {beta} --entropy_cost {entropy}"
    small = {"hidden_size": 8, "unroll_length": 2}
    run(*line.split(), "--hidden_size=8", "--unroll_length=2", "--savedir", tmp_path, module="torchbeast_ext.monobeast")
    ours = resolve(settings_of(case, 0) | small | {"total_steps": 1, "lr_horizon": 1}).model_dump()
    filled_in = {"savedir", "xpid", "policy", "engine", "device", "count_key"}
    assert {name for name, value in meta(tmp_path / "latest")["args"].items() if value != ours[name]} == filled_in


@pytest.mark.parametrize(
    ("name", "figure"), [("csg-ablation", "imposed and reached"), ("csg-noise", "samples that keep the ball")]
)
def test_an_experiment_runs_with_its_checks(tmp_path, name, figure):
    case = results.quick(EXPERIMENTS[name][-1])
    row = trial(case._replace(checks=lambda agent: case.checks(agent, levels=10)), 1, tmp_path, 5)
    assert row["solved_at"] == ""
    assert 0 <= row[figure] <= 1


def test_the_benchmark_runs():
    out, _ = script(ROOT / "run_scripts" / "benchmark.py", "memory", "--scale", 0.0005)
    assert re.search(r"\| Scout \| [\d,]+( \| \d+){4} \|", out)
