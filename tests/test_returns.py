"""Every return or success rate that a run reports, stops on or fades by is its policy's."""

import json
import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import log_rows, meta, run

import torchbeast_ext
from torchbeast_ext import recent

RANDOM = {"model": "impala", "learning_rate": 1e-12, "policy_lag": 0}  # its weights stay as they start


def samples(num_envs, odds, short, long, unroll, rollouts, seed, restart_every=None):
    """An episode is a win with these odds. A win has a length up to `short`, and a loss lasts `long`."""
    rng, episodes, tally = np.random.default_rng(seed), recent.RecentEpisodes(), recent.Tally(num_envs)

    def draw():
        wins = rng.random(num_envs) < odds
        return wins, np.where(wins, rng.integers(1, short + 1, num_envs), long)

    wins, left = draw()
    for number in range(rollouts):
        if restart_every and number % restart_every == 0:
            tally.restart(np.ones(num_envs, bool))
            wins, left = draw()
        steps = []
        for _ in range(unroll):
            done = (left := left - 1) == 0
            total, length, score = tally.add(1.0 * (done & wins), done, 1.0 * (done & wins)).T
            steps.append(np.column_stack([np.ones(num_envs), length, done, total, score]))
            wins, left = (np.where(done, new, old) for new, old in zip(draw(), (wins, left), strict=True))
        episodes.add(np.array(steps))
        assert len(episodes.episodes) < 2000 + 40 * num_envs
        if len(sample := episodes.sample()):
            yield sample[:, recent.RETURN].mean()


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(
    num_envs=st.sampled_from([3, 32, 500, 4096]),
    odds=st.sampled_from([0.02, 0.3, 0.9]),
    short=st.sampled_from([1, 10, 90]),
    long=st.sampled_from([2, 40]),
    unroll=st.sampled_from([3, 32]),
    restart_every=st.sampled_from([None, 40]),
)
def test_every_sample_is_within_sampling_error(num_envs, odds, short, long, unroll, restart_every):
    rollouts = (300 + 20_000 // num_envs) // unroll
    means = np.array(list(samples(num_envs, odds, short, long, unroll, rollouts, 0, restart_every)))
    assert len(means)
    assert np.abs(means - odds).max() < 4.5 * math.sqrt(odds * (1 - odds) / 100) + 0.01


def test_the_first_sample_has_no_bias():
    firsts = [next(samples(64, 0.3, 5, 60, 8, 100, seed)) for seed in range(150)]
    assert np.mean(firsts) == pytest.approx(0.3, abs=3 * 0.046 / math.sqrt(150))


def test_a_running_episode_is_replaced_by_hand():
    """The latest has run 5 steps. The next ended sooner, so it takes the other place; the third did too."""
    episodes = np.array(
        [[9, 5, 0, 0, 0], [8, 3, 1, 10, 0], [7, 5, 1, 20, 0], [6, 6, 1, 30, 0], [5, 9, 1, 40, 0]], float
    )
    assert recent._sample(episodes, 2)[:, recent.RETURN].tolist() == [10, 30]
    assert not len(recent._sample(episodes[:3], 2))


def test_a_random_policy_in_many_environments_is_not_flattered(tmp_path):
    wide = {"num_envs": 4096, "batch_size": 4096, "hidden_size": 4, "total_steps": 4096 * 32 * 11, "fade": True}
    result = torchbeast_ext.train(env="MiniGrid-Empty-8x8-v0", **RANDOM, **wide, stop_at_return=0.3, savedir=tmp_path)
    true, rows = torchbeast_ext.load(result).evaluate(1000), log_rows(result)
    assert not result.reached_return
    assert [row["recent_return"] == "nan" for row in rows] == [True] * 7 + [False] * 4  # until the first time-outs
    for row in rows[7:]:
        error = 4 * true.std_return / 10
        assert float(row["recent_return"]) == pytest.approx(true.mean_return, abs=error)
        assert float(row["fade"]) == pytest.approx(1 - true.mean_return, abs=error)
        assert float(row["recent_success_rate"]) == pytest.approx(true.success_rate, abs=0.16)


def test_a_few_episodes_give_no_figure(tmp_path):
    flags = ["--env", "MiniGrid-DoorKey-8x8-v0", "--total_steps", 5000, "--seed", 1, "--savedir", tmp_path]
    assert run("train", *flags)[1].endswith("too few episodes for a return.\n")
    assert int(log_rows(tmp_path / "latest")[-1]["episodes"]) > 0
    assert {row["fade"] for row in log_rows(tmp_path / "latest")} == {"1.0"}
    assert [torchbeast_ext.table(tmp_path)[0][name] for name in ("mean_return", "success_rate")] == [None, None]


def test_a_run_that_ends_while_it_learns_fast_reports_its_final_weights(tmp_path):
    result = torchbeast_ext.train(env="MiniGrid-MultiRoom-N7-S4-v0", seed=102, total_steps=15_000, savedir=tmp_path)
    true = torchbeast_ext.load(result).evaluate(300).mean_return
    assert result.recent_return == torchbeast_ext.table(result)[0]["mean_return"] == pytest.approx(true, abs=0.06)


class StepCost(gym.RewardWrapper):
    def reward(self, reward):
        return reward - 0.2


@pytest.mark.parametrize("wrapper", [f"{__name__}:StepCost", "minigrid.wrappers:PositionBonus"])
def test_success_is_the_tasks_own_whatever_the_reward(train, wrapper):
    """Untrained, the two agents have the same weights, and so play the same episodes."""
    plain, shaped = (
        torchbeast_ext.load(train(env="MiniGrid-Empty-5x5-v0", **RANDOM, wrapper=some, total_steps=1)).evaluate(40)
        for some in ([], wrapper)
    )
    assert 0 < plain.success_rate == shaped.success_rate < 1
    assert abs(plain.mean_return - shaped.mean_return) > 1


class Telling(gym.Wrapper):
    """It tells only of its wins."""

    def step(self, action):
        outcome = self.env.step(action)[:4]
        reward = outcome[1]
        return *outcome, {"is_success": True, "gems": {"red": 3}, "name": "x"} if reward else {"stumbles": np.int8(2)}


@pytest.mark.parametrize(("settings", "has_success"), [({}, False), ({"success_return": 1}, True)])
def test_a_task_without_a_success_has_none_unless_it_is_given_one(train, settings, has_success):
    result = train(env="toys:CueVector-v0", total_steps=2560, **settings)
    rate, last = json.loads(run("eval", result.path, "--json")[0])["success_rate"], log_rows(result)[-1]
    assert (rate is not None, last["recent_success_rate"] != "nan", float(last["fade"]) < 0.3) == (has_success,) * 3
    assert (meta(result)["final"]["success_rate"] is not None) == has_success


@pytest.mark.parametrize("workers", [0, 2])
def test_info_gives_the_success_and_more_columns(train, workers):
    result = train(env="toys:CueVector-v0", wrapper=f"{__name__}:Telling", **RANDOM, num_actors=workers)
    last = log_rows(result)[-1]
    assert last["recent_success_rate"] == last["recent_return"] != "1.0"
    assert {name: x for name, x in last.items() if "info" in name} == {"info_gems_red": "3.0", "info_stumbles": "2.0"}


class Late(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return *self.env.step(action)[:4], {"late": 1} if self.steps > 40 else {}


def test_a_column_that_comes_late_is_in_the_header(train):
    rows = log_rows(train(env="toys:Clock-v0", wrapper=f"{__name__}:Late"))
    assert [row["info_late"] for row in rows] == [None, None, "1.0", "1.0", "1.0"]
