"""Environments that the compiled engine does not have."""

import multiprocessing

import gymnasium as gym
import minigrid  # noqa: F401
import pytest
import torch
import toys
from support import assert_same_run, log_rows, meta, saved

import torchbeast_ext
from torchbeast_ext import TrainingError, UsageError
from torchbeast_ext.config.resolve import resolve
from torchbeast_ext.envs.batch import Request
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.runtime import build
from torchbeast_ext.runtime.trainer import Trainer

SUITED = {
    "Discrete": "vector",
    "Vector": "vector",
    "Dict": "vector",
    "Grid": "fields",
    "Planes": "fields",
    "Pixels": "pixels",
}


@pytest.mark.parametrize("space", toys.SPACES)
@pytest.mark.parametrize("model", ["oneride", "scout"])
def test_each_kind_of_observation_trains(train, space, model):
    run = train(env=f"toys:Cue{space}-v0", model=model, total_steps=20_000, stop_at_return=0.95)
    assert run.reached_return
    assert (meta(run)["args"]["engine"], meta(run)["args"]["policy"]) == ("gymnasium", SUITED[space])
    assert torchbeast_ext.load(run).evaluate(20, greedy=True).mean_return == 1


@pytest.mark.parametrize(
    ("wrappers", "kind", "shape"),
    [
        (["ImgObsWrapper"], "view", (7, 7, 3)),
        (["FullyObsWrapper"], "cells", (5, 5, 3)),
        (["RGBImgPartialObsWrapper"], "image", (3, 56, 56)),
        (["OneHotPartialObsWrapper", "ImgObsWrapper"], "symbols", (7, 7, 20)),
        (["FlatObsWrapper"], "vector", (2835,)),
    ],
)
def test_minigrids_wrappers(train, wrappers, kind, shape):
    run = train(
        env="MiniGrid-Empty-5x5-v0", wrapper=[f"minigrid.wrappers:{name}" for name in wrappers], total_steps=128
    )
    task = torchbeast_ext.load(run).task
    assert (task.kind, task.observation_shape, meta(run)["args"]["engine"]) == (kind, shape, "gymnasium")


def test_a_wrapper_applies_in_training_and_evaluation(train):
    run = train(env="toys:Clock-v0", wrapper="toys:Doubled")
    assert run.recent_return == torchbeast_ext.load(run).evaluate(3).mean_return == 9


@pytest.mark.parametrize("model", ["oneride", "scout"])
def test_the_engine_and_the_workers_do_not_change_the_run(train, model):
    settings = {"model": model, "policy_lag": 1, "total_steps": 1280}
    compiled = train(**settings)
    assert_same_run(compiled, train(**settings, engine="gymnasium"))
    assert_same_run(compiled, train(**settings, engine="gymnasium", num_actors=3))
    agent = torchbeast_ext.load(compiled)
    assert agent.evaluate(60, engine="compiled") == agent.evaluate(60, engine="gymnasium")


@pytest.mark.parametrize("bootstrap", [None, False])
def test_a_timeout_bootstraps_from_the_last_observation(bootstrap):
    given = {"env": "toys:Clock-v0", "model": "impala", "num_envs": 1, "unroll_length": 4}
    given |= {"bootstrap_timeouts": bootstrap, "reward_clipping": "none"}
    factory, settings = build.make_factory(resolve(given))
    agent = build.make_agent(factory.task, settings)
    collector = Trainer(agent, factory.batch(1, Request()), settings).collector
    collector.reset()
    rollout = collector.collect()
    agent.assess(rollout)

    assert rollout.inputs["frame"].flatten().tolist() == [0, 1, 2, 0, 1]
    assert rollout.successor["frame"].flatten().tolist() == [1, 2, 3, 1]
    assert rollout.inputs["done"].flatten().tolist() == [True, False, False, True, False]
    with torch.no_grad():
        value = agent.actor.policy({"frame": torch.full((1, 1, 1), 3.0), "done": torch.zeros(1, 1)})[0][
            "baseline"
        ].item()
    batch = agent.trajectories(rollout)
    assert batch.reward.flatten().tolist() == pytest.approx([1, 1, 1 + 0.99 * value * (bootstrap is None), 1])
    assert batch.discount.flatten().tolist() == pytest.approx([0.99, 0.99, 0, 0.99])


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [
        ("raise", 0, "KeyError: 'the spring broke' .*toys.py"),
        ("raise", 2, "KeyError: 'the spring broke' .*toys.py"),
        ("die", 2, "worker died with exit code -9"),
        ("nan", 0, "gave a reward of nan"),
    ],
)
def test_a_fault_stops_the_run_and_keeps_the_checkpoint(train, tmp_path, fault, workers, cause):
    with pytest.raises(TrainingError, match=cause):
        train(env=f"toys:Clock-{fault}-v0", model="impala", num_actors=workers, policy_lag=1, save_interval=0, xpid="x")
    assert saved(tmp_path / "x")["frames"] == int(log_rows(tmp_path / "x")[-1]["step"]) > 0
    assert all(parameter.isfinite().all() for parameter in torchbeast_ext.load(tmp_path / "x").agent.parameters())
    assert not meta(tmp_path / "x")["successful"]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("episodic_life", "lives"), [(True, [5, 4, 3, 2, 1, 5]), (False, [5, 5])])
def test_an_atari_episode_is_a_life_or_a_game(episodic_life, lives):
    env = EnvFactory("BreakoutNoFrameskip-v4", episodic_life=episodic_life).make_env()
    for episode, expected in enumerate(lives):
        assert env.reset(seed=None if episode else 1)[0].shape == (4, 84, 84)
        assert env.unwrapped.ale.lives() == expected
        while not env.step(1)[2]:
            pass


def test_resuming_starts_new_episodes(train):
    same = {"env": "toys:Clock-v0", "xpid": "x", "engine": "auto", "notes": True, "policy": None}
    train(**same, total_steps=128)
    rows = log_rows(train(**same, total_steps=384, resume=True))
    assert [(row["step"], row["mean_episode_return"]) for row in rows] == [(n, "3.0") for n in ("128", "256", "384")]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("toys:OldReset-v0", "Shimmy"),
        ("toys:OldReturn-v0", "Shimmy"),
        ("gym:Old-v0", "Shimmy"),
        ("toys:OldStep-v0", "Shimmy"),
        ("Pendulum-v1", "only discrete actions"),
        ("no_such_module:Env-v0", "cannot import 'no_such_module'"),
        ("MiniGrid-Doorkey-8x8", "Did you mean MiniGrid-DoorKey-8x8-v0"),
    ],
)
def test_an_unusable_environment_is_explained(env, message):
    with pytest.raises(UsageError, match=message):
        EnvFactory(env)


def test_a_torchbeast_net_trains_unchanged(train):
    torchbeast_ext.register_policy("theirs", toys.UpstreamStyleNet)
    settings = {"model": "impala", "policy": "theirs", "learning_rate": 0.05, "total_steps": 20_000}
    assert train(env="toys:CueVector-v0", **settings, stop_at_return=0.95).reached_return


@pytest.mark.parametrize("name", sorted(name for name in gym.registry if name.startswith("MiniGrid-")))
def test_every_minigrid_task_trains_or_names_what_it_lacks(train, name):
    try:
        frames = train(env=name, num_envs=1, unroll_length=4, total_steps=1, disable_checkpoint=True).frames
    except UsageError as error:
        assert "WFC" in name
        assert "pip install" in str(error)
    else:
        assert frames == 4
