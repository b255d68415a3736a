"""The scripts in run_scripts/, and the published figures that come from them."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections import Counter

import csg_checks
import pandas as pd
import publish
import pytest
import records
import search
import torch
from records import EXPERIMENTS, KEY, key_of, points_of
from support import ROOT, TESTS, assert_same_run, meta, run

import torchbeast_ext
from torchbeast_ext.analysis.runs import find_runs
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.config.resolve import resolve
from torchbeast_ext.envs import codes
from torchbeast_ext.system.fingerprints import release

SCRIPTS = ROOT / "run_scripts"
OF_THE_PAPERS = [
    name
    for path in sorted(SCRIPTS.iterdir())
    if path.is_file() and (found := re.search(r'/results" (.+) "\$@"', path.read_text()))
    for name in found[1].split()
]
UNPUBLISHED = {"csg-full-budgets", "ride-readme", "ride-baselines"}


def script(name, *words, expect=0, folder=SCRIPTS):
    command = [*[sys.executable] * name.endswith(".py"), folder / name, *map(str, words)]
    active = {"VIRTUAL_ENV": sys.prefix, "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | active)
    assert done.returncode == expect, done.stderr
    return done.stdout, done.stderr


def test_the_tables_in_the_docs_are_the_committed_results():
    """`python run_scripts/publish.py --publish` makes them so."""
    for page in publish.PAGES:
        assert publish.with_current_tables(page.read_text()) == page.read_text(), page
    for name in EXPERIMENTS.keys() - UNPUBLISHED:
        ours = [key for key in records.read(name)[KEY].to_numpy().tolist() if records.UPSTREAM not in key]
        assert sorted(ours) == sorted([*key_of(point).values()] for point in points_of(name)), name
    assert {point.settings.model for point in points_of("methods")} == set(METHODS)


def test_a_table_says_what_made_each_of_its_rows():
    recorded = records.read("csg-noise").assign(release=release())
    assert publish.provenance(publish.with_cases("csg-noise", recorded)) == f"Made by release {release()}."
    recorded.loc[recorded.variant == "ICM", "release"] = "0.1.0"
    recorded.loc[(recorded.variant == "GAN") & (recorded.seed == 2), "case"] = "other"
    assert publish.provenance(publish.with_cases("csg-noise", recorded)) == (
        f"Made by release 0.1.0, an earlier one: ICM. Made by release {release()}: GAN, seed 1; GAN, seed 3; "
        f"GAN, KL weight 0.25. Made by release {release()}, with other settings than today's: GAN, seed 2."
    )


def test_each_methods_defaults_are_what_the_search_found():
    assert Counter(records.read("search").variant) == dict.fromkeys(search.SEARCHED, search.TRIALS)
    for model in search.SEARCHED:
        found, defaults = search.best_settings().get(model, {}), METHODS.load(model).defaults
        assert defaults in (found, found | {"fade": True}), model  # those without a bonus fade their imitation


def test_the_papers_experiments_run_and_are_recorded(tmp_path):
    """In one sweep, as each script only names its experiments."""
    (config := tmp_path / "all.toml").write_text(script("publish.py", *OF_THE_PAPERS, "--quick", "--pending")[0])
    assert not torchbeast_ext.sweep(config=config, savedir=tmp_path / "runs", jobs=1).failed
    out, _ = script("publish.py", *OF_THE_PAPERS, "--quick", "--runs", tmp_path / "runs", "--out", tmp_path)
    for name in OF_THE_PAPERS:
        points = points_of(name, quick=True)
        section = out.partition(f"## {name}: {len(points)} runs recorded\n")[2].partition("##")[0]
        assert "Made by release" in section, name
        assert all(p.about.get("published", "") in section for p in points), name
        assert records.stale(points, records.read(name, tmp_path)) == []
    assert len(list(tmp_path.glob("*.png"))) == 11


def test_a_script_trains_through_polybeast_resumes_and_takes_upstreams_runs(tmp_path):
    log, flags = tmp_path / "theirs.csv", ["--quick", "--only", "paired", "--jobs=1", "--out", tmp_path / "a b"]
    log.write_text("# _tick,_time,frames,mean_episode_return\n0,5,0,0.1\n1,6,400,0.2\n")
    _, err = script("ride-beside-upstream", "--upstream", log, "--polybeast", *flags, expect=2)
    assert "not a run of 1,600 frames" in err
    log.write_text(log.read_text() + "2,7,800,0.3\n3,8,1200,0.4\n4,9,1600,0.9\n")
    out, err = script("ride-beside-upstream", *flags, "--upstream", log)
    assert "1 runs, of which 1 are finished" in err
    assert re.search(r"\| upstream's code +\| 2k +\| 0.250 .*The return is upstream's measure", out, re.DOTALL)
    direct = torchbeast_ext.train(**points_of("ride-beside-upstream", quick=True)[1].given, savedir=tmp_path)
    assert_same_run(tmp_path / "a b" / "quick" / "ride-beside-upstream" / "latest", direct)


def test_publishing_trains_again_what_other_code_or_settings_made(tmp_path):
    shutil.copytree(SCRIPTS, scripts := tmp_path / "run_scripts", ignore=shutil.ignore_patterns("*.toml"))
    (tmp_path / "README.md").write_text("<!-- results: tiny -->\n<!-- end -->")
    config = 'env = "MiniGrid-Empty-5x5-v0"\ntotal_steps = 1\nseed = [1, 2, 3]\nabout = { goal = 0.5 }\n'
    (scripts / "experiments" / "tiny.toml").write_text(config)
    one = torchbeast_ext.train(env="MiniGrid-Empty-5x5-v0", total_steps=1, seed=1, savedir=tmp_path)
    row = {"task": "Empty-5x5", "variant": "scout", "seed": 1, **records.stamp(meta(one)["args"], meta(one)["code"])}
    row |= {"case": records.digest({name: meta(one)["args"][name] for name in ("env", "model", "seed", "total_steps")})}
    rows = [row, row | {"seed": 2}, row | {"seed": 3, "release": "0.1.0"}]
    records.write("tiny", pd.DataFrame(rows).assign(frames=7), tmp_path / "results")
    assert "2 runs, of which 0" in script("results", "tiny", "--publish", "--jobs", 1, folder=scripts)[1]
    assert records.read("tiny", tmp_path / "results").frames.tolist() == [7, 1024, 1024]
    assert f"Made by release {release()}.\n" in (tmp_path / "README.md").read_text()


def test_a_run_is_recorded_under_its_own_case_alone(tmp_path):
    whole, *ablated = points_of("scout-ablation", quick=True)[:8]
    no_notes = next(point for point in ablated if point.about["label"] == "no notes")  # it has another case's policy
    (trained,) = find_runs(torchbeast_ext.train(**no_notes.given, savedir=tmp_path))
    assert records.run_of(no_notes, [trained]) is trained
    assert not any(records.run_of(point, [trained]) for point in (whole, *ablated) if point is not no_notes)
    for code, stale in [({}, []), ({"release": "0.1.0"}, [no_notes]), ({"parts": "other"}, [no_notes])]:
        row = key_of(no_notes) | records.stamp(trained.settings, trained.code | code)
        assert records.stale([no_notes], pd.DataFrame([row])) == stale


@pytest.mark.parametrize("words", [["nothing"], ["scout", "--jobs"], ["scout", "--quick", "--publish"], []])
def test_a_mistake_in_a_scripts_flags_is_one_line(words):
    assert re.fullmatch(r"error: .*\n", script("results", *words, expect=2)[1])


def test_the_readme_script_trains_what_rides_command_line_does(tmp_path):
    given = points_of("ride-readme")[5].given
    line = "--model ride --env MiniGrid-ObstructedMaze-2Dlh-v0 --intrinsic_reward_coef 0.5 --entropy_cost 0.001"
    small = ["--total_frames=1", "--hidden_size=8", "--unroll_length=2"]
    run(*line.split(), *small, "--savedir", tmp_path, module="torchbeast_ext.monobeast")
    ours = resolve(given | {"hidden_size": 8, "unroll_length": 2, "total_steps": 1, "lr_horizon": 1, "seed": 0})
    filled_in = {"savedir", "xpid", "policy", "engine", "device", "count_key"}
    assert {
        name for name, value in meta(tmp_path / "latest")["args"].items() if value != getattr(ours, name)
    } == filled_in


def test_a_trained_agent_reaches_the_subgoals_that_the_checks_impose(tmp_path):
    with tarfile.open(TESTS / "format-1" / "csg.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    figures = csg_checks.subgoal_checks(torchbeast_ext.load(tmp_path / "csg"), 30)
    assert min(figures["sub-goals reached"], figures["… in hand or ahead"]) > 0.8
    story = [{"text": text, "outcome": "reached"} for text in ("pick up the key", "open the door", "go to the goal")]
    assert [csg_checks.names_key_door_goal(each, "DoorKey") for each in (story, story[::-1])] == [True, False]


class LovesTheButton(torch.nn.Module):
    """Pays 3 for the TV's button and 1 for any other action, and imagines that nothing changes."""

    def forward(self, rollout):
        return 1 + 2.0 * (rollout.action == codes.DROP), {}

    def imagine(self, views, _actions):
        return views


def test_the_noise_checks_by_hand(tmp_path):
    agent = torchbeast_ext.load(torchbeast_ext.train(**points_of("csg-noise", quick=True)[-1].given, savedir=tmp_path))
    assert csg_checks.noise_checks(agent, 10)["samples that keep the ball"] < 0.9  # it has hardly been trained
    agent.agent.rewards.bonus = LovesTheButton()
    figures = csg_checks.noise_checks(agent, 10)
    names = "bonus, noisy over doing nothing", "samples that keep the ball", "colours in 100 samples"
    assert [figures[name] for name in names] == [3, 1, 1]


def test_the_benchmark_runs():
    out, _ = script("benchmark.py", "memory", "--scale", 0.0005)
    assert re.search(r"\| Scout +\| [\d,]+( +\| \d+){4} +\|", out)
