"""CSG's equations by hand, its parts one by one, and a trained agent's explanations."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image
from support import column, log_rows, meta, rollout_of, run

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.agents.csg import agent as equations
from torchbeast_ext.agents.csg.hindsight import relabel
from torchbeast_ext.agents.scout.futility import RULED_OUT
from torchbeast_ext.bonuses import gan_curiosity as gan
from torchbeast_ext.config.resolve import resolve
from torchbeast_ext.envs import codes
from torchbeast_ext.envs.batch import Request, Task
from torchbeast_ext.models.embedded import CellEmbedding, one_hot_cells
from torchbeast_ext.runtime import build
from torchbeast_ext.runtime.trainer import Trainer
from torchbeast_ext.worlds.minigrid.sentences import COLOURS, sentences
from torchbeast_ext.worlds.minigrid.subgoals import (
    AHEAD,
    ANY,
    COLOUR,
    HAND,
    NOTHING_DONE,
    STATE,
    SubgoalSpace,
    interaction,
)

ENV = "MiniGrid-DoorKey-Rand-5x5-v0"
NOTHING, KEY = (codes.EMPTY, 0, 0), (codes.KEY, codes.YELLOW, 0)
LOCKED, OPEN = (codes.DOOR, codes.YELLOW, codes.LOCKED), (codes.DOOR, codes.YELLOW, codes.OPEN)
SPACE = SubgoalSpace(5, detailed=True)
TEXTS = sentences(SPACE, has_goal_tile=True)


def views(*pairs):
    """[T, 1, 5, 5, 3] from (ahead, carried) pairs."""
    frames = torch.zeros(len(pairs), 1, 5, 5, 3, dtype=torch.uint8)
    frames[:, 0, 2, 3:] = torch.tensor(pairs, dtype=torch.uint8)
    return frames


def trainer_for(**given):
    factory, settings = build.make_factory(resolve({"env": ENV, "model": "csg", "hidden_size": 16, **given}))
    agent = build.make_agent(factory.task, settings)
    trainer = Trainer(agent, factory.batch(settings.num_envs, Request(agent.extras)), settings)
    trainer.collector.reset()
    return trainer


def test_equation_1_by_hand():
    successor = torch.zeros(2, 2, 2, 3)
    reconstruction = successor.clone()
    reconstruction[0, 0, 0] = 1  # 3 of 12 codes
    assert gan.curiosity(successor, reconstruction, torch.tensor([0.5, 0.9])).tolist() == [0.125, 0]


def test_equations_2_to_4_by_hand():
    reached, curiosity = torch.tensor([True, False]), torch.tensor([0.25, 0.5])
    assert equations.goal_reward(reached, r=2.0).tolist() == [2, 0]
    assert equations.navigator_reward(torch.tensor([2.0, 0]), curiosity).tolist() == [2.25, 0.5]
    assert equations.generator_reward(curiosity, torch.tensor([8.0, 8]), reached, beta=1).tolist() == [8.25, 4.5]
    assert equations.generator_reward(curiosity, torch.tensor([8.0, 8]), reached, beta=3).tolist() == [8.25, 6.5]


def test_maligan_and_kl_by_hand():
    # The odds of being real are 1, 3 and 4.
    assert gan.maligan_weights(torch.tensor([0.5, 0.25, 0.2])).tolist() == pytest.approx(
        np.array([1, 3, 4]) / 8 - 1 / 3
    )
    assert gan.kl_from_prior(torch.tensor([[2.0, 0]]), torch.tensor([[0.0, 1]])).item() == pytest.approx(1 + math.e / 2)


def test_frames_and_one_hot_cells_embed_alike():
    embedding = CellEmbedding((3, 5, 3))
    frames = torch.stack([torch.randint(size, (4, 3, 5), dtype=torch.uint8) for size in (11, 6, 4)], dim=-1)
    torch.testing.assert_close(embedding(frames), embedding(one_hot_cells(frames)))
    assert torch.equal(gan._best_codes(one_hot_cells(frames), like=frames), frames)


def small_gan(**settings):
    torch.manual_seed(0)
    return gan.GanCuriosity(Task((5, 5, 3), 7, "view"), gan.GanSettings(env="", **settings))


def test_only_the_intended_losses_train_each_part_of_the_gan():
    bonus, frames = small_gan(), views((KEY, NOTHING), (NOTHING, KEY), (LOCKED, KEY))[:, 0]
    trained = {}
    for name, loss in bonus.losses(frames[:2], torch.tensor([3, 0]), frames[1:]).items():
        bonus.zero_grad()
        loss.backward(retain_graph=True)
        trained[name] = {n.split(".")[0] for n, p in bonus.named_parameters() if p.grad is not None and p.grad.any()}
    assert trained == {
        "pixel_loss": {"encoder", "gan_generator"},
        "kl_loss": {"encoder"},
        "latent_loss": {"gan_generator"},
        "mali_loss": {"encoder", "gan_generator"},
        "discriminator_loss": {"discriminator"},
    }


def test_the_gan_learns_a_random_transition():
    bonus, action = small_gan(), torch.zeros(64, dtype=torch.int64)
    outcomes = views(*(((codes.BALL, colour, 0), NOTHING) for colour in (codes.RED, codes.BLUE)))[:, 0].repeat(
        32, 1, 1, 1
    )
    state = outcomes[:1].repeat(64, 1, 1, 1)
    assert bonus.score(state, action, outcomes).min() > 10 / 75
    optimizer = torch.optim.Adam(bonus.parameters(), 3e-3)
    for _ in range(250):
        optimizer.zero_grad()
        sum(bonus.losses(state, action, outcomes).values()).backward()
        optimizer.step()
    assert bonus.score(state, action, outcomes).max() < 1 / 75  # the random code alone may be wrong
    imagined = bonus.imagine(state, action)
    matches = [(imagined == outcome).flatten(1).all(1).sum() for outcome in outcomes[:2]]
    assert min(matches) >= 16
    assert sum(matches) >= 56


@pytest.mark.parametrize(("view", "detailed"), [(3, True), (5, False), (9, True)])
def test_every_subgoal_has_its_own_sentence_that_says_only_what_was_chosen(view, detailed):
    space = SubgoalSpace(view, detailed)
    texts = sentences(space, has_goal_tile=True)
    assert len(set(texts)) == len(space) >= 11 * view**2
    for text, row in zip(texts, space.table.tolist(), strict=True):
        assert [colour for colour in COLOURS if colour in text.split()] == [COLOURS[row[COLOUR]]] * (row[COLOUR] != ANY)
        assert any(word in text for word in ("open", "closed", "locked")) == (row[STATE] != ANY)


def test_the_papers_three_sentences():
    rows = [
        SPACE.table[TEXTS.index(text)].tolist()
        for text in ("pick up the yellow key", "go to the door", "go to the goal")
    ]
    assert rows == [[5, 2, 4, 4, ANY], [4, 2, 3, ANY, ANY], [8, 2, 4, ANY, ANY]]
    assert SPACE.table[TEXTS.index("have the key 3 ahead and 2 to the left")].tolist() == [5, 0, 1, ANY, ANY]


@pytest.mark.parametrize(
    ("text", "seen", "action", "won", "expected"),
    [
        ("pick up the key", (NOTHING, KEY), codes.PICKUP, False, True),
        ("pick up the red key", (NOTHING, KEY), codes.PICKUP, False, False),
        ("go to the locked yellow door", (LOCKED, KEY), codes.LEFT, False, True),
        ("go to the closed door", (LOCKED, KEY), codes.LEFT, False, False),
        ("open the door", (OPEN, KEY), codes.TOGGLE, False, True),
        ("open the door", (OPEN, KEY), codes.LEFT, False, False),
        ("go to the goal", (NOTHING, KEY), codes.FORWARD, True, True),
        ("go to the goal", (NOTHING, KEY), codes.FORWARD, False, False),
        ("go to the door", (NOTHING, KEY), codes.FORWARD, True, False),
    ],
)
def test_verification(text, seen, action, won, expected):
    assert SPACE.reached(column(TEXTS.index(text)), column(action), views(seen), column(won)).item() == expected


def test_the_mask_leaves_what_is_meaningful_and_new():
    generator, frame = trainer_for().agent.actor.generator, views((LOCKED, KEY))
    generator.note(frame)
    allowed = {TEXTS[index] for index in np.flatnonzero(generator.offsets(frame.numpy()[0])[0] > RULED_OUT)}
    assert {"open the door", "open the yellow door", "put down what is held", "go to the goal"} <= allowed
    assert "have the door 2 ahead and 1 to the left" in allowed
    assert not allowed & {"pick up the key", "go to the door", "face a wall", "pick up the ball", "hold the door"}


def test_hindsight_crosses_no_interaction_and_no_episode_end():
    path = views((NOTHING, NOTHING), (KEY, NOTHING), (NOTHING, KEY), (NOTHING, KEY), (LOCKED, NOTHING))
    successor = torch.cat([path[1:4], views((NOTHING, KEY))])
    action, done = column(codes.LEFT, codes.PICKUP, codes.LEFT, codes.LEFT), column(1, 0, 0, 0, 1, dtype=torch.bool)
    worked_on = interaction(path[:-1], action, successor)
    assert worked_on.flatten().tolist() == [NOTHING_DONE, HAND, NOTHING_DONE, NOTHING_DONE]
    assert interaction(views((LOCKED, KEY)), column(codes.TOGGLE), views((OPEN, KEY))).item() == AHEAD
    inputs = {"frame": path, "done": done, "frame_key": column(*range(5))}
    rollout = rollout_of(inputs, {"frame": successor}, action, streams={"worked_on": worked_on, "won": action < 0})
    choices = np.sort(
        [TEXTS.index(text) for text in ("go to the key", "pick up the key", "go to the door", "go to the goal")]
    )
    labels = torch.cat([relabel(rollout, SPACE, choices, torch.Generator().manual_seed(s)) for s in range(30)], dim=1)
    found = [{TEXTS[label] if label >= 0 else None for label in row} for row in labels.tolist()]
    assert found == [{"go to the key", "pick up the key"}, {"pick up the key"}, {None}, {None}]


def test_subgoals_end_when_reached_at_the_limit_or_with_the_episode():
    trainer = trainer_for(preset="csg-paper", unroll_length=250, intrinsic_reward_coef=0, navigator_win_reward=0)
    rollout = trainer.collector.collect()
    trainer.agent.assess(rollout)
    subgoal, decides, reached = rollout.outputs["subgoal"], rollout.inputs["decides"], rollout.streams["navigator"] == 1
    ages, endings = torch.zeros(8, dtype=torch.int64), np.zeros(3, int)
    for t in range(249):
        ages += 1
        causes = torch.stack([reached[t], ages == 10, rollout.done[t]])
        assert torch.equal(decides[t + 1], causes.any(0))
        assert (decides[t + 1] | (subgoal[t + 1] == subgoal[t])).all()
        ages, endings = ages * ~decides[t + 1], endings + causes.sum(1).numpy()
    assert endings.min() >= 8  # each cause was met, about once for each environment or more
    assert torch.equal(trainer.agent._navigator_trajectories(rollout).discount == 0, decides[1:])


@pytest.mark.parametrize("settings", [{"use_lstm": False}, {"use_lstm": True}, {"preset": "csg-paper"}])
def test_both_learners_replay_what_the_actor_computed(train, settings):
    one_step = {"learner": "ppo", "epochs": 1, "loss_reduction": "mean", "policy_lag": 0, "optimizer": "adam"}
    for row in log_rows(train(env=ENV, model="csg", **settings, **one_step, learning_rate=0.02)):
        assert [float(row["pg_loss"]), float(row["generator_pg_loss"])] == pytest.approx([0, 0], abs=1e-4)


@pytest.mark.parametrize("model", ["csg", "impala", "rnd"])
def test_the_papers_preset(tmp_path, model):
    result = torchbeast_ext.train(env=ENV, model=model, preset="csg-paper", total_steps=800, savedir=tmp_path)
    expected = {"learner": "vtrace", "policy": "embedded", "batch_size": 8, "unroll_length": 100, "epsilon": 0.01}
    assert meta(result)["args"].items() >= expected.items()
    policy = torchbeast_ext.load(result).agent.actor.policy
    assert (policy.core.num_layers, policy.core.hidden_size) == (2, 256)
    assert policy.fc[0].in_features == 25 * 11 + 20 * (model == "csg")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {"env": ENV, "model": "csg", "savedir": tmp_path_factory.mktemp("csg"), "xpid": "x", "resume": True}
    solved = torchbeast_ext.train(**settings, total_steps=500_000, stop_at_return=0.88)
    return torchbeast_ext.train(**settings, total_steps=solved.frames + 100_000, stop_at_return=None)


def test_it_solves_and_explains(trained):
    stories = json.loads(run("explain", trained.path, "--episodes", 30, "--json")[0])
    assert np.mean([story["return"] for story in stories]) > 0.85
    told = [[(s["text"].replace(" yellow", ""), s["outcome"]) for s in story["subgoals"]] for story in stories]
    assert told.count([(text, "reached") for text in ("pick up the key", "open the door", "go to the goal")]) >= 20
    assert all(story["subgoals"][0]["step"] == 0 for story in stories)
    last = log_rows(trained)[-1]
    assert 0 < int(last["key_reached"]) <= int(last["key_chosen"]) < int(last["subgoals_chosen"])


def test_an_imposed_subgoal_is_followed(trained):
    stories = torchbeast_ext.explain(trained, episodes=20, subgoals=["Pick up the key.", "put down what is held"])
    second = [story["subgoals"][1] for story in stories]
    assert all(subgoal["imposed"] and subgoal["text"] == "put down what is held" for subgoal in second)
    assert sum(subgoal["outcome"] == "reached" for subgoal in second) >= 16

    out = run("explain", trained.path, "--episodes", 1, *["--subgoal", "pick up the ball"] * 6)[0].splitlines()
    assert " ".join(out[1].split()) == "step 0 pick up the ball (imposed) abandoned"
    assert "Did you mean pick up the key" in run("explain", trained.path, "--subgoal", "pick up key", expect=2)[1]


def test_the_end_of_an_episode_cuts_a_subgoal_short(train):
    untrained = train(env=ENV, model="csg", goal_steps_max=1000)
    story = torchbeast_ext.explain(untrained, episodes=1, subgoals="pick up the ball")[0]
    assert [subgoal["outcome"] for subgoal in story["subgoals"]] == ["cut_short"]


def test_watch_draws_every_step(trained, train, tmp_path):
    run("watch", trained.path, "--out", tmp_path / "a b.gif", "--episodes", 2)
    steps = sum(story["steps"] + 1 for story in torchbeast_ext.explain(trained, episodes=2))
    assert Image.open(tmp_path / "a b.gif").n_frames == steps
    for other in (train(), train(env="CartPole-v1")):
        assert Image.open(torchbeast_ext.watch(other, tmp_path / "other.gif", episodes=1)).n_frames > 5
        with pytest.raises(UsageError, match="no sub-goals"):
            torchbeast_ext.explain(other)


def test_a_task_without_a_view_is_refused(train):
    for model in ("csg", "gan-curiosity"):
        with pytest.raises(UsageError, match="MiniGrid's"):
            train(env="CartPole-v1", model=model)
