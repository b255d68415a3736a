"""Observations of any form, and worlds of one's own."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from minigrid.core import constants
from minigrid.core.world_object import Ball
from minigrid.envs import EmptyEnv
from minigrid.wrappers import ImgObsWrapper
from support import log_rows, meta, saved, trainer_for

import torchbeast_ext
from torchbeast_ext import UsageError, World
from torchbeast_ext.config.registry import METHODS, WORLDS
from torchbeast_ext.envs import make_vec
from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.envs.fields import MAX_WORDS, word_hashes
from torchbeast_ext.envs.task import Task
from torchbeast_ext.models.fields import Standardise
from torchbeast_ext.standalone import BonusWrapper

BYTES = {"low": 0, "high": 255, "dtype": np.uint8}
HACK = spaces.Dict(
    glyphs=spaces.Box(0, 5976, (13, 21), np.int16),
    blstats=spaces.Box(-(2**31), 2**31, (27,), np.int64),
    message=spaces.Box(shape=(256,), **BYTES),
)


def task_of(space, *overruled):
    space.seed(0)
    return Task.of(space, spaces.Discrete(2), [space.sample()], overruled)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(shape=(4, 48, 40, 3), **BYTES), {"observation": ("pixels", (12, 48, 40))}),
        (spaces.Box(shape=(4, 84, 84), **BYTES), {"observation": ("pixels", (4, 84, 84))}),
        (spaces.Box(shape=(10, 10, 3), **BYTES), {"observation": ("numbers", (10, 10, 3))}),
        (spaces.Box(0, 9999, (12, 12), np.uint16), {"observation": ("numbers", (12, 12, 1))}),
        (spaces.Box(0, 1, (6, 11, 20)), {"observation": ("numbers", (6, 11, 20))}),
        (spaces.Box(0, 1, (3, 11, 20)), {"observation": ("numbers", (11, 20, 3))}),
        (spaces.Box(0, 1, (20, 7, 7)), {"observation": ("numbers", (7, 7, 20))}),
        (HACK, {"glyphs": ("symbols", (13, 21, 1)), "blstats": ("numbers", (27,)), "message": ("words", (MAX_WORDS,))}),
        (
            spaces.Tuple([spaces.Discrete(3), spaces.Dict(reward=spaces.Box(shape=(36, 36), **BYTES))]),
            {"1.reward": ("pixels", (1, 36, 36)), "0": ("choice", ())},
        ),
    ],
)
def test_each_field_is_read_as_what_it_is(space, expected):
    assert {name: (field.kind, field.shape) for name, field in task_of(space).fields.items()} == expected


def test_a_guess_is_named_and_can_be_overruled():
    space = spaces.Box(0, 1, (6, 11, 20))
    assert "channels last, by a guess" in task_of(space).in_words()
    assert task_of(space, "frame=numbers:first").observation_shape == (11, 20, 6)
    assert list(task_of(HACK, "glyphs=ignore", "blstats=choice").fields) == ["blstats", "message"]
    for overruled, message in [
        ("glyph=ignore", "Did you mean glyphs"),
        ("glyphs=symbol", "symbols"),
        ("*=ignore", "every"),
    ]:
        with pytest.raises(UsageError, match=message):
            task_of(HACK, overruled)


def test_a_stack_is_joined_along_the_channels_and_a_vector_is_gymnasiums():
    stack = spaces.Box(0, 9, (2, 5, 4, 3), np.int64)
    seen = task_of(stack).observations(lambda _: [sample := stack.sample(), sample], ())["frame"]
    assert seen.shape == (2, 5, 4, 6)
    flat = spaces.Dict(a=spaces.MultiDiscrete([2, 3], start=[1, 5]), b=spaces.Box(0, 1, (2,)), c=spaces.MultiBinary(2))
    for space, expected in [(stack, lambda x: np.concatenate(x, -1)), (flat, lambda x: spaces.flatten(flat, x))]:
        task, sample = task_of(space), space.sample()
        np.testing.assert_allclose(task.observations(lambda f, x=sample: [f.find(x)], ())["frame"][0], expected(sample))


def test_words_are_hashed_however_they_come():
    assert word_hashes("Go  left!") == word_hashes(np.frombuffer(b"go left !\0\0", np.uint8)) != word_hashes("left go!")
    assert word_hashes("a " * 200 + "b") != word_hashes("a " * 200 + "c")
    assert word_hashes("") == [0] * MAX_WORDS


def test_standardising_by_hand():
    layer = Standardise(2)
    assert layer(torch.tensor([[1.0, 1000], [3, 1000]])).tolist() == [[-1, 0], [1, 0]]
    with torch.no_grad():
        assert layer(torch.tensor([[4.0, 1001]])).tolist() == [[2, 5]]
    assert layer.sums[0].tolist() == [2, 2]


class Quiz(gym.Env):
    """One step, which pays for naming the bit that `show` hides in the observation."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, show):
        self.observation_space, self.show = space, show

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit), {}

    def step(self, action):
        return self.show(0), float(action == self.bit), True, False, {}


def hack(glyph=0, stat=0, text=b""):
    message = np.frombuffer(text.ljust(256, b"\0"), np.uint8)
    return {"glyphs": np.full((13, 21), 2359 + glyph, np.int16), "blstats": np.full(27, stat), "message": message}


PICTURE = spaces.Box(shape=(36, 36, 3), **BYTES)
QUIZZES = {
    "a large constant": (spaces.Box(0, 1e4, (2,)), lambda bit: np.float32([bit, 1000])),
    "a loose bound": (spaces.Box(shape=(5, 5, 4), **BYTES), lambda bit: np.eye(100, dtype="u1")[bit].reshape(5, 5, 4)),
    "text": (spaces.Text(20), lambda bit: ["take the red one", "take the blue one"][bit]),
    "a glyph": (HACK, lambda bit: hack(glyph=bit)),
    "a number": (HACK, lambda bit: hack(stat=50 + bit)),
    "a message": (HACK, lambda bit: hack(text=[b"It opens.", b"It is locked."][bit])),
    "a choice beside pixels": (
        spaces.Tuple([PICTURE, spaces.Discrete(2)]),
        lambda bit: (np.zeros(PICTURE.shape, "u1"), bit),
    ),
}


@pytest.mark.parametrize("name", QUIZZES)
def test_each_field_reaches_the_policy(train, name):
    torchbeast_ext.register_env("Quiz-v0", Quiz, space=QUIZZES[name][0], show=QUIZZES[name][1])
    result = train(env="Quiz-v0", stop_at_return=0.9, total_steps=8000, learning_rate=0.01)
    assert result.reached_return
    assert torchbeast_ext.load(result).evaluate(20, greedy=True).mean_return == 1


SMALL_HACK = spaces.Dict(map=spaces.Box(0, 5976, (4, 5), np.int16), clock=spaces.Box(0, 9, (1,)), say=spaces.Text(9))


class Ticking(gym.Env):
    observation_space, action_space = SMALL_HACK, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        seen = {"map": np.full((4, 5), 9000 * action, "i2"), "clock": np.float32([self.time]), "say": "hello"}
        return seen, 0.0, False, self.time == 6, {}


gym.register("Ticking-v0", Ticking)


@pytest.mark.parametrize("model", sorted(METHODS.keys() - {"amigo", "csg", "gan-curiosity"}))
def test_every_general_method_trains_on_fields(train, model):
    state = saved(train(env="Ticking-v0", model=model, total_steps=256))["agent"]
    assert any("reader.encoders" in name for name in state if "bonus" in name) == (
        "embedding" in METHODS.load(model).Settings.model_fields
    )


@pytest.mark.parametrize(("key", "states"), [(None, 2), ("clock", 7), ("say", 1)])
def test_a_clock_is_not_counted_unless_it_is_asked_for(key, states):
    trainer = trainer_for(env="Ticking-v0", model="count", count_key=key)
    rollout = trainer.collector.collect()
    assert len(torch.cat(rollout.keys(trainer.settings.key_name)[1:]).unique()) == states
    assert rollout.successor.keys() >= SMALL_HACK.keys()


def test_the_wrapper_takes_fields():
    envs = BonusWrapper(make_vec("Ticking-v0", 2), "ride", unroll_length=4)
    envs.reset(seed=0)
    before = [weight.clone() for weight in envs.bonus.rewards.bonus.embedding.reader.parameters()]
    assert all(envs.step(np.array([0, 1]))[1].all() for _ in range(9))
    assert not all(map(torch.equal, before, envs.bonus.rewards.bonus.embedding.reader.parameters()))


class Hinted(gym.ObservationWrapper):
    """Beside MiniGrid's image: which of the two idle actions wins."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Dict({**env.observation_space, "hint": spaces.Discrete(2)})

    def observation(self, observation):
        self.hint = int(self.np_random.integers(2))
        return observation | {"hint": self.hint}

    def step(self, action):
        won = action == 5 + self.hint
        return super().step(action)[0], float(won), action >= 5, False, {}


def test_a_key_beside_minigrids_image_is_read(train):
    result = train(env="MiniGrid-Empty-5x5-v0", wrapper=f"{__name__}:Hinted", total_steps=20_000, stop_at_return=0.9)
    assert (result.reached_return, meta(result)["args"]["policy"]) == (True, "mirror")


class Listener(torch.nn.Linear):
    reads = ("mission", "direction", "done")

    def __init__(self, fields, num_actions):
        super().__init__(fields["mission"].shape[0], num_actions + 1)

    def initial_state(self, batch_size):
        return ()

    def forward(self, inputs, core_state=()):
        out = super().forward(inputs["mission"] / 2**31) + inputs["direction"][..., None]
        return {"policy_logits": out[..., 1:], "baseline": out[..., 0]}, core_state


@pytest.mark.parametrize("name", ["KeyCorridorS3R1", "UnlockPickup", "Empty-5x5", "ObstructedMaze-1Dl"])
def test_a_policy_may_ask_for_the_mission_on_either_engine(train, name):
    ours, real = (
        EnvFactory(f"MiniGrid-{name}-v0", engine=e).batch(12, Request({"mission"})) for e in ("compiled", "gymnasium")
    )
    np.testing.assert_equal(ours.reset(0), real.reset(0))
    assert train(env=f"MiniGrid-{name}-v0", model="impala", policy=f"{__name__}:Listener", total_steps=1).frames


def test_an_input_that_does_not_exist_is_named(train, monkeypatch):
    monkeypatch.setattr(Listener, "reads", ("mision",))
    with pytest.raises(UsageError, match="reads: 'mision'"):
        train(model="impala", policy=f"{__name__}:Listener")


class Renumbered(gym.ActionWrapper):
    def action(self, action):
        return [5, 2, 6, 0, 3, 1, 4][action]


class Stacked(gym.wrappers.FrameStackObservation):
    def __init__(self, env):
        super().__init__(ImgObsWrapper(env), 4)


@pytest.mark.parametrize(
    "wrapper", [f"{__name__}:Renumbered", f"{__name__}:Stacked", "minigrid.wrappers:OneHotPartialObsWrapper"]
)
def test_scout_learns_without_what_does_not_hold(tmp_path, wrapper):
    result = torchbeast_ext.train(
        env="MiniGrid-MultiRoom-N2-S4-v0", wrapper=wrapper, stop_at_return=0.6, total_steps=80_000, savedir=tmp_path
    )
    assert (result.reached_return, meta(result)["args"]["notes"]) == (True, False)


class Orange(EmptyEnv):
    """A ball of a seventh colour lies out of the first view, from the `first`th level on."""

    def __init__(self, first):
        super().__init__(size=8)
        self.levels_left = first

    def _gen_grid(self, width, height):
        super()._gen_grid(width, height)
        self.agent_dir, self.levels_left = 3, self.levels_left - 1
        if self.levels_left < 0:
            self.put_obj(Ball("orange"), 2, 5)


@pytest.mark.parametrize(("first", "kind"), [(0, "symbols"), (30, "view")])
def test_a_seventh_colour_trains(train, monkeypatch, first, kind):
    monkeypatch.setitem(constants.COLOR_TO_IDX, "orange", 6)
    torchbeast_ext.register_env("Orange-v0", Orange, first=first, max_episode_steps=3)
    assert torchbeast_ext.load(train(env="Orange-v0", total_steps=1280)).task.kind == kind


class Clockwork(World):
    @staticmethod
    def recognises(env):
        return isinstance(env.unwrapped, Ticking)

    def success(self, observation, reward, terminated, truncated, info):
        return truncated and observation["map"].any()

    def state(self, observation):
        return observation["clock"] // 4

    def effect(self, observation):
        return int(observation["clock"][0] in (2, 3))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_users_world_is_detected_and_says_what_counts(train, monkeypatch, workers):
    monkeypatch.setitem(WORLDS, "clockwork", WORLDS["general"]._replace(target=Clockwork))
    settings = {"env": "Ticking-v0", "unroll_length": 6, "first_visit": 1, "first_effect": 10, "num_actors": workers}
    rows = log_rows(train(**settings, fade=False, stop_at_return=1, total_steps=2400))
    assert float(rows[0]["mean_intrinsic_rewards"]) == pytest.approx((1 + 10) / 6)
    assert float(rows[-1]["recent_success_rate"]) > 0
    assert log_rows(train(**settings, world="general", total_steps=960))[-1]["recent_success_rate"] == "nan"


class Told(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {"is_success": np.True_}


def test_the_bonus_wrapper_takes_a_numpy_success_and_no_time_out_for_a_win(caplog):
    def fade_after(make, **settings):
        envs = BonusWrapper(gym.vector.SyncVectorEnv([make] * 8, autoreset_mode="SameStep"), "count", **settings)
        envs.reset(seed=0)
        for _ in range(45):
            envs.step(np.zeros(8, int))
        return envs.bonus.rewards.fade.value

    assert fade_after(lambda: Told(gym.make("toys:Clock-v0"))) == 0
    paid = partial(gym.wrappers.TransformReward, func=lambda reward: reward + 0.5)
    assert fade_after(lambda: paid(gym.make("MiniGrid-Empty-5x5-v0", max_steps=2)), epochs=3) == 1
    assert "epochs has no effect" in caplog.text
