import csv
import io
import json
import logging
import random
import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from minigrid.core.world_object import Box, Key
from PIL import Image
from support import ENVIRONMENT, log_rows, meta, run, saved

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.analysis.groups import find_groups, interval
from torchbeast_ext.analysis.logs import read_log
from torchbeast_ext.analysis.table import formatted
from torchbeast_ext.worlds.minigrid.survey import Survey, reachable

UPSTREAM = (
    "# _tick,_time,frames,total_loss,frames,mean_episode_return\n0,10.5,0,1,0,nan\r\n1,12.5,1600,2E-05,1600,0.25\r\n"
)
UPSTREAM += "2,13.5,3200,3,3200,0.75\r\n"
SAVED_AS = {
    "as it was": lambda text: text,
    "with a byte-order mark": lambda text: "\ufeff" + text,
    "with tabs": lambda text: text.replace(",", "\t"),
    "with semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "with thousands": lambda text: text.replace(",", ";").replace("1600", "1.600").replace("3200", "3,200"),
    "with a title, capitals and empty rows": lambda text: "My run\n\n" + text.upper().replace("\r\n", "\r\n,,,\r\n"),
    "with quotes": lambda text: "\n".join('"' + line.replace(",", '","') + '"' for line in text.splitlines()),
    "with remarks": lambda text: text.replace("return\n", "return,remarks\n").replace("0.25", "0.25,seed 2 did well"),
    "with no last newline": str.rstrip,
    "while it is written": lambda text: text + "3,14.5,48",
    "after an earlier start": lambda text: (
        text.replace("0.75", "0.1").replace("1,12", "1,10").replace("2,13", "2,10") + text
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "log.csv").write_bytes(SAVED_AS[form](UPSTREAM).encode())
    columns = read_log(tmp_path / "log.csv")
    expected = {"frames": [1600, 3200, 4800], "total_loss": [1, 2e-5, 3], "mean_episode_return": [np.nan, 0.25, 0.75]}
    np.testing.assert_equal({name: columns[name].tolist() for name in expected}, expected)
    assert columns["seconds"].tolist() == [0, 2, 3]


def test_polybeasts_log_with_a_later_column_and_a_resumption(tmp_path):
    header = "_tick,_time,step,episode_returns,mean_episode_return"
    rows = ['0,1,10,"(np.float32(1.0), np.float32(0.0))",0.5', "1,2,20,(),", "2,3,30,(),9", "3,4,30,(),0.1,7"]
    (tmp_path / "logs.csv").write_text("\n".join([f"# {header}", *rows, ""]))
    (tmp_path / "fields.csv").write_text(f"{header}\n{header},extra\n")
    columns = read_log(tmp_path / "logs.csv")
    np.testing.assert_equal(
        [columns[n].tolist() for n in ("frames", "mean_episode_return", "extra")],
        [[10, 20, 30], [0.5, np.nan, 0.1], [np.nan, np.nan, 7]],
    )


def test_a_bare_log_that_gained_a_column_reads(tmp_path):
    (tmp_path / "copy.csv").write_text("step,mean_episode_return\n1,0.1\n2,0.2,7\n3,0.3,8\n")
    assert read_log(tmp_path / "copy.csv")["mean_episode_return"].tolist() == [0.1, 0.2, 0.3]


RESAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "a byte-order mark and no last newline": lambda text: "\ufeff" + text.rstrip(),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "a title": lambda text: 'Größe 5, 12" wide\n\n' + text,
    "remarks": lambda text: text.replace("\n", ",remarks\n", 1).replace("\n1,", ',"slow, then\nfast"\n1,'),
    "a column fewer": lambda text: re.sub(r"(?m),[^,\n]*$", "", text),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_run_resumes_however_its_log_was_saved(train, form):
    whole, log = train(), train(xpid="x", total_steps=256).path / "logs.csv"
    text = RESAVED[form](log.read_text())
    past_the_checkpoint = "2,17,384,nan\r\n3,1e-".replace(",", ";" if form == "semicolons" else ",")
    log.write_bytes((text + past_the_checkpoint * text.endswith("\n")).encode())
    train(xpid="x", resume=True)
    assert log.read_bytes().startswith(text.encode())
    ours, wanted = (read_log(path).drop(columns=["_time", "seconds"]) for path in (log, whole.path / "logs.csv"))
    assert list(ours) == list(wanted)
    assert ours[2:].equals(wanted[2:])
    assert ours["total_loss"].equals(wanted["total_loss"])
    assert ("." in log.read_text("utf-8")) == (form != "semicolons")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [*lines, "This seed did well\n"], "lose line 4"),
        (lambda lines: [lines[0], *lines[:0:-1]], "lose line 3"),
        (lambda lines: lines[:-1], "is shorter"),
    ],
)
def test_a_resumption_that_would_lose_text_is_refused(train, change, message):
    folder = train(xpid="x", total_steps=256).path
    (folder / "logs.csv").write_text("".join(change((folder / "logs.csv").read_text().splitlines(keepends=True))))
    before = [(folder / name).read_bytes() for name in ("logs.csv", "meta.json")]
    with pytest.raises(UsageError, match=message):
        train(xpid="x", resume=True)
    assert [(folder / name).read_bytes() for name in ("logs.csv", "meta.json")] == before


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a,b\n1,2\n", "no header"),
        (UPSTREAM.encode("utf-16"), "not UTF-8"),
        (UPSTREAM.replace("0.25", "n/a").encode(), "line 3: mean_episode_return is 'n/a'"),
        (UPSTREAM.replace("1600,0.25", "161,12.5,1600,2E-05,1600,0.25").encode(), "line 3: the row has 10 cells"),
        (UPSTREAM.replace("3200,0.75", "32,13.5,3200").encode(), "line 4: the row has 7 cells"),
        (UPSTREAM.replace(".", ",").encode(), "line 2: the row has 7 cells"),
        (UPSTREAM.replace("frames", "other").encode(), "needs a step or frames column"),
        ("\n".join(UPSTREAM.splitlines()[i] for i in (0, 3, 2, 1)).encode(), "out of order"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(tmp_path, data, message):
    (tmp_path / "log.csv").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        torchbeast_ext.table(tmp_path / "log.csv")


def upstream_run(folder, returns, **args):
    folder.mkdir(parents=True)
    rows = (f"{n},{n},{100 * n},{value}\n" for n, value in enumerate(returns))
    (folder / "logs.csv").write_text("# _tick,_time,frames,mean_episode_return\n" + "".join(rows))
    (folder / "meta.json").write_text(json.dumps({"args": {"env": "E", "model": "ride", "xpid": folder.name, **args}}))


def test_a_table_by_hand(tmp_path):
    for seed, returns in enumerate([[0, 0.2, 0.4, 0.6], [0, "nan", 0.8, 1], [1, 1]]):
        upstream_run(tmp_path / "sweep" / str(seed), returns, seed=seed)
    (tmp_path / "sweep" / "latest").symlink_to("0")
    (row,) = torchbeast_ext.table(tmp_path, tmp_path / "sweep" / "latest", at=300, solved=0.5, updates=2)
    figures = {"frames": 300, "mean_return": 0.55, "frames_to_solve": 300}
    figures |= {"return_low": 0.55 - 12.7062047 * 0.25, "return_high": 0.55 + 12.7062047 * 0.25}
    counts = {
        "task": "E",
        "method": "upstream ride",
        "runs": 3,
        "short_runs": 1,
        "solved_runs": 3,
        "success_rate": None,
    }
    assert {name: row[name] for name in figures | counts} == pytest.approx(figures | counts)
    assert "3 (1 stopped short)" in formatted([row], "terminal")
    (late,) = torchbeast_ext.table(tmp_path, at=500, solved=0.95, updates=2)
    assert [late[name] for name in ("mean_return", "short_runs", "frames_to_solve", "solved_runs")] == [
        None,
        3,
        None,
        1,
    ]


def test_a_run_that_has_logged_nothing_counts_as_short(tmp_path):
    upstream_run(tmp_path / "a", [1, 1], seed=1)
    upstream_run(tmp_path / "b", [], seed=2)
    (tmp_path / "b" / "logs.csv").write_text("")
    assert torchbeast_ext.table(tmp_path)[0].items() >= {"runs": 2, "short_runs": 1, "mean_return": 1}.items()
    assert torchbeast_ext.plot(tmp_path, out=tmp_path / "x.svg", x="seconds").exists()


def test_upstreams_return_is_over_fifty_updates(tmp_path):
    upstream_run(tmp_path / "x", range(60))
    assert torchbeast_ext.table(tmp_path, solved=0)[0].items() >= {"mean_return": 34.5, "frames_to_solve": 5000}.items()


def test_our_runs_are_grouped_and_agree_with_their_logs(train, tmp_path):
    settings = {"env": "MiniGrid-Empty-5x5-v0", "total_steps": 20_000, "stop_at_return": 0.8}
    runs = [train(**settings, seed=seed) for seed in range(3)]
    train(**settings, hidden_size=8)
    train(model="ride")
    rows = json.loads(run("table", tmp_path, "--json")[0])
    assert [(row["method"], row["runs"]) for row in rows] == [
        ("scout, hidden_size=16", 3),
        ("scout, hidden_size=8", 1),
        ("ride", 1),
    ]
    assert rows[0]["frames_to_solve"] == np.median([result.frames for result in runs])
    assert rows[0]["mean_return"] == pytest.approx(np.mean([result.recent_return for result in runs]))
    assert rows[0]["success_rate"] == pytest.approx(np.mean([meta(r)["final"]["success_rate"] for r in runs]))
    frame = torchbeast_ext.results(tmp_path).query("method == 'scout, hidden_size=16'")
    assert frame[["path", "seed", "frames", "mean_return", "release", "hidden_size"]].to_numpy().tolist() == [
        [r.path, seed, r.frames, r.recent_return, meta(r)["code"]["release"], 16] for seed, r in enumerate(runs)
    ]
    assert log_rows(runs[0])[0]["recent_return"] == "nan"

    assert (
        torchbeast_ext.plot(tmp_path, out=tmp_path / "x.pdf", x="seconds", y="pg_loss").read_bytes().startswith(b"%PDF")
    )
    with Image.open(torchbeast_ext.plot(*runs, out=tmp_path / "x.PNG")) as image:
        assert (np.asarray(image.convert("RGB")) == (31, 119, 180)).all(2).sum() > 500  # the first colour's line
    with pytest.raises(UsageError, match="Did you mean pg_loss"):
        torchbeast_ext.plot(tmp_path, out=tmp_path / "x.png", y="pg_los")


def test_a_runs_name_stays_text(tmp_path):
    name = "=_a|b<i>$\\x$%"
    (tmp_path / f"{name}.csv").write_text(UPSTREAM)
    rows = torchbeast_ext.table(tmp_path)
    assert next(csv.DictReader(io.StringIO(formatted(rows, "csv"))))["method"] == f"'{name}"
    assert r"=\_a\|b\<i\>\$\\x\$%" in formatted(rows, "markdown")
    assert r"=\_a\textbar{}b\textless{}i\textgreater{}\$\textbackslash{}x\$\%" in formatted(rows, "latex")
    latex = formatted([rows[0] | {"method": r"[a]--\hline~"}], "latex")
    assert re.search(r"\\midrule\s+" + re.escape(r"{[}a{]}-{}-\textbackslash{}hline\textasciitilde{}"), latex)
    assert latex.endswith("\\bottomrule\n\\end{tabular}")
    assert "$\\x$%" in torchbeast_ext.plot(tmp_path, out=tmp_path / "x.svg").read_text()


def test_reachable_cells_by_hand():
    """Empty, a door, the goal, a cell beyond it; and below, lava and a walled-off key."""
    objects = np.array([[1, 4, 8, 1], [9, 2, 2, 5]])
    assert reachable(objects, (0, 0)).astype(int).tolist() == [[1, 1, 1, 0], [0, 0, 0, 0]]


def test_a_survey_by_hand():
    """A room of 3 × 3 cells, seen from its corner through a view of 3. The box ahead holds a key."""
    env = gym.make("MiniGrid-Empty-5x5-v0", agent_view_size=3)
    env.reset(seed=0)
    env.unwrapped.grid.set(2, 1, Box("red", Key("red")))
    survey, made = Survey(env.unwrapped), []
    for action in (5, 3, 2):  # open the box, pick up the key, step forward
        env.step(action)
        survey.look()
        made.append(survey.shares()["interactions"])
    assert made == pytest.approx([1 / 3, 2 / 3, 2 / 3])
    assert survey.shares() == pytest.approx({"seen": 6 / 9, "visited": 2 / 9, "interactions": 2 / 3, "steps": 3})


def test_an_explorer_covers_more_than_a_random_policy(train, tmp_path):
    folder = train(env="MiniGrid-MultiRoom-N4-S5-v1", no_reward=True, total_steps=20_000, hidden_size=64)
    result = torchbeast_ext.coverage(folder, episodes=10, out=tmp_path / "maps.png")
    assert all(result["agent"][name] > 1.3 * result["random"][name] > 0 for name in ("seen", "visited", "interactions"))
    assert len(result["random"]["episodes"]) == 10
    assert (tmp_path / "maps.png").exists()


def test_a_checkpoint_in_rides_layout_plays_and_is_never_resumed(train, tmp_path):
    ours = train(preset="ride-paper", bfloat16=False)
    flags = {
        "env": "MiniGrid-MultiRoom-N2-S4-v0",
        "batch_size": 32,
        "unroll_length": 100,
        "device": torch.device("cpu"),
    }
    content = {
        "model_state_dict": saved(ours)["model_state_dict"],
        "scheduler_state_dict": {"last_epoch": 2},
        "flags": flags,
    }
    (tmp_path / "theirs").mkdir()
    torch.save(content, tmp_path / "theirs" / "model.tar")
    theirs = torchbeast_ext.load(tmp_path / "theirs")
    assert (theirs.frames, theirs.evaluate(100)) == (6400, torchbeast_ext.load(ours).evaluate(100))
    with pytest.raises(UsageError, match="not written by torchbeast_ext"):
        train(xpid="theirs", resume=True)
    torch.save(content | {"model_state_dict": {}}, tmp_path / "theirs" / "model.tar")
    with pytest.raises(UsageError, match="only RIDE's and OneRIDE's"):
        torchbeast_ext.load(tmp_path / "theirs")


CODE = {"release": "9.0+a", "task": "t", "parts": "p"}


def our_run(folder, recent, code=CODE, final=None, episodes=100, ended=1, **args):
    """100 frames and `episodes` episodes a row, whose mean return is `ended`. With no `code`, it has format 1."""
    folder.mkdir(parents=True)
    lines = ["step,mean_episode_return,episodes,recent_return,recent_success_rate" + ",learning_rate" * bool(code)]
    for n, (value, mean) in enumerate(zip(recent, np.resize(ended, len(recent)), strict=True), 1):
        lines.append(f"{100 * n},{mean},{episodes * n},{value},{value}" + ",0.1" * bool(code))
    (folder / "logs.csv").write_text("\n".join([*lines, ""]))
    content = {"args": {"env": "E", "model": "ride", "seed": 0, "num_envs": 32, **args}}
    content |= {"format_version": 1 + bool(code), "versions": {"torchbeast_ext": "0.3.0"}}
    figures = final and {"frames": 100 * len(recent), "return": final, "success_rate": final}
    (folder / "meta.json").write_text(json.dumps(content | ({"code": code, "final": figures} if code else {})))
    return folder


def figures_of(path, *names, **options):
    (row,) = torchbeast_ext.table(path, **options)
    return [row[name] for name in names]


@pytest.fixture
def lines_of(tmp_path, monkeypatch):
    """The values of each line that `plot` draws."""

    def lines(*paths, **options):
        drawn = []
        monkeypatch.setattr("matplotlib.axes.Axes.plot", lambda _, x, y, **__: drawn.append(y.tolist()))
        torchbeast_ext.plot(*paths, out=tmp_path / "x.svg", **options)
        return drawn

    return lines


def test_the_return_is_the_fair_samples_and_at_the_end_the_runs_own(tmp_path, lines_of):
    folder = our_run(tmp_path / "a", ["nan", 0.25, 0.75], final=0.5)
    assert figures_of(folder, "mean_return", "success_rate") == figures_of(
        folder, "mean_return", "success_rate", at=300
    )
    assert figures_of(folder, "mean_return", "success_rate") == [0.5, 0.5]
    assert [figures_of(folder, "mean_return", at=at) for at in (100, 200)] == [[None], [0.25]]
    assert figures_of(folder, "mean_return", at=200, updates=2) == [0.25]
    assert lines_of(folder) == lines_of(folder, updates=2) == [[0.25, 0.5]]
    assert lines_of(folder, y="mean_episode_return") == [[1, 1, 1]]


def test_a_log_of_format_1_shows_no_biased_window(tmp_path, lines_of):
    few = our_run(tmp_path / "few", [1, 0.5], None, episodes=60)
    assert figures_of(few, "mean_return", "success_rate", "solved_runs", at=100, solved=0.9) == [None, None, 0]
    assert lines_of(few) == lines_of(few / "logs.csv", y="recent_return") == [[0.5]]
    wide = our_run(tmp_path / "wide", [1] * 5, None, ended=[1, 0, 0, 0, 0.5], num_envs=200)
    assert lines_of(wide) == [[0.25, 0.125]]
    assert figures_of(wide, "mean_return", "success_rate") == [0.125, None]


def test_a_group_has_no_mean_while_a_run_has_no_return(tmp_path, lines_of):
    for seed, recent in enumerate([[0.25, 0.5], [0.75, 1], ["nan", "nan"]]):
        our_run(tmp_path / str(seed), recent, seed=seed)
    assert figures_of(tmp_path, "mean_return", "success_rate", "runs_without_return") == [None, None, 1]
    assert "3 (1 with no return)" in torchbeast_ext.table(tmp_path, format="terminal")
    assert lines_of(tmp_path) == [[0.25, 0.5], [0.75, 1]]


def test_runs_that_have_only_their_last_return_are_drawn_as_dots(tmp_path, lines_of):
    for seed, last in enumerate([0.5, 1]):
        our_run(tmp_path / str(seed), ["nan", last], seed=seed)
    assert lines_of(tmp_path) == [[0.5], [1]]


def test_a_seed_that_solved_the_task_before_the_budget_counts(tmp_path):
    for seed, recent in enumerate([[1], [0, 0.25, 0.5, 0.75], [0.5]]):
        our_run(tmp_path / str(seed), recent, seed=seed, stop_at_return=0.9)
    assert figures_of(tmp_path, "mean_return", "early_runs", "short_runs", at=300) == [0.75, 1, 1]
    assert "1 stopped at the goal" in torchbeast_ext.table(tmp_path, at=300, format="markdown")


def test_unequal_ends_and_goals_are_marked(tmp_path):
    our_run(tmp_path / "a", [0.5], seed=1, stop_at_return=0.5)
    our_run(tmp_path / "b", [0.5, 0.7, 0.9], seed=2, stop_at_return=0.9)
    for style in ("terminal", "markdown", "latex"):
        assert re.search(r"200 \(100 to 300\).*unequal goals", torchbeast_ext.table(tmp_path, format=style))
    (row,) = csv.DictReader(io.StringIO(torchbeast_ext.table(tmp_path, format="csv")))
    assert [row[name] for name in ("frames_low", "frames_high", "frames_to_solve")] == ["100.0", "300.0", ""]
    assert [figures_of(tmp_path, "frames_to_solve", solved=goal) for goal in (0.5, 0.7)] == [[100], [None]]
    assert figures_of(tmp_path, "unequal_goals", solved=0.7) == [True]


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_the_interval_covers_the_mean_95_times_in_100(seeds):
    low, high = interval(np.random.default_rng(seeds).normal(0.7, 0.2, (seeds, 20_000)))
    assert np.mean((low < 0.7) & (high > 0.7)) == pytest.approx(0.95, abs=0.006)


@pytest.mark.parametrize("seed", range(10))
def test_a_group_is_distinct_seeds_of_the_same_settings_and_code(tmp_path, seed):
    rng, longest = random.Random(seed), {}
    codes = [CODE, None, *(CODE | {name: "other"} for name in CODE), CODE | {"parts": "p then other"}]
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "loop").symlink_to(tmp_path / "links")
    for number in range(40):
        code, length = rng.choice(codes[: 2 + seed]), rng.randint(1, 5)
        own = {"model": rng.choice("ab"), "policy": rng.choice([None, "None"]), "seed": rng.randrange(3)}
        incidental = {"total_steps": number, "xpid": str(number), "device": rng.choice(["cpu", "cuda"])}
        folder = our_run(tmp_path / "runs" / str(number), [0] * length, code, **own, **incidental)
        for link in range(rng.randint(1, 2)):
            (tmp_path / "links" / f"{number}-{link}").symlink_to(folder)
        seeds = longest.setdefault((own["model"], own["policy"], codes.index(code)), {})
        seeds[own["seed"]] = max(seeds.get(own["seed"], 0), 100 * length)

    for path in (tmp_path, tmp_path / "links"):
        groups = find_groups(path)
        assert len({group.label for group in groups}) == len(groups) == len(longest)
        for group in groups:
            (key,) = {
                (r.settings["model"], r.settings["policy"], codes.index(meta(r.path).get("code"))) for r in group.runs
            }
            assert [(run.seed, run.frames) for run in group.runs] == sorted(longest[key].items())


def test_upstreams_runs_of_one_seed_all_count(tmp_path):
    for name in "ab":
        upstream_run(tmp_path / name, [1, 1], seed=0)
    assert figures_of(tmp_path, "runs") == [2]


def test_a_comparison_says_what_is_unequal(tmp_path, caplog):
    our_run(tmp_path / "a", [1], learner="vtrace", hidden_size=1024, count_key="grid", epochs=1)
    our_run(tmp_path / "b", [1], model="mine", learner="ppo", hidden_size=64, epochs=1)
    our_run(tmp_path / "c", [1], CODE | {"parts": "q"}, model="mine", learner="ppo", hidden_size=64, epochs=1)
    with caplog.at_level(logging.INFO, "torchbeast_ext"):
        labels = [row["method"] for row in torchbeast_ext.table(tmp_path)]
        assert labels == ["mine, own_code=p", "mine, own_code=q", "ride"]
        caplog.clear()
        torchbeast_ext.plot(tmp_path / "a", tmp_path / "b", out=tmp_path / "x.svg")
    assert caplog.messages == [
        "Unequal learner: ppo for mine; vtrace for ride.",
        "Unequal hidden_size: 64 for mine; 1024 for ride.",
        "ride counts visits by the whole grid (count_key).",
    ]


def test_training_does_not_import_pandas(tmp_path):
    code = f"""
import sys, torchbeast_ext.cli.main, torchbeast_ext.cli.sweep
torchbeast_ext.train(env="MiniGrid-Empty-5x5-v0", total_steps=1, savedir={str(tmp_path)!r})
sys.exit("pandas" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT).returncode == 0
