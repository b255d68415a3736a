"""A user's own parts, and our bonuses in a user's own trainer."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import SMALL
from gymnasium.vector import AutoresetMode
from PIL import Image
from support import TESTS, log_rows, run, saved, trainer_for

import torchbeast_ext
from torchbeast_ext import TrainingError, UsageError
from torchbeast_ext.analysis.attention import GLOW, Gaze
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.envs import make_vec
from torchbeast_ext.envs.batch import Request, Task
from torchbeast_ext.envs.factory import EnvFactory
from torchbeast_ext.models.attention import AttentionEncoder
from torchbeast_ext.standalone import BonusWrapper, StandaloneBonus

BONUSES = [name for name in METHODS if issubclass(METHODS.load(name), Bonus)]
DYNAMICS = {"embedding": "my-embedding", "forward_model": "my-forward", "inverse_model": "my-inverse"}
GAN = {f"gan_{part}": f"my-{part}" for part in ("encoder", "generator", "discriminator")}


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"model": "ride", **DYNAMICS}, 3),
        ({"model": "noveld", "embedding": "my-embedding"}, 1),
        ({"model": "csg", "policy": "my-subgoals", "subgoal_policy": "my-subgoals", **GAN}, 5),
        ({"model": "agac", "policy": "my-poly"}, 2),
    ],
)
def test_a_users_networks_are_built_and_trained(train, settings, count):
    agents = [torchbeast_ext.load(train(plugin="own_parts", **settings, total_steps=n)).agent for n in (128, 256)]
    layers = (
        [m for m in agent.modules() if isinstance(m, torch.nn.Linear) and "own_parts" in m.__module__]
        for agent in agents
    )
    assert sum(not torch.equal(early.weight, late.weight) for early, late in zip(*layers, strict=True)) == count


@pytest.mark.parametrize("module", ["torchbeast_ext", "torchbeast_ext.polybeast"])
def test_a_plugin_file_reaches_the_workers_and_is_found_again(tmp_path, module):
    (tmp_path / "my work").mkdir()
    shutil.copy(TESTS / "own_parts.py", tmp_path / "my work" / "mine.py")
    flags = "--plugin mine.py --env Room-v0 --wrapper wages --model rnd --embedding my-embedding --num_actors 2"
    words = ["train"] * (module == "torchbeast_ext") + flags.split()
    words += ["--hidden_size", 8, "--batch_size", 4, "--unroll_length", 8, "--total_steps", 1, "--savedir", tmp_path]
    run(*words, module=module, cwd=tmp_path / "my work")
    assert log_rows(tmp_path / "latest")[0]["mean_episode_return"] == "4.0"
    if module == "torchbeast_ext":
        run("train", "--resume", "--xpid", "latest", "--savedir", tmp_path, "--total_steps", 300)
        moved = shutil.move(tmp_path / "my work" / "mine.py", tmp_path / "moved.py")
        assert "name it with --plugin" in run("eval", tmp_path / "latest", expect=2)[1]
        assert json.loads(run("eval", tmp_path / "latest", "--plugin", moved, "--json")[0])["mean_return"] == 4


def test_a_sweep_takes_what_the_caller_registered(tmp_path, monkeypatch):
    class Constant(Bonus):
        def forward(self, rollout):
            return torch.ones_like(rollout.reward), {}

    monkeypatch.setitem(METHODS, "constant", METHODS["count"]._replace(target=None))
    monkeypatch.setitem(gym.registry, "Brief-v0", None)
    del gym.registry["Brief-v0"]
    torchbeast_ext.register_method("constant", Constant)
    torchbeast_ext.register_env("Brief-v0", lambda: gym.make("CartPole-v1").unwrapped, max_episode_steps=2)
    settings = SMALL | {"env": "Brief-v0", "model": "constant", "intrinsic_reward_coef": [0.25, 0.5]}
    rows = [log_rows(path)[0] for path in torchbeast_ext.sweep(**settings, savedir=tmp_path, jobs=1).finished]
    assert [(row["mean_intrinsic_rewards"], row["mean_episode_return"]) for row in rows] == [
        ("0.25", "2.0"),
        ("0.5", "2.0"),
    ]


def test_a_users_name_wins_over_a_built_in_one_with_a_warning(train, monkeypatch, caplog):
    class Mine(Bonus):
        def forward(self, rollout):
            return torch.ones_like(rollout.reward), {}

    monkeypatch.setitem(METHODS, "count", METHODS["count"])
    torchbeast_ext.register_method("count", Mine)
    assert "replaces the built-in" in caplog.text
    assert log_rows(train(model="count", intrinsic_reward_coef=2))[0]["mean_intrinsic_rewards"] == "2.0"


def test_mistakes_in_a_plugin_are_named(train, tmp_path):
    (tmp_path / "broken_plugin.py").write_text("\n1 / 0")
    (tmp_path / "json.py").write_text("")
    for settings, message in [
        ({"plugin": tmp_path / "broken_plugin.py"}, "ZeroDivisionError.*line 2"),
        ({"plugin": tmp_path / "json.py"}, "name of another module"),
        ({"plugin": "own_parts", "model": "rnd", "embedding": "needy"}, "cannot build needy: .*'colour'"),
        ({"model": "unheard-of"}, "registered: with --plugin"),
    ]:
        with pytest.raises(UsageError, match=message):
            train(**settings)


@pytest.mark.parametrize("flags", [{"plugin": ["x/gift.py"]}, {"model": "x.gift:Method"}, {"env": "x.box:Env-v0"}])
def test_a_run_cannot_bring_its_own_code(train, tmp_path, monkeypatch, flags):
    folder = train(xpid="x").path
    (folder / "gift.py").write_text("open('opened', 'w')")
    (folder / "box").mkdir()
    shutil.copy(folder / "gift.py", folder / "box" / "__init__.py")
    torch.save(saved(folder) | {"flags": saved(folder)["flags"] | flags}, folder / "model.tar")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UsageError, match="from its own folder"):
        torchbeast_ext.load("x").evaluate(1)
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize("env", ["MiniGrid-Empty-5x5-v0", "PongNoFrameskip-v4"])
def test_watch_shows_the_attention(train, tmp_path, monkeypatch, env):
    monkeypatch.setattr("torchbeast_ext.analysis.watch.MAX_FRAMES", 3)
    gif = torchbeast_ext.watch(train(env=env, policy="attention", num_envs=1, total_steps=1), tmp_path / "x.gif")
    with Image.open(gif) as image:
        assert image.width > 700
        assert np.abs(np.asarray(image.convert("RGB"), int)[:, 420:] - GLOW).sum(2).min() < 150


def test_the_glow_is_on_the_cell_that_has_the_weight():
    encoder = AttentionEncoder((5, 5, 3), "view")
    gaze = Gaze(encoder)
    with torch.no_grad():
        encoder.queries.fill_(1)
        encoder.places.view(5, 5, -1)[4, 1] = 100
        _, weights = encoder(torch.ones(1, 5, 5, 3, dtype=torch.uint8))
    torch.testing.assert_close(weights[0, :, 4, 1], torch.ones(8))
    red = np.asarray(gaze.draw(100))[10::20, 10::20, 0]
    assert np.argwhere((red > 150) & (np.arange(5) != 2)).tolist() == [[1, 4]]  # the agent is red too


@pytest.mark.parametrize("model", BONUSES)
def test_a_bonus_alone_and_as_a_wrapper_pays_what_it_pays_in_training(model):
    settings = {"unroll_length": 25, "normalise_bonus": False, "fade": False, "intrinsic_reward_coef": 1}
    trainer = trainer_for(model=model, **settings)
    envs = make_vec(trainer.settings.env, 8, extras=["grid", "panorama"])
    wrapper = BonusWrapper(envs, model, **settings)
    alone = StandaloneBonus(model, wrapper.bonus.task, 8, **settings)
    trainer.collector.envs = EnvFactory(trainer.settings.env).batch(8, Request({*trainer.agent.extras, "grid"}))
    trainer.collector.resets = 0
    trainer.collector.reset()
    wrapper.reset(seed=0)
    for _ in range(3):
        rollout = trainer.collector.collect()
        expected = trainer.agent.rewards(rollout)[1]
        seen = {name: tensor[:-1] for name, tensor in rollout.inputs.items()}
        torch.testing.assert_close(alone(seen, rollout.action, rollout.successor, rollout.done), expected)
        steps = [wrapper.step(action.numpy()) for action in rollout.action]
        if model not in (
            "gan-curiosity",
            "one-adversarial-ride",
            "dowham",
        ):  # a whole rollout enters their draws, or totals
            np.testing.assert_allclose([step[1] for step in steps], expected + rollout.reward, rtol=0.03, atol=2e-3)
    assert expected.any()


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_wrapper_counts_the_same_in_every_autoreset_mode(mode):
    """The clock shows 0, 1, 2, 3 in each episode, so each step's successor has been met once an episode."""
    envs = BonusWrapper(
        gym.vector.SyncVectorEnv([lambda: gym.make("toys:Clock-v0")] * 2, autoreset_mode=mode),
        "count",
        intrinsic_reward_coef=1,
        normalise_bonus=False,
        fade=False,
    )
    envs.reset(seed=0)
    paid = []
    for _ in range(8 if mode == AutoresetMode.NEXT_STEP else 6):
        _, reward, _, truncated, info = envs.step(np.zeros(2, int))
        paid.append(info["intrinsic_reward"][0])
        np.testing.assert_allclose(reward, info["intrinsic_reward"] + info["extrinsic_reward"])
        if mode == AutoresetMode.DISABLED and truncated.any():
            envs.reset(options={"reset_mask": truncated})
    idle = [0] * (mode == AutoresetMode.NEXT_STEP)
    assert paid == pytest.approx([1] * 3 + idle + [0.5**0.5] * 3 + idle)


def test_make_vec_gives_the_same_extras_on_both_engines(monkeypatch):
    name, extras = "MiniGrid-MultiRoom-N2-S4-v0", ["grid", "panorama"]
    ours = make_vec(name, 2, extras=extras)
    monkeypatch.setattr("torchbeast_ext.envs.factory.blank_world", lambda _: None)
    both = ours, make_vec(name, 2, extras=extras)
    for envs in both:
        assert envs.reset(seed=1)[0] in envs.observation_space
    for actions in np.random.default_rng(0).integers(3, size=(40, 2)):
        steps = [envs.step(actions) for envs in both]
    for key in extras:
        np.testing.assert_equal(*([step[0][key], step[4]["final_obs"][1][key]] for step in steps))


def test_a_bonus_alone_checks_its_input():
    task, zeros = Task((7, 7, 3), 7, "view"), torch.zeros(2, 4)
    bonus, frames = StandaloneBonus("e3b", task, 4), torch.zeros(2, 4, 7, 7, 3)
    for arguments, message in [
        ((frames, zeros[:, :3], frames, zeros[:, :3]), r"must be \[T, 4\]"),
        ((frames, zeros + 7, frames, zeros), "from 0 to 6"),
        ((frames[..., 0], zeros, frames, zeros), "frames must be"),
        ((frames + 99, zeros, frames, zeros), "not one of MiniGrid's"),
    ]:
        with pytest.raises(ValueError, match=message):
            bonus(*arguments)
    with pytest.raises(UsageError, match="whole agent"):
        StandaloneBonus("rapid", task, 4)
    with pytest.raises(UsageError, match="needs the panorama"):
        BonusWrapper(make_vec("MiniGrid-Empty-5x5-v0", 2, extras=["grid"]), "cbet")


class Careless(Bonus):
    def __init__(self, task, settings):
        super().__init__(task, settings)
        self.network = torch.nn.Linear(1, 1)

    def forward(self, rollout):
        return self.result(self.network(rollout.reward[..., None])[..., 0])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda x: x, "must return two things"),
        (lambda x: (x, {"a_loss": 1.0}), "must return two things"),
        (lambda x: (x, {"a_loss": x.detach()}), "'a_loss' has no gradient"),
        (lambda x: (x, {"total_loss": x}), "its own column 'total_loss'"),
    ],
)
def test_a_mistake_in_a_bonus_is_named_and_the_run_can_be_tried_again(train, monkeypatch, result, message):
    monkeypatch.setattr(Careless, "result", staticmethod(result), raising=False)
    with pytest.raises(TrainingError, match=message):
        train(model=f"{__name__}:Careless", xpid="x")
    monkeypatch.setattr(Careless, "result", staticmethod(lambda x: (x, {"a_loss": x.square().mean()})))
    assert train(model=f"{__name__}:Careless", xpid="x", loss_reduction="sum_time").frames == 640


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Careless}, "register_method"),
        ({"wrapper": [gym.Wrapper]}, "register_wrapper"),
        ({"wrapper": "toys.py:Doubled"}, "leave out the .py"),
        ({"env": "Mine-v0"}, "must be registered"),
    ],
)
def test_a_part_that_is_not_registered_says_how(train, settings, message):
    with pytest.raises(UsageError, match=message):
        train(**settings)


class Screen(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (40, 40, 3), np.uint8), gym.spaces.Discrete(2)

    def __init__(self, dtype):
        self.picture = np.ones((40, 40, 3), dtype)

    def reset(self, seed=None, options=None):
        return self.picture, {}

    def step(self, action):
        return self.picture, 0.0, True, False, {}


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_a_pixel_task_takes_its_options_and_its_mistakes_are_named(train, tmp_path):
    torchbeast_ext.register_env("Screen-v0", Screen, dtype="float64")
    with pytest.raises(UsageError, match="says uint8, and the observations are float64"):
        train(env="Screen-v0")
    torchbeast_ext.register_env("Screen-v0", Screen, dtype="int64", max_episode_steps=5)
    with pytest.raises(UsageError, match="cannot be drawn"):
        torchbeast_ext.watch(train(env="Screen-v0", total_steps=1), tmp_path / "x.gif")
