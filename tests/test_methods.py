"""The surveyed and proposed methods: each formula by hand, and which losses train which network."""

import math

import numpy as np
import pytest
import torch
from support import TASK, agent_for, column, log_rows, meta, rollout_of, saved, trainer_for, walk

import torchbeast_ext
from torchbeast_ext import UsageError
from torchbeast_ext.agents import agac, amigo, rapid
from torchbeast_ext.bonuses import counts
from torchbeast_ext.bonuses.noveld import noveld_bonus
from torchbeast_ext.bonuses.one_adversarial_ride import adversarial_bonus
from torchbeast_ext.bonuses.timed_oneride import NEVER, timed_bonus
from torchbeast_ext.config.presets import PRESETS
from torchbeast_ext.learners.optimizer import Optimizer
from torchbeast_ext.learners.ppo import clipped_error
from torchbeast_ext.learners.scaling import Deviation
from torchbeast_ext.ops.sequences import elliptical_bonus

close = torch.testing.assert_close
# One episode goes 1 → 2 → 1 → 1 → 3 and ends. The next goes 2 → 1.
PATH = [1, 2, 1, 1, 2, 1], [2, 1, 1, 3, 1], [1, 0, 0, 0, 1, 0]
VISITS = column(1, 2, 3, 1, 1)


def bonus_of(model, **settings):
    return agent_for(model=model, **settings).rewards.bonus


def paid(bonus, rollout=None):
    return bonus(rollout or walk(*PATH))[0]


def impacts(bonus):
    rollout = walk(*PATH)
    before, after = (bonus.embedding(x[:5, 0]).detach() for x in (rollout.inputs["frame"], rollout.successor["frame"]))
    return (after - before).norm(dim=1, keepdim=True)


def test_count_outlives_the_episode():
    close(paid(bonus_of("count")), column(1, 2, 3, 1, 4).rsqrt())


def test_lifelong_tables_are_each_environments_own_unless_shared():
    keys, starts = torch.tensor([[7, 7], [7, 7]]), torch.zeros(2, 2, dtype=torch.bool)
    assert counts.LifelongCounts(shared=False)(starts, keys, keys, ~starts).tolist() == [[1, 1], [2, 2]]
    assert counts.LifelongCounts(shared=True)(starts, keys, keys, ~starts).tolist() == [[1, 2], [3, 4]]


def test_a_lifelong_table_forgets_what_it_met_longest_ago(monkeypatch):
    monkeypatch.setattr(counts, "MAX_LIFELONG_KEYS", 100)
    count = counts.LifelongCounts(shared=True)
    for first in range(1, 1000, 10):
        count.add(torch.tensor([0, *range(first, first + 10), 0]))
        assert len(count.table) <= 100
    assert count.add(torch.tensor([0, 1])).tolist() == [201, 1]


def test_tables_are_cleared_at_the_given_rate():
    torch.manual_seed(0)
    keys, starts = torch.zeros(1000, 20, dtype=torch.int64), torch.zeros(1000, 20, dtype=torch.bool)
    fresh = counts.LifelongCounts(shared=False, reset_odds=0.05)(starts, keys, keys, ~starts) == 1
    assert fresh.float().mean().item() == pytest.approx(0.05, abs=0.006)
    assert not fresh[1:].all(1).any()


def test_rides_ablations():
    close(paid(bonus_of("only-episodic-counts")), VISITS.rsqrt())
    close(paid(bonus := bonus_of("no-episodic-counts")), impacts(bonus))


def test_timed_oneride():
    before, after = torch.zeros(3, 1, 2), torch.tensor([3.0, 4]).expand(3, 1, 2)
    close(timed_bonus(before, after, column(NEVER, 4, 400), kappa=0.1), column(5.0, 1, 5))
    bonus = bonus_of("timed-oneride", recovery_rate=0.1)
    close(paid(bonus), impacts(bonus) * column(1, 0.1 * 2**0.5, 0.1, 1, 1))
    # The second episode was at 2 one step before this rollout's first row.
    assert bonus.counts(column(False, False), column(1, 5), column(5, 2)).tolist() == [[NEVER], [3]]


def test_one_adversarial_ride():
    close(adversarial_bonus(torch.zeros(2, 1, 2), torch.tensor([3.0, 4]), column(1, 0)), column(5.0, 0))
    bonus = bonus_of("one-adversarial-ride")
    head = bonus.classifier.layers[-1]
    with torch.no_grad():
        head.weight.zero_()
        head.bias.copy_(torch.tensor([0.0, 30]))  # sure of a first visit, so it pays for revisits too
    reward, losses = bonus(walk(*PATH))
    close(reward, impacts(bonus))
    close(losses["adversarial_loss"], 0.1 * 30 * (VISITS > 1))


@pytest.mark.parametrize("frozen_trunk", [False, True])
def test_noveld(frozen_trunk):
    close(noveld_bonus(column(2.0, 8, 2), column(3.0, 3, 3), column(1, 1, 2), alpha=0.5), column(2.0, 0, 0))
    bonus, rollout = bonus_of("noveld", frozen_trunk=frozen_trunk), walk(*PATH)
    reward, losses = bonus(rollout)
    features = (bonus.trunk(x[:5, 0]) for x in (rollout.inputs["frame"], rollout.successor["frame"]))
    before, after = ((bonus.predictor(x) - bonus.target(x)).norm(dim=1, keepdim=True) for x in features)
    close(reward, (after - before / 2).relu().detach() * (VISITS == 1))
    close(losses["rnd_loss"].sum(), after.mean())


def test_dowham():
    """Action 0 always changes the state. Action 5 does so in two of its three uses."""
    reward = paid(bonus_of("dowham"), walk(*PATH, action=column(0, 5, 5, 5, 0)))
    worth = math.exp(-4 * 2 / 3)
    close(reward, column(0, worth / 2**0.5, 0, worth, 0))


def test_cbet():
    """The views are met for the 1st, 2nd, 3rd, 1st and 4th time. Only the change 2 → 1 comes twice."""
    close(paid(bonus_of("cbet")), 1 / (column(1, 2, 3, 1, 4) + column(1, 1, 1, 1, 2)))


def test_a_turn_is_no_change_of_panorama():
    trainer = trainer_for(model="cbet")
    rollout = trainer.collector.collect()
    _, before, after = rollout.keys("panorama")
    changed = (before != after).flatten(2).any(2)
    assert changed.any()
    assert not changed[rollout.action <= 1].any()


def test_cbet_pretrains_and_transfers(train):
    task = {"env": "MiniGrid-Empty-5x5-v0", "model": "cbet", "use_lstm": True, "total_steps": 2560}
    explorer = train(**task, pretrain=True)
    rows = log_rows(explorer)
    assert {row["mean_episode_length"] for row in rows} == {"nan", "100.0"}
    assert any(float(row["mean_rewards"]) for row in rows)
    assert all(row["mean_total_rewards"] == row["mean_intrinsic_rewards"] for row in rows)

    weights = saved(explorer)["model_state_dict"]
    with pytest.raises(UsageError, match="has another policy"):
        train(**task, explorer=explorer, hidden_size=8)
    student = train(**task, explorer=explorer, xpid="student")
    (explorer.path / "model.tar").unlink()  # the student has its own copy
    student = train(**task | {"total_steps": 5120}, explorer=explorer, xpid="student", resume=True)
    assert {row["mean_intrinsic_rewards"] for row in log_rows(student)} == {"0.0"}
    policy = torchbeast_ext.load(student).agent.actor.policy
    close(policy.explorer.state_dict(), weights, rtol=0, atol=0)
    inputs = walk(*PATH).inputs | {"last_action": torch.zeros(6, 1).long()}
    both, own, habits = (
        part(inputs, part.initial_state(1))[0]["policy_logits"] for part in (policy, policy.network, policy.explorer)
    )
    close(both, own + habits)


def test_e3b_by_hand():
    """With λ = 1, C goes from I to diag(2, 1) and diag(3, 1), then to diag(3, 5). The last step starts an episode."""
    phi = torch.tensor([[1.0, 0], [1, 0], [0, 2], [1, 1], [1, 1]])[:, None]
    starts = torch.tensor([[True], [False], [False], [False], [True]])
    bonus = elliptical_bonus(phi, starts, torch.zeros(1, 2, 2), 1.0)
    assert bonus.ravel().tolist() == pytest.approx([0, 1 / 2, 4, 1 / 3 + 1 / 5, 0])


def test_e3b_matches_a_plain_inverse_across_rollouts():
    phi = torch.randn(200, 3, 16, generator=torch.Generator().manual_seed(0))
    starts, inverses = torch.arange(200)[:, None].repeat(1, 3) == 0, torch.zeros(3, 16, 16)
    ours = torch.cat([elliptical_bonus(phi[t : t + 50], starts[t : t + 50], inverses, 0.1) for t in range(0, 200, 50)])
    for t, b in [(1, 0), (50, 1), (199, 2)]:
        covariance = 0.1 * torch.eye(16) + phi[:t, b].T @ phi[:t, b]
        exact = phi[t, b] @ torch.linalg.solve(covariance, phi[t, b])
        assert ours[t, b].item() == pytest.approx(exact.item(), rel=1e-3)


def test_a_bonus_is_divided_by_its_deviation_so_far():
    normalise = Deviation()
    close(normalise(column(1.0, 5)), column(0.5, 2.5))
    close(normalise(column(3.0, 3)), column(3.0, 3) / 2**0.5)
    close(Deviation()(column(7.0, 7)), column(1.0, 1))


def test_agacs_bonuses():
    policy, adversary = torch.tensor([[[0.5, 0.5]]]).log(), torch.tensor([[[0.25, 0.75]]]).log()
    advantage, target = agac.agac_bonuses(policy, adversary, column(0), c=0.1)
    assert [advantage.item(), target.item()] == pytest.approx([0.1 * math.log(2), 0.05 * math.log(4 / 3)])
    assert paid(bonus_of("agac")).tolist() == (VISITS == 1).tolist()
    assert paid(bonus_of("agac", count_scope="rollout")).flatten().tolist() == [1, 0, 0, 1, 0]


@pytest.mark.parametrize("learner", ["ppo", "vtrace"])
def test_agacs_count_reward_reaches_the_actor_and_not_the_critic(train, learner):
    settings = {"model": "agac", "learner": learner, "adversary_coef": 0, "epochs": 1, "total_steps": 128}
    without, with_it = (
        log_rows(train(**settings, batch_size=4, intrinsic_reward_coef=b, learning_rate=1e-30))[0] for b in (0, 1)
    )
    assert without["baseline_loss"] == with_it["baseline_loss"]
    assert without["pg_loss"] != with_it["pg_loss"]


def test_clipped_values_by_hand():
    assert clipped_error(column(1.0, 1), column(0.0, 0), column(2.0, 0), 0.25).tolist() == [[1.75], [1]]


def test_rapids_scores():
    assert rapid.own_score(0.5, np.array([1, 2, 1, 1]), 0.1) == pytest.approx(0.55)
    assert rapid.global_scores(torch.tensor([1, 4, 16]), torch.tensor([3, 3, 8])).tolist() == [0.75, 0.75, 0.25]
    rounds = [[n for n in range(1, 5) if rapid.clones_in(n, progress)] for progress in (0.4, 0.5, 0.75, 1)]
    assert rounds == [[1, 2, 3, 4], [2, 4], [4], []]


def test_rapid_keeps_the_best_steps_across_rollouts():
    ranking = agent_for(model="rapid", buffer_size=5).ranking

    def record(keys, done, steps, reward):
        rollout = walk(keys, keys[1:], done, episode_step=column(*steps), reward=column(*reward))
        return ranking.record(rollout, {"frame": rollout.inputs["frame"]})

    assert record([1, 1, 1, 2, 3], [1, 0, 0, 1, 0], [1, 2, 3, 1], [0.0] * 4) == 1  # 1 1 1 | 2 …
    assert record([3, 4, 5, 5, 6], [0, 0, 1, 0, 1], [2, 3, 1, 2], [0, 0, 0, 0.5]) == 2  # … 3 4 | 5 5, a win
    assert ranking.store["key"].tolist() == [2, 3, 4, 5, 5]
    assert ranking.store["score"].tolist() == pytest.approx([0.1] * 3 + [0.55] * 2)


def test_amigos_rewards():
    reached, steps = column(True, True, False, True), column(10, 6, 10, 6)
    close(amigo.student_bonus(reached, steps, 100), column(0.91, 0.946, 0, 0.946))
    close(amigo.teacher_reward(reached, steps, column(False, False, False, True), 7), column(0.7, -0.3, -0.3, 1))


def test_a_teachers_logit_names_its_own_cell():
    """On a map that is not square, a change to one cell moves the logits around that cell alone."""
    teacher = agent_for(model="amigo", task=TASK.__class__((7, 7, 3), 7, "view", True, (30, 12, 3), 100)).actor.teacher
    grids = torch.ones(1, 2, 30, 12, 3, dtype=torch.uint8)
    grids[0, 1, 24, 1] = torch.tensor([5, 2, 0])
    logits = teacher({"grid": grids})[0]["policy_logits"][0]
    moved = ((logits[0] - logits[1]).abs() > 1e-6).nonzero().flatten()
    assert 24 * 12 + 1 in moved
    assert all(abs(cell // 12 - 24) <= 4 and abs(cell % 12 - 1) <= 4 for cell in moved.tolist())
    assert amigo.cell_at(grids, torch.full((1, 2), 24 * 12 + 1)).tolist() == [[[1, 1, 1], [5, 2, 0]]]


def test_amigo_pays_each_goal_to_the_row_that_set_it():
    """Beside a plain loop over the steps, which follows goals across rollouts and episodes."""
    trainer = trainer_for(model="amigo", env="MiniGrid-Empty-5x5-v0", teacher_batch_size=10_000, unroll_length=7)
    expected, pursued = [], {}
    for _ in range(40):
        rollout, _ = trainer.step()
        for t, b in np.ndindex(rollout.action.shape):
            grid, goal = rollout.inputs["grid"][t, b], int(rollout.inputs["goal"][t, b])
            first, wanted, steps = pursued.pop(b, (grid, goal, 0))
            reached = not torch.equal(
                *(cells[goal // 5, goal % 5] for cells in (first, rollout.successor["grid"][t, b]))
            )
            assert goal == wanted
            if reached or rollout.done[t, b]:
                reward = 1 if rollout.reward[t, b] else 0.7 if reached and steps + 1 >= 7 else -0.3
                expected.append((first, goal, reward))
            else:
                pursued[b] = first, goal, steps + 1
    grids, goals, rewards = zip(*expected, strict=True)
    ended = trainer.agent.ended
    assert set(rewards) == {1, 0.7, -0.3}
    close([ended["grid"], ended["goal"], ended["reward"]], [torch.stack(grids), *map(torch.tensor, (goals, rewards))])


def test_the_teachers_target_rises_every_ten_batches(train):
    rows = log_rows(train(model="amigo", env="MiniGrid-Empty-5x5-v0", teacher_batch_size=2, total_steps=5000))
    assert 7 == int(rows[0]["teacher_target"]) < int(rows[-1]["teacher_target"])
    never = train(
        model="amigo", env="MiniGrid-Empty-5x5-v0", teacher_batch_size=2, total_steps=5000, teacher_threshold=2
    )
    assert log_rows(never)[-1]["teacher_target"] == "7"


POLICY = dict.fromkeys(["pg_loss", "baseline_loss", "entropy_loss"], frozenset({"actor.policy"}))
DYNAMICS = {
    "forward_dynamics_loss": {"bonus.embedding", "bonus.forward_model"},
    "inverse_dynamics_loss": {"bonus.embedding", "bonus.inverse_model"},
}
TRAINS = {
    "noveld": {"rnd_loss": {"bonus.predictor"}},
    "e3b": {"inverse_dynamics_loss": DYNAMICS["inverse_dynamics_loss"]},
    "one-adversarial-ride": DYNAMICS | {"adversarial_loss": {"bonus.classifier"}},
    "agac": {"adversary_loss": {"adversary.encoder", "adversary.policy"}},
    "rapid": {"cloning_loss": {"actor.policy"}},
    "amigo": {f"teacher {name}": {"actor.teacher"} for name in POLICY},
    **dict.fromkeys(["icm", "timed-oneride", "no-episodic-counts"], DYNAMICS),
}


@pytest.mark.parametrize(("model", "more"), [*((model, {}) for model in TRAINS), ("noveld", {"frozen_trunk": True})])
def test_only_the_intended_losses_train_each_network(monkeypatch, model, more):
    more = more | ({"teacher_batch_size": 2} if model == "amigo" else {})
    trainer, trained, step = trainer_for(model=model, unroll_length=50, **more), {}, Optimizer.step
    named = {name.removeprefix("rewards."): p for name, p in trainer.agent.named_parameters() if p.requires_grad}

    def watched(optimizer, losses, **options):
        teaches = model == "amigo" and optimizer is trainer.agent.teacher_learner.optimizer
        for name, loss in losses.items():
            gradients = torch.autograd.grad(loss, list(named.values()), retain_graph=True, allow_unused=True)
            reached = (n for n, gradient in zip(named, gradients, strict=True) if gradient is not None)
            trained.setdefault("teacher " * teaches + name, set()).update(".".join(n.split(".")[:2]) for n in reached)
        return step(optimizer, losses, **options)

    monkeypatch.setattr(Optimizer, "step", watched)
    trainer.step()
    assert trained == POLICY | TRAINS[model]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains_and_plays(train, preset):
    run = train(preset=preset, num_envs=2, unroll_length=32, total_steps=128, env="MiniGrid-DoorKey-Rand-5x5-v0")
    assert meta(run)["args"]["model"] == PRESETS[preset].model
    assert not meta(run)["args"].get("fade")
    assert torchbeast_ext.load(run).evaluate(2).episodes == 2


@pytest.mark.parametrize("model", [m for m in [*TRAINS, "count", "dowham", "cbet", "rnd"] if m != "amigo"])
@pytest.mark.parametrize("space", ["Vector", "Planes", "Pixels"])
def test_methods_run_outside_minigrid(train, model, space):
    assert train(env=f"toys:Cue{space}-v0", model=model, total_steps=256).frames == 256


def test_a_step_that_is_not_real_is_neither_paid_nor_counted():
    rewards, rollout = agent_for(model="count", intrinsic_reward_coef=1).rewards, walk(*PATH)
    rollout.successor["real"] = column(True, False, True, True, True)
    close(rewards(rollout)[1], column(1, 0, 2**-0.5, 1, 3**-0.5))


@pytest.mark.parametrize("env", ["MiniGrid-MultiRoom-N2-S4-v0", "toys:CuePixels-v0", "toys:Clock-v0"])
def test_stacked_frames_stay_within_their_episode(env):
    trainer = trainer_for(env=env, model="impala", num_input_frames=3, unroll_length=50)
    inputs = trainer.collector.collect().inputs
    parts, first = inputs["stack"].chunk(3, trainer.actor.axis), 0
    assert inputs["done"][1:, 0].any()
    for t in range(51):
        first = t if inputs["done"][t, 0] else first
        assert all(torch.equal(parts[-1 - age][t, 0], inputs["frame"][max(t - age, first), 0]) for age in range(3))


@pytest.mark.parametrize("settings", [{"use_fullobs_policy": True}, {"num_input_frames": 2}, {"policy": "attention"}])
def test_other_inputs_learn_resume_and_play(train, tmp_path, settings):
    settings = settings | {
        "env": "MiniGrid-Empty-Random-5x5-v0",
        "model": "impala",
        "learner": "ppo",
        "hidden_size": 32,
    }
    train(**settings, xpid="x")
    run = train(**settings, xpid="x", resume=True, total_steps=100_000, stop_at_return=0.9)
    assert run.reached_return
    agent = torchbeast_ext.load(run)
    assert agent.evaluate(20, engine="compiled") == agent.evaluate(20, engine="gymnasium")
    assert torchbeast_ext.watch(run, tmp_path / "x.gif", episodes=1).exists()


def test_an_agent_that_reads_the_grid_asks_for_it(train):
    agent = torchbeast_ext.load(train(model="amigo"))
    seen, _ = torchbeast_ext.envs.make_vec(agent.settings.env, 3, extras=["grid"]).reset(seed=0)
    assert agent.act(seen["image"], True, grid=seen["grid"]).shape == (3,)
    with pytest.raises(UsageError, match="grid of each observation is needed"):
        agent.act(seen["image"], True)
    with pytest.raises(UsageError, match="reads grids of"):
        agent.evaluate(env="MiniGrid-Empty-5x5-v0")


def test_the_whole_grid_embedding_sees_behind_the_agent():
    rollout = rollout_of(
        {
            "frame": torch.ones(2, 1, 7, 7, 3).byte(),
            "grid": torch.ones(2, 1, 9, 9, 3).byte(),
            "done": column(True, False),
        },
        {"frame": torch.ones(1, 1, 7, 7, 3).byte(), "grid": torch.full((1, 1, 9, 9, 3), 2).byte()},
    )
    assert paid(bonus_of("no-episodic-counts"), rollout) == 0
    assert paid(bonus_of("no-episodic-counts", use_fullobs_intrinsic=True), rollout) > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "amigo", "env": "CartPole-v1"}, "needs a MiniGrid task"),
        ({"model": "amigo", "policy": "cells"}, "needs a policy that reads the grid"),
        ({"model": "cbet", "env": "CartPole-v1", "change": "panorama"}, "needs the panorama"),
        ({"model": "rnd", "env": "CartPole-v1", "use_fullobs_intrinsic": True}, "needs a MiniGrid task"),
        ({"model": "cbet", "explorer": "nowhere"}, "no checkpoint"),
        ({"model": "e3b", "embedding_size": 8192}, "e3b's limit"),
        ({"model": "ride", "embedding": "nowhere"}, "unknown network"),
        ({"policy": "mirror", "num_input_frames": 2}, "reads the frame alone"),
        ({"use_lstm": True, "hidden_size": 8192, "lstm_layers": 8}, "limit"),
    ],
)
def test_what_a_method_cannot_do_is_refused_at_the_start(train, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        train(**settings)
    assert not list(tmp_path.iterdir())


def test_amigo_scales_by_the_limit_of_each_level():
    trainer = trainer_for(model="amigo", env="BabyAI-MiniBossLevel-v0", num_envs=8, unroll_length=64, fade=False)
    rollout = trainer.step()[0]
    limits, steps = rollout.successor["max_steps"].view(64, 8), amigo.outcome(rollout)[1]
    rollout.inputs["goal_cell"] = rollout.inputs["goal_cell"] + 1  # so that every goal counts as reached
    assert len(limits.unique()) > 1
    close(trainer.agent.rewards.bonus(rollout)[0], 1 - 0.9 * steps / limits)
