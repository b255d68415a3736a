"""Scout's parts, one by one, and then together."""

import numpy as np
import pytest
import torch
from player import scripted_action
from support import column, log_rows, rollout_of

import torchbeast_ext
from torchbeast_ext.agents.scout.firsts import Firsts, FirstsSettings
from torchbeast_ext.agents.scout.futility import FutilityMask
from torchbeast_ext.bonuses.fade import Fade
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs import codes
from torchbeast_ext.envs.factory import make_env
from torchbeast_ext.envs.ids import find_spec
from torchbeast_ext.envs.task import Task
from torchbeast_ext.learners.imitation import SelfImitation, without_loops
from torchbeast_ext.learners.scaling import RewardLimit
from torchbeast_ext.worlds.minigrid import notes
from torchbeast_ext.worlds.minigrid.policies import MirrorPolicy

NOTHING, KEY = (codes.EMPTY, 0, 0), (codes.KEY, codes.RED, 0)
SHUT, OPEN = (codes.DOOR, codes.RED, codes.CLOSED), (codes.DOOR, codes.RED, codes.OPEN)


def views(*pairs):
    """[T, 1, 3, 3, 3] from (ahead, carried) pairs."""
    frames = torch.zeros(len(pairs), 1, 3, 3, 3, dtype=torch.uint8)
    frames[:, 0, 1, 1:] = torch.tensor(pairs, dtype=torch.uint8)
    return frames


def firsts(pairs, actions, places, done=None):
    done = column(*done or [1] + [0] * len(actions), dtype=torch.bool)
    inputs = {"frame": views(*pairs), "done": done, "place": column(*places), "frame_key": column(*places)}
    bonus = Firsts(Task((3, 3, 3), 7, "view"), FirstsSettings(env="", first_visit=1, first_effect=10))
    return bonus(rollout_of(inputs, action=column(*actions)))[0].flatten().tolist()


def test_a_place_pays_once_an_episode():
    same = [(NOTHING, NOTHING)] * 6
    assert firsts(same, [2] * 5, [0, 1, 0, 5, 1, 5], done=[1, 0, 0, 1, 0, 0]) == [1, 0, 0, 1, 0]


def test_moving_a_thing_pays_once_each_way_wherever_it_happens():
    lying, held = (KEY, NOTHING), (NOTHING, KEY)
    path = [lying, held, lying, lying, held]
    assert firsts(path, [codes.PICKUP, codes.DROP, codes.FORWARD, codes.PICKUP], [0, 0, 0, 1, 1]) == [10, 10, 1, 0]


def test_opening_pays_once_in_each_place():
    shut, opened = (SHUT, NOTHING), (OPEN, NOTHING)
    path, actions = [shut, opened, shut, opened, shut, opened], [codes.TOGGLE] * 3 + [codes.LEFT, codes.TOGGLE]
    assert firsts(path, actions, [0, 0, 0, 0, 1, 1]) == [10, 10, 0, 1, 10]


def test_the_noisy_tv_pays_nothing():
    assert firsts([(NOTHING, (codes.BALL, colour, 0)) for colour in range(4)], [codes.DROP] * 3, [0] * 4) == [0, 0, 0]


def test_the_fade_by_hand():
    fade, ends = Fade(), {"done": torch.ones(26, 2, dtype=torch.bool)}
    steps = {"episode_step": torch.ones(25, 2), "score": torch.tensor([0.5, torch.nan]).expand(25, 2)}
    assert fade(rollout_of(ends, **steps)) == 1  # 50 episodes are too few
    assert fade(rollout_of(ends, **steps)) == 1 - 0.5 / 2


def test_rewards_shrink_only_when_returns_are_large():
    limit, starts = RewardLimit(Settings(env="", discounting=0.5)), column(True, False)
    assert torch.equal(limit(column(0.0, 0.9), starts), column(0, 0.9))
    limit = RewardLimit(Settings(env="", discounting=0.5))
    torch.testing.assert_close(limit(column(2.0, 2), starts), column(2, 2) / ((4 + 9) / 2) ** 0.5)
    torch.testing.assert_close(limit(column(0.5, 1), ~starts), column(0.5, 1) / ((4 + 9 + 4 + 1) / 4) ** 0.5)


def test_loops_are_cut():
    assert without_loops([1, 2, 1, 3, 4, 5, 3, 6]) == [2, 6, 7]


class Constant(torch.nn.Module):
    def initial_state(self, batch_size):
        return ()

    def forward(self, inputs, core_state=()):
        return {"policy_logits": torch.zeros(*inputs["done"].shape, 7)}, ()


def test_imitation_keeps_only_wins_across_rollouts():
    imitation = SelfImitation(Constant(), Settings(env=""))
    # A loss takes actions 0 and 0. A win then takes 1, 2 | 3, 4, and is back in its first state after 2.
    parts = [([7, 8, 5, 6, 5], [1, 0, 1, 0, 0], [0, 0, 1, 2], [0, 0, 0, 0], [1, 2, 1, 2])]
    parts += [([5, 9, 1, 2, 3], [0, 0, 1, 0, 0], [3, 4, 5, 5], [0, 1.0, 0, 0], [3, 4, 1, 2])]
    for keys, done, action, reward, step in parts:
        assert imitation.losses(1)["imitation_loss"] == 0
        inputs = {"frame_key": column(*keys), "done": column(*done, dtype=torch.bool)}
        rollout = rollout_of(inputs, action=column(*action), score=column(*reward), episode_step=column(*step))
        imitation.record(rollout, inputs)
    assert imitation.store["action"][: imitation.steps_stored].tolist() == [3, 4]
    assert imitation.losses(0.5)["imitation_loss"].item() == pytest.approx(0.5 * 0.1 * np.log(7))


def test_only_what_never_worked_is_ruled_out():
    mask, frames = FutilityMask(Constant(), 7), views(*[(KEY, NOTHING)] * 201)
    action, keys = column(*[codes.TOGGLE, codes.PICKUP] * 100), column(*[0] * 201)
    mask.update(rollout_of({"frame": frames, "frame_key": keys, "done": keys > 0}, {"frame_key": action % 5}, action))
    assert mask.draw(frames[:1], None).flatten().nonzero().tolist() == [[codes.TOGGLE]]
    assert not mask.draw(views((SHUT, NOTHING)), None).any()
    offered = ~mask.draw(frames[:1].expand(1, 5000, 3, 3, 3), torch.Generator().manual_seed(0))
    assert offered[0, :, codes.TOGGLE].float().mean().item() == pytest.approx(16 / 101, abs=0.02)


def test_what_always_loses_is_ruled_out():
    mask, frames = FutilityMask(Constant(), 7), views(*[((codes.LAVA, 0, 0), NOTHING)] * 101)
    keys, action = column(*[0] * 101), column(*[codes.FORWARD] * 100)
    mask.update(rollout_of({"frame": frames, "frame_key": keys, "done": keys == 0}, {"frame_key": action}, action))
    assert mask.draw(frames[:1], None).flatten().nonzero().tolist() == [[codes.FORWARD]]


def note(state, image, start, action):
    inputs = {"frame": image.copy(), "done": start, "last_action": action}
    return notes.take_notes({name: torch.tensor(np.array([[value]])) for name, value in inputs.items()}, state)


@pytest.mark.parametrize(("name", "view"), [("ObstructedMaze-2Q-v1", 7), ("MultiRoom-N6-v0", 3), ("FourRooms-v0", 11)])
def test_dead_reckoning_tracks_the_true_pose(name, view):
    env, rng = make_env(find_spec(f"MiniGrid-{name}"), (), view).unwrapped, np.random.default_rng(0)
    state, poses = notes.blank_notes(1), set()
    observation, action = env.reset(seed=0)[0], 0
    for step in range(100):
        poses.add((note(state, observation["image"], step == 0, action)["place"].item(), *env.agent_pos, env.agent_dir))
        action = scripted_action(env, rng) if rng.random() < 0.6 else int(rng.integers(7))
        observation, _, terminated, *_ = env.step(action)
        if terminated:
            break
    assert len(poses) == len({pose[0] for pose in poses}) == len({pose[1:] for pose in poses}) > 10


def test_a_mirrored_world_gets_mirrored_actions():
    env, rng = make_env(find_spec("MiniGrid-KeyCorridorS4R3-v0"), (), None), np.random.default_rng(0)
    policy, swap = MirrorPolicy(7, 16, 0, notes.MARKS_SHAPE), [1, 0, 2, 3, 4, 5, 6]
    torch.nn.init.normal_(policy.head.weight)
    states, observation, action = [notes.blank_notes(1) for _ in range(2)], env.reset(seed=0)[0], 0
    for step in range(25):
        sides = zip(states, (observation["image"], observation["image"][::-1]), (action, swap[action]), strict=True)
        plain, mirrored = (policy(note(s, i, step == 0, a) | {"done": torch.zeros(1, 1)})[0] for s, i, a in sides)
        torch.testing.assert_close(plain["policy_logits"][..., swap], mirrored["policy_logits"], atol=1e-4, rtol=0)
        torch.testing.assert_close(plain["baseline"], mirrored["baseline"], atol=1e-4, rtol=0)
        action = scripted_action(env, rng)
        observation = env.step(action)[0]
    assert not torch.allclose(plain["policy_logits"], mirrored["policy_logits"], atol=1e-2)


def test_a_thing_is_recalled_when_out_of_sight():
    state, image = notes.blank_notes(1), np.zeros((3, 3, 3), np.uint8)
    image[1, 1] = KEY
    note(state, image, True, 0)
    recalled_key = notes.RECALLED + (codes.KEY - codes.DOOR) * notes.SLOTS + notes.REACH
    on_the_left = (notes.REACH - 1) * notes.ROWS + recalled_key
    assert on_the_left in note(state, image * 0, False, codes.RIGHT)["marks"]
    assert on_the_left not in note(state, image * 0, True, codes.RIGHT)["marks"]


@pytest.mark.parametrize(
    ("name", "goal", "budget"),
    [
        ("ObstructedMaze-1Dl", 0.9, 150_000),
        ("MultiRoomNoisyTV-N7-S4", 0.7, 150_000),
        ("LavaCrossingS9N1", 0.85, 300_000),
    ],
)
def test_scout_is_the_default_and_solves(tmp_path, name, goal, budget):
    run = torchbeast_ext.train(env=f"MiniGrid-{name}-v0", stop_at_return=goal, total_steps=budget, savedir=tmp_path)
    assert run.reached_return
    assert torchbeast_ext.load(run).evaluate().mean_return > goal - 0.05


def test_without_a_success_the_bonus_stays_on_and_nothing_is_cloned(train):
    last = log_rows(train(env="CartPole-v1", total_steps=4000, learning_rate=1e-6))[-1]
    assert float(last["recent_return"]) > 1
    assert (last["fade"], last["recent_success_rate"], float(last["imitation_loss"])) == ("1.0", "nan", 0)


def test_another_method_can_use_the_fade_and_imitation(train):
    rows = log_rows(train(model="oneride", env="MiniGrid-Empty-5x5-v0", fade=True, imitation_cost=1, total_steps=2000))
    assert float(rows[-1]["imitation_loss"]) > 0
