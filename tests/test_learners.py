import math
from functools import partial

import pytest
import torch
from support import column, log_rows
from torch import nn

import torchbeast_ext
from torchbeast_ext import TrainingError
from torchbeast_ext.agents.base import choose
from torchbeast_ext.config.resolve import resolve
from torchbeast_ext.learners import VTrace
from torchbeast_ext.learners.base import policy_terms
from torchbeast_ext.learners.optimizer import Optimizer
from torchbeast_ext.learners.ppo import clipped_gain, generalised_advantages
from torchbeast_ext.learners.vtrace import vtrace


def test_vtrace_by_hand():
    targets, advantages = vtrace(column(2, 0.5, 1), column(0.9, 0, 0.9), column(0, 1, 0.5), column(0.2, 0.4, 0.6, 1))
    torch.testing.assert_close(targets, column(0.63, 0.70, 1.40))
    torch.testing.assert_close(advantages, column(0.43, 0.30, 0.80))


def test_vtrace_matches_the_papers_sum():
    torch.manual_seed(0)
    ratio, reward, values = 2 * torch.rand(6, 3), torch.randn(6, 3), torch.randn(7, 3)
    discount, rho = 0.9 * (torch.rand(6, 3) > 0.2), ratio.clamp(max=1)
    delta = rho * (reward + discount * values[1:] - values[:-1])
    sums = [values[s] + sum((discount * rho)[s:t].prod(0) * delta[t] for t in range(s, 6)) for s in range(6)]
    torch.testing.assert_close(vtrace(ratio, discount, reward, values)[0], torch.stack(sums))


def test_advantages_by_hand():
    # δ = (0 + 0.5·2 − 1, 4 − 2, 1 + 0.5·8 − 3) = (0, 2, 2), and the episode ends at the second step.
    advantages = generalised_advantages(column(0.5, 0, 0.5), column(0.0, 4, 1), column(1.0, 2, 3, 8), lam=0.5)
    torch.testing.assert_close(advantages, column(0.5, 2, 2))


def test_the_clip_by_hand():
    gain = clipped_gain(torch.tensor([1.5, 0.5, 1.5, 0.5]), torch.tensor([1.0, 1, -1, -1]), 0.2)
    torch.testing.assert_close(gain, torch.tensor([1.2, 0.5, -1.5, -0.8]))


@pytest.mark.parametrize(("reduction", "steps"), [("mean", 1), ("sum_time", 100), ("sum", 400)])
def test_loss_terms_by_hand(reduction, steps):
    learner = VTrace(nn.Linear(1, 1), resolve({"env": "", "preset": "ride-paper", "loss_reduction": reduction}))
    ones, uniform = torch.ones(100, 4), policy_terms(torch.zeros(100, 4, 7), torch.zeros(100, 4).long(), None)[1]
    losses = {
        name: loss.item() / steps for name, loss in learner.actor_critic_losses(3 * ones, 2 * ones, uniform).items()
    }
    assert losses == pytest.approx({"pg_loss": -3, "baseline_loss": 1, "entropy_loss": -0.0005 * math.log(7)}, rel=1e-5)


def test_each_network_is_clipped_on_its_own():
    large, small = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    optimizer = Optimizer([large, small], resolve({"env": "", "preset": "thesis"}))
    optimizer.step({"loss": (1000 * large.weight + 3 * small.weight).sum()})
    assert [large.weight.grad.item(), small.weight.grad.item()] == pytest.approx([10, 3])


def test_a_bad_gradient_takes_no_step():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    with pytest.raises(TrainingError, match="gradient of root"):
        Optimizer([layer], resolve({"env": "", "preset": "thesis"})).step({"root": layer.weight.sqrt().sum()})
    assert layer.weight.item() == 0


def test_only_the_policys_rate_decays(train):
    agent = torchbeast_ext.load(train(preset="thesis", total_steps=640, lr_horizon=1024)).agent
    rates = [optimizer.rate for optimizer in (agent.learner.optimizer, agent.rewards.optimizer)]
    assert rates == pytest.approx([1e-4 * (1 - 512 / 1024), 1e-4])


@pytest.mark.parametrize("learner", ["ppo", "vtrace"])
@pytest.mark.parametrize("lag", [0, 2])
def test_only_a_recurrent_policy_learns_to_recall(train, learner, lag):
    task = {"env": "toys:Recall-v0", "model": "impala", "learner": learner, "policy_lag": lag, "learning_rate": 0.01}
    assert train(**task, use_lstm=True, total_steps=40_000, stop_at_return=0.95).reached_return
    assert train(**task, total_steps=5_000).recent_return < 0.7


@pytest.mark.parametrize("policy", ["grid", "cells"])
@pytest.mark.parametrize("use_lstm", [False, True])
def test_the_learner_replays_what_the_actor_computed(train, policy, use_lstm):
    """If every ratio is one, PPO's gain is the mean of standardised advantages."""
    run = train(model="impala", learner="ppo", policy=policy, use_lstm=use_lstm, epochs=1, learning_rate=0.03)
    assert [float(row["pg_loss"]) for row in log_rows(run)] == pytest.approx([0] * 5, abs=1e-5)


@pytest.mark.parametrize("given", [{}, {"optimizer": "rmsprop"}, {"optimizer": "rmsprop", "momentum": 0.9}])
def test_the_optimiser_is_torchs_and_takes_over_its_state(given):
    settings, x = resolve({"env": "", "grad_norm_clipping": 1e9, **given}), torch.randn(5, 3)
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    kind = partial(torch.optim.RMSprop, momentum=settings.momentum) if given else torch.optim.Adam
    fast, slow = Optimizer([ours], settings), kind(theirs.parameters(), settings.learning_rate, eps=settings.epsilon)
    for takes_over in (False, True):
        ours.load_state_dict(theirs.state_dict())
        if takes_over:
            (fast := Optimizer([ours], settings)).set_extra_state({"inner": slow.state_dict()})
        for _ in range(3):
            fast.step({"loss": ours(x).square().sum()})
            slow.zero_grad()
            theirs(x).square().sum().backward()
            slow.step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_actions_are_drawn_from_the_softmax():
    odds = torch.tensor([0, 0.2, 0, 0.5, 0.3, 0])
    chosen = choose(odds.log().expand(2, 50_000, 6), torch.Generator().manual_seed(0))
    shares = chosen.flatten().bincount(minlength=6) / chosen.numel()
    torch.testing.assert_close(shares, odds, atol=0, rtol=0.03)
