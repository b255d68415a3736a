"""The compiled engine, played beside the real `minigrid`."""

import re
from collections import Counter

import gymnasium as gym
import minigrid
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from minigrid.core import constants
from minigrid.core.actions import Actions
from minigrid.wrappers import FullyObsWrapper
from player import scripted_action

from torchbeast_ext import UsageError
from torchbeast_ext.envs import codes, make_vec
from torchbeast_ext.envs.batch import Levels, Request
from torchbeast_ext.envs.engine.vector import CompiledVectorEnv
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.envs.ids import compiled_ids

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

IDS = compiled_ids()


def play_side_by_side(env_id, choose, enough, view_size=None, seed=7):
    """Step both until `enough(events)`, comparing everything. Returns the count of each event."""
    ours = make_vec(env_id, 1, view_size)
    assert isinstance(ours, CompiledVectorEnv)
    real = gym.make(env_id, **({"agent_view_size": view_size} if view_size else {})).unwrapped
    rng, events = np.random.default_rng(seed), Counter()

    def assert_same(seen, expected):
        assert np.array_equal(np.squeeze(seen["image"]), expected["image"])
        assert seen["direction"] == expected["direction"]

    assert_same(ours.reset(seed=seed)[0], real.reset(seed=seed)[0])
    while not enough(events):
        assert events["step"] < 20_000, events
        action = choose(real, rng)
        faced = real.grid.get(*real.front_pos)
        was_locked = getattr(faced, "is_locked", False)
        expected, *outcome, _ = real.step(action)
        seen, *our_outcome, info = ours.step([action])
        assert [array[0] for array in our_outcome] == outcome
        reward, terminated, truncated = outcome
        events.update(step=1, win=int(reward > 0), loss=int(terminated and reward <= 0), timeout=int(truncated))
        events.update(unlock=int(was_locked and faced.is_open))
        events.update(box=int(action == Actions.toggle and faced is not None and faced.contains is not None))
        if terminated or truncated:
            assert_same(info["final_obs"][0], expected)
            expected, _ = real.reset()
        assert_same(seen, expected)
    return events


def mostly_scripted(env, rng):
    return int(rng.integers(env.action_space.n)) if rng.random() < 0.15 else scripted_action(env, rng)


@pytest.mark.parametrize("env_id", IDS)
def test_scripted_play_matches_minigrid(env_id):
    events = play_side_by_side(env_id, mostly_scripted, lambda events: events["win"] >= 3)
    if re.search("KeyCorridor|ObstructedMaze|DoorKey|Unlock", env_id):
        assert events["unlock"] >= 3
    if re.search("Dlh|Q-|Full", env_id):
        assert events["box"] >= 3


@pytest.mark.parametrize("env_id", IDS)
def test_random_play_matches_minigrid(env_id):
    endings = 10 if re.search("Lava|Dynamic", env_id) else 1
    play_side_by_side(env_id, lambda _, rng: int(rng.integers(7)), lambda e: e["timeout"] + e["loss"] >= endings)


@pytest.mark.parametrize("view_size", [3, 5, 9, 11, 33, 61])
@pytest.mark.parametrize("name", ["MultiRoom-N7-S8-v0", "ObstructedMaze-2Dlhb-v1", "Dynamic-Obstacles-8x8-v0"])
def test_any_odd_view(name, view_size):
    play_side_by_side(f"MiniGrid-{name}", mostly_scripted, lambda events: events["step"] >= 150, view_size)


@pytest.mark.parametrize("env_id", IDS)
def test_a_seed_gives_minigrids_level(env_id):
    count, seed = 4 if "N12" in env_id else 60, 2**40
    grids = EnvFactory(env_id).batch(count, Request({"grid"})).reset(seed)["grid"]
    real = FullyObsWrapper(gym.make(env_id))
    for copy in range(count):
        assert np.array_equal(grids[copy], real.reset(seed=seed + copy)[0]["image"])


@pytest.mark.parametrize("name", ["Empty-5x5", "KeyCorridorS3R1", "Dynamic-Obstacles-5x5"])
def test_both_engines_go_on_alike_after_a_win(name):
    ours, real = (
        EnvFactory(f"MiniGrid-{name}-v0", engine=engine).batch(24, Request(ignore_wins=True))
        for engine in ("compiled", "gymnasium")
    )
    np.testing.assert_equal(ours.reset(3), real.reset(3))
    wins = 0
    for actions in np.random.default_rng(0).choice([0, 1, 2, 2, 3, 3, 4, 5], size=(400, 24)):
        step = ours.step(actions)
        np.testing.assert_equal(step, real.step(actions))
        assert not step.terminated[step.reward > 0].any()
        wins += (step.reward > 0).sum()
    assert wins


@pytest.mark.parametrize("levels", [None, Levels(first=5, count=3)])
def test_both_engines_give_the_same_batch(levels):
    extras = {"grid", "panorama", "grid_key", "frame_key", "position_key"}
    name = "MiniGrid-MultiRoom-N2-S4-v0"
    ours, real = (
        EnvFactory(name, engine=engine).batch(4, Request(extras, levels)) for engine in ("compiled", "gymnasium")
    )
    np.testing.assert_equal(ours.reset(3), real.reset(3))
    starts = set()
    for actions in np.random.default_rng(0).integers(7, size=(200, 4)):
        step = ours.step(actions)
        np.testing.assert_equal(step, real.step(actions))
        starts.update(step.observation["grid_key"][step.terminated | step.truncated].tolist())
    assert len(starts) == 3 if levels else len(starts) >= 20


def test_the_vector_env_follows_gymnasiums():
    name = "MiniGrid-LavaCrossingS9N1-v0"
    ours = make_vec(name, 3)
    real = SyncVectorEnv([lambda: gym.make(name)] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    assert ours.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert ours.action_space == real.action_space
    masked = {"options": {"reset_mask": np.array([True, False, True])}}
    for arguments in [{"seed": 4}, {}, {"seed": [9, 2, 5]}, masked]:
        seen = ours.reset(**arguments)[0]
        assert seen in ours.observation_space
        assert np.array_equal(seen["image"], real.reset(**arguments)[0]["image"])
    ours.action_space.seed(0)
    for _ in range(400):
        actions = ours.action_space.sample()
        assert ours.step(actions)[4].keys() == real.step(actions)[4].keys()


def test_the_vector_env_refuses_bad_actions():
    envs = make_vec("MiniGrid-Empty-5x5-v0", 2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    envs.reset()
    for actions in ([0], [0, 7], [-1, 0], [[0, 0]]):
        with pytest.raises(ValueError, match="actions"):
            envs.step(actions)


def test_make_vec_falls_back_to_gymnasium():
    envs = make_vec("MiniGrid-LavaGapS5-v0", 2)
    assert envs.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert envs.reset(seed=0)[0]["image"].shape == (2, 7, 7, 3)


def test_a_subclass_or_a_time_limit_is_not_compiled():
    class Variant(minigrid.envs.DoorKeyEnv):
        pass

    gym.register("Variant-v0", Variant)
    gym.register("Limited-v0", "minigrid.envs:DoorKeyEnv", max_episode_steps=5)
    gym.register("Resized-v0", "minigrid.envs:DoorKeyEnv", kwargs={"size": 11})
    engines = [EnvFactory(name).engine for name in ("Variant-v0", "Limited-v0", "Resized-v0")]
    assert engines == ["gymnasium", "gymnasium", "compiled"]


def test_the_codes_are_minigrids():
    for table in (constants.OBJECT_TO_IDX, constants.COLOR_TO_IDX, constants.STATE_TO_IDX, Actions.__members__):
        assert {name: getattr(codes, name.upper()) for name in table} == dict(table)
    assert np.array_equal(constants.DIR_TO_VEC, np.transpose([codes.DX, codes.DY]))


def test_the_noisy_tv_changes_colour_and_is_never_dropped():
    env = gym.make("MiniGrid-MultiRoomNoisyTV-N7-S4-v0").unwrapped
    env.reset(seed=0)
    env.carrying = env.tv
    colours = {env.step(Actions.drop)[0]["image"][3, 6, 1] for _ in range(60)}
    assert colours == set(range(6))
    assert env.carrying is env.tv


@pytest.mark.parametrize(("size", "view", "limit"), [(5, 5, 100), (6, 5, 100), (8, 5, 250), (10, 9, 250)])
def test_the_csg_door_key_follows_the_paper(size, view, limit):
    name = f"MiniGrid-DoorKey-Rand-{size}x{size}-v0"
    env = gym.make(name).unwrapped
    assert (env.agent_view_size, env.max_steps) == (view, limit)
    objects = EnvFactory(name).batch(500, Request({"grid"})).reset(0)["grid"][..., 0]
    door, key, goal, agent = (np.nonzero(objects == kind) for kind in (codes.DOOR, codes.KEY, codes.GOAL, codes.AGENT))
    assert set(door[1]) == set(range(2, size - 2))
    assert set(door[2]) == set(range(1, size - 1))
    assert ((goal[1] > door[1]) & (goal[1] >= size - 3)).all()
    assert ((agent[1] < door[1]) & (agent[1] <= 2) & (key[1] < door[1])).all()


@pytest.mark.parametrize("name", compiled_ids())
def test_saved_episodes_load(name):
    one, other = (EnvFactory(name).batch(8, Request()) for _ in range(2))
    one.reset(0)
    for actions in np.random.default_rng(0).integers(7, size=(300, 8)):
        one.step(actions)
    other.load_state_dict(one.state_dict())
    assert np.array_equal(one.step(actions).observation["frame"], other.step(actions).observation["frame"])


@pytest.mark.parametrize(
    ("field", "value"), [("x", 99), ("y", -1), ("direction", 4), ("cells", 15), ("width", 33), ("step_low", 0)]
)
def test_damaged_episodes_are_refused(field, value):
    batch = EnvFactory("MiniGrid-Dynamic-Obstacles-8x8-v0").batch(2, Request())
    batch.reset(0)
    state = batch.state_dict()
    state["worlds"].view(batch.worlds.dtype)[field][1] = value
    with pytest.raises(UsageError, match="damaged"):
        batch.load_state_dict(state)
