import csv
import io
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from minigrid.core.world_object import Box, Key
from PIL import Image
from support import log_rows, run, saved

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.analysis.coverage import Survey, reachable
from torchbeast_ext.analysis.logs import read_log
from torchbeast_ext.analysis.table import formatted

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
        [columns[n] for n in ("frames", "mean_episode_return", "extra")],
        [[10, 20, 30], [0.5, np.nan, 0.1], [np.nan, np.nan, 7]],
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a,b\n1,2\n", "no header"),
        (UPSTREAM.encode("utf-16"), "not UTF-8"),
        (UPSTREAM.replace("0.25", "n/a").encode(), "line 3: mean_episode_return is 'n/a'"),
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
    figures = {"frames": 300, "mean_return": 0.55, "return_low": 0.3, "return_high": 0.8, "frames_to_solve": 300}
    counts = {
        "task": "E",
        "method": "upstream ride",
        "runs": 3,
        "short_runs": 1,
        "solved_runs": 3,
        "success_rate": None,
    }
    assert row == pytest.approx(figures | counts)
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
    assert rows[0]["success_rate"] == pytest.approx(
        np.mean([float(log_rows(r)[-1]["recent_success_rate"]) for r in runs])
    )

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
    assert r"\$\textbackslash{}x\$\%" in formatted(rows, "latex")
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


def test_a_plot_leaves_out_the_first_episodes_and_the_runs_that_lack_a_column(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.axes.Axes.plot", lambda _, x, y, **__: drawn.append(y.tolist()))
    (tmp_path / "a.csv").write_text("step,mean_episode_return,recent_return,episodes,x\n1,1,1,9,5\n2,0,0.2,100,6\n")
    (tmp_path / "b.csv").write_text("step,mean_episode_return,recent_return,episodes\n1,1,1,9\n")
    for column in ("return", "x"):
        torchbeast_ext.plot(tmp_path, out=tmp_path / "x.svg", y=column)
    assert drawn == [[0.2], [1], [5, 6]]
