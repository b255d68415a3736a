"""A saved agent plays, and a resumed run goes on with, the task that was trained, as it was trained."""

import json
import random
import shutil
import subprocess
import sys
from collections import Counter, deque
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import minigrid
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from minigrid.core.actions import Actions
from minigrid.core.world_object import Lava
from minigrid.minigrid_env import MiniGridEnv
from support import ENVIRONMENT, ROOT, assert_same_run, log_rows, meta, run, saved

import torchbeast_ext
from torchbeast_ext import TrainingError, UsageError
from torchbeast_ext.analysis.episodes import episodes
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.envs import make_vec
from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.engine.vector import CompiledVectorEnv
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.runtime import seeds

SPACES = [
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([2, 5]),
    spaces.Box(-9, 9, (3,), np.float64),
    spaces.Box(0, 255, (10, 10, 3), np.uint8),
    spaces.Box(0, 3, (2, 5, 5), np.int64),
    spaces.Box(0, 255, (36, 40, 3), np.uint8),
    spaces.Box(0, 255, (2, 36, 36, 3), np.uint8),
    spaces.Text(9, charset="ab "),
]


class Noise(gym.Env):
    """It shows random observations, and pays by the action's own number."""

    def __init__(self, space, first):
        self.observation_space, self.action_space = space, spaces.Discrete(3, start=first)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), float(action), False, False, {}


def logits_of(agent):
    seen = []
    agent.agent.actor.policy.register_forward_hook(lambda *call: seen.append(call[-1][0]["policy_logits"]))
    return seen


@settings(max_examples=14, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(SPACES), min_size=1, max_size=3),
    st.sampled_from(
        [lambda parts: parts[0], spaces.Tuple, lambda parts: spaces.Dict(dict(zip("abc", parts, strict=False)))]
    ),
    st.sampled_from([0, 10, -1]),
    st.sampled_from(["scout", "ride", "rapid"]),
)
def test_act_eval_and_watch_see_and_do_the_same(train, parts, join, first, model):
    torchbeast_ext.register_env("Noise-v0", Noise, space=join(parts), first=first, max_episode_steps=4)
    agent = torchbeast_ext.load(train(env="Noise-v0", model=model, use_lstm=True, num_envs=2, total_steps=64))
    seen = logits_of(agent)
    total = agent.evaluate(1, greedy=True).mean_return
    for episode in episodes(agent, 1, greedy=True):
        episode.finish()
    envs = make_vec("Noise-v0", 1)
    observation, reward, rewards = envs.reset(seed=seeds.first_level_seed(0, "evaluation"))[0], 0, []
    for step in range(4):
        observation, reward, *_ = envs.step(agent.act(observation, step == 0, reward, greedy=True))
        rewards.append(reward[0])
    played = [torch.cat(seen[start : start + 4]) for start in (0, 4, 8)]
    torch.testing.assert_close(played[1:], played[:1] * 2)
    assert total == episode.total_reward == sum(rewards)


class Offset(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + 100


class Counting(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.counts, self.name = Counter(), "mine"

    def step(self, action):
        self.counts["steps", 0] += 1
        observation, _, *rest = self.env.step(action)
        return observation, float(self.counts["steps", 0]), *rest


@pytest.mark.parametrize("workers", [0, 2])
def test_wrappers_keep_their_statistics_and_evaluation_freezes_them(train, workers):
    wrappers = [f"{__name__}:Offset", "gymnasium.wrappers:NormalizeObservation", f"{__name__}:Counting"]
    result = train(env="toys:Clock-v0", wrapper=wrappers, num_actors=workers, total_steps=384, xpid="x")
    agent = torchbeast_ext.load(result)
    assert agent.evaluate(1).mean_return == 49 + 50 + 51  # each copy has taken 48 steps
    for episode in episodes(agent, 1):
        first, statistics = episode.player.inputs["frame"].item(), episode.env.get_wrapper_attr("obs_rms")
        episode.finish()
    assert first == pytest.approx(-1.5 / 1.25**0.5, abs=0.1)  # the clock shows 0, 1, 2 and 3
    assert statistics.count == pytest.approx(48 + 16 + 1, abs=0.01)
    resumed = train(env="toys:Clock-v0", xpid="x", resume=True, total_steps=512)
    assert float(log_rows(resumed)[-1]["mean_rewards"]) == np.mean(range(49, 65))


def test_the_engine_and_the_device_are_kept(train):
    result = train(engine="gymnasium", device="cpu", xpid="x")
    assert torchbeast_ext.load(result).environments().engine == "gymnasium"
    assert torchbeast_ext.config.resolve.resolve_resumed(saved(result)["flags"], {}).device == "cpu"


def test_an_id_that_now_names_another_task_is_refused(train, tmp_path):
    torchbeast_ext.register_env("Sized-v0", minigrid.envs.EmptyEnv, size=5)
    result = train(env="Sized-v0", xpid="x")
    torchbeast_ext.register_env("Sized-v0", minigrid.envs.EmptyEnv, size=8)
    for play in (
        lambda: torchbeast_ext.load(result).evaluate(1),
        lambda: torchbeast_ext.train(savedir=tmp_path, xpid="x", resume=True, total_steps=768),
    ):
        with pytest.raises(UsageError, match="not registered as it was"):
            play()
    assert torchbeast_ext.load(result).evaluate(1, env="Sized-v0").episodes == 1


def task_plugin(folder, name, limit):
    code = f"import torchbeast_ext, toys\ntorchbeast_ext.register_env('Own-v0', toys.Clock, max_episode_steps={limit})"
    (folder / f"{name}.py").write_text(code)
    return folder / f"{name}.py"


def test_each_run_gets_its_own_plugins_task(train, tmp_path):
    runs = [train(env="Own-v0", plugin=task_plugin(tmp_path, f"limit_{limit}", limit)) for limit in (2, 5)]
    assert [torchbeast_ext.load(result).evaluate(1).mean_return for result in runs] == [2, 5]


def test_the_script_gives_the_server_its_flags_and_eval_adds_plugins(tmp_path):
    environment = ENVIRONMENT | {
        "VIRTUAL_ENV": sys.prefix,
        "PATH": f"{Path(sys.executable).parent}:{ENVIRONMENT['PATH']}",
    }
    flags = ["--plugin", task_plugin(tmp_path, "my task", 2), "--plugin=own_parts", "--wrapper", "toys:Doubled"]
    flags += ["--model", "scout", "--total_steps", "1", "--savedir", tmp_path]
    done = subprocess.run(
        [ROOT / "run_scripts" / "polybeast.sh", "Own-v0", *flags], env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(run("eval", tmp_path / "latest", "--plugin", "toys", "--json")[0])["mean_return"] == 6


class Hoarder(Bonus):
    saved = ("action", "table", "nested", "rng")

    def __init__(self, task, settings):
        super().__init__(task, settings)
        self.action, self.table, self.nested, self.rng = Actions.right, Counter(), {}, np.random.default_rng(0)

    def forward(self, rollout):
        self.action, self.table[len(self.table)] = Actions.left, self.table[99] + 1
        self.nested = {Actions.drop: [np.arange(3)[::-1], np.broadcast_to(np.float32(1), 2), {1}, np.str_("a")]}
        return torch.full_like(rollout.reward, self.rng.random() + np.random.rand() + random.random()), {}


def test_what_a_bonus_saves_comes_back_and_its_draws_repeat(train):
    model = f"{__name__}:Hoarder"
    bonus = torchbeast_ext.load(train(model=model, total_steps=256, xpid="x")).agent.rewards.bonus
    assert (bonus.action, bonus.table) == (Actions.left, {0: 1, 1: 1})
    assert (type(bonus.action), type(bonus.table), type(bonus.nested[4][0])) == (Actions, Counter, np.ndarray)
    np.testing.assert_equal(bonus.nested, {4: [[2, 1, 0], [1, 1], {1}, "a"]})
    assert_same_run(train(model=model, xpid="x", resume=True), train(model=model))


def test_an_explorer_with_an_explorer_is_named(train):
    second = train(model="cbet", explorer=train(model="cbet").path)
    with pytest.raises(UsageError, match="has an explorer itself"):
        train(model="cbet", explorer=second.path)


class Careless(gym.Env):
    """It draws from the global generators, gives its seed to an old one, and shows one array for ever."""

    observation_space, action_space, shown = spaces.Box(0, 9, (2,)), spaces.Discrete(2), np.zeros(2, np.float32)

    def __init__(self, nan_at=None):
        self.bias, self.nan_at, self.lifetime = np.random.rand(), nan_at, 0

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        self.shown[:] = 0, random.random()
        return self.shown, {}

    def step(self, action):
        self.lifetime += 1
        self.shown[:] = np.nan if self.lifetime == self.nan_at else 1, np.random.rand()
        return self.shown, self.bias + torch.rand(()).item(), random.random() < 0.2, False, {}


gym.register("Careless-v0", Careless)
gym.register("Poisoned-v0", Careless, kwargs={"nan_at": 90})


def test_global_draws_and_large_seeds_give_one_run(train):
    settings, before = {"env": "Careless-v0", "seed": 1234}, (random.getstate(), np.random.get_state()[1].tolist())
    first = train(**settings)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())
    assert_same_run(first, train(**settings, num_actors=2))
    assert log_rows(first) != log_rows(train(env="Careless-v0", seed=1234 + 256))
    assert torchbeast_ext.load(first).evaluate(9, seed=2**32 - 1) == torchbeast_ext.load(first).evaluate(
        9, seed=2**32 - 1
    )


@given(st.integers(0, 2**32 - 1))
@settings(derandomize=True, database=None)
def test_level_seeds_are_small_and_keep_to_their_purpose(seed):
    for index, purpose in enumerate(["training", "fixed levels", "evaluation in training", "evaluation"]):
        first = seeds.first_level_seed(seed, purpose)
        last = first + seeds.PART // 2 - 1
        assert (first // seeds.PART % 4, last // seeds.PART % 4, last < 2**31) == (index, index, True)


def test_a_reused_array_is_copied():
    envs = make_vec("Careless-v0", 8)
    envs.reset(seed=0)
    lasts = [last for _ in range(9) for last in envs.step([0] * 8)[4].get("final_obs", ()) if last is not None]
    assert {last[0] for last in lasts} == {1}
    batch = EnvFactory("Careless-v0").batch(8, Request())
    assert len(set(batch.reset(0)["frame"][:, 1])) == 8


def test_a_nan_observation_is_named(train):
    result = train(env="Poisoned-v0", xpid="x")
    message = r"the environment gave an observation \(frame\[0\]\) of nan"
    with pytest.raises(TrainingError, match=message):
        train(env="Poisoned-v0", xpid="y", total_steps=1280)
    with pytest.raises(TrainingError, match=message):
        torchbeast_ext.load(result).evaluate(3000)
    with pytest.raises(UsageError, match=message):
        torchbeast_ext.load(result).act([[np.nan, 0]], True)


def changed(**attributes):
    def make():
        vars(env := minigrid.envs.KeyCorridorEnv(room_size=3, num_rows=2)).update(attributes)
        return env

    return make


@pytest.mark.parametrize(
    ("make", "engine"),
    [
        (changed(), "compiled"),
        (changed(max_steps=9), "compiled"),
        (lambda: minigrid.envs.EmptyEnv(agent_start_pos=np.array([2, 3])), "compiled"),
        (changed(_reward=lambda: 5), "gymnasium"),
        (changed(action_space=spaces.Discrete(4)), "gymnasium"),
        (changed(num_rows=1), "gymnasium"),
        (lambda: gym.wrappers.TimeLimit(changed()(), 99), "gymnasium"),
    ],
)
def test_only_the_stock_task_is_compiled(train, make, engine):
    torchbeast_ext.register_env("Made-v0", make)
    assert meta(train(env="Made-v0", total_steps=1))["args"]["engine"] == engine


def test_a_replaced_method_is_played_in_other_processes_too(train, monkeypatch, tmp_path):
    monkeypatch.setattr(MiniGridEnv, "_reward", lambda _: 7.0)
    settings = {"env": "MiniGrid-Empty-Random-5x5-v0", "num_envs": 8, "unroll_length": 16, "total_steps": 256}
    for folder in (
        train(**settings, num_actors=1),
        *torchbeast_ext.sweep(**settings, polybeast=True, savedir=tmp_path / "s"),
    ):
        sums = [float(row["mean_rewards"]) * 128 for row in log_rows(folder)]
        assert any(sums) and {total % 7 for total in sums} == {0}
    assert folder.parent.name == "s"
    monkeypatch.undo()
    monkeypatch.setattr(Lava, "can_overlap", lambda _: False)
    assert EnvFactory("MiniGrid-LavaCrossingS9N1-v0").engine == "gymnasium"


def test_make_vec_with_extras_is_compiled():
    assert isinstance(make_vec("MiniGrid-DoorKey-8x8-v0", 2, extras=["grid"]), CompiledVectorEnv)


class Centred(gym.ObservationWrapper):
    """It makes its parts at the first observation."""

    def observation(self, observation):
        if not hasattr(self, "kept"):
            self.kept, self.statistics = deque(maxlen=5), SimpleNamespace(count=0)
        self.kept.append(observation.copy())
        self.statistics.count += 1
        return np.float32([self.statistics.count + len(self.kept) / 10])


def test_the_agents_own_vector_env_has_what_the_wrappers_learned(train, caplog):
    result = train(env="toys:Clock-v0", wrapper=f"{__name__}:Centred", total_steps=384)
    agent = torchbeast_ext.load(result)
    observation, _ = agent.make_vec(2).reset(seed=0)
    assert observation.tolist() == [[48 + 16 + 2 + 0.5]] * 2  # steps, ends, and the two first resets
    agent.act(observation, True)
    assert "make_vec" not in caplog.text
    torchbeast_ext.load(result).act(observation, True)
    assert "make_vec" in caplog.text
    with pytest.raises(UsageError, match="one for each of the 2"):
        agent.act(observation, [True] * 3)


@pytest.mark.parametrize("workers", [0, 2])
def test_returns_are_counted_before_a_reward_normaliser(train, workers):
    settings = {"env": "toys:Clock-v0", "num_actors": workers, "total_steps": 512, "model": "impala"}
    plain, scaled = train(**settings), train(**settings, wrapper="gymnasium.wrappers:NormalizeReward")
    assert scaled.recent_return == plain.recent_return == torchbeast_ext.load(scaled).evaluate(2).mean_return
    assert log_rows(scaled)[-1]["mean_rewards"] != log_rows(plain)[-1]["mean_rewards"]


def test_runs_are_grouped_by_how_they_trained(train):
    def sizes(*runs):
        return sorted(torchbeast_ext.results(*runs).method.value_counts())

    first = train(seed=1, lr_horizon=4096)
    assert sizes(first, train(seed=2, lr_horizon=4096, alpha=0.5)) == [2]  # Adam has no α
    train(seed=3, xpid="x", total_steps=128)
    assert sizes(first, train(seed=3, xpid="x", resume=True, lr_horizon=4096)) == [1, 1]
    explorer, guided = train(model="cbet", seed=1).path, []
    for seed in (1, 2):
        guided.append(train(model="cbet", explorer=explorer, seed=seed))
        shutil.copy(train(model="cbet", seed=5).path / "model.tar", explorer)
    assert sizes(*guided) == [1, 1]
