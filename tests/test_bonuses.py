import pytest
import torch
from support import agent_for, assert_same_run, column, log_rows, meta, trainer_for, walk
from torch.nn import functional as F

from torchbeast_ext import UsageError
from torchbeast_ext.bonuses import counts
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.bonuses.icm import icm_bonus
from torchbeast_ext.bonuses.memory import EpisodicMemory
from torchbeast_ext.bonuses.oneride import oneride_bonus
from torchbeast_ext.bonuses.ride import ride_bonus
from torchbeast_ext.bonuses.rnd import rnd_bonus
from torchbeast_ext.config.registry import METHODS


def test_the_formulas_by_hand():
    before, after, visits = torch.zeros(3, 1, 2), torch.tensor([3.0, 4]).expand(3, 1, 2), column(1, 2, 4)
    torch.testing.assert_close(oneride_bonus(before, after, visits), column(5.0, 0, 0))
    torch.testing.assert_close(ride_bonus(before, after, visits), column(5, 5 / 2**0.5, 2.5))


def test_each_visit_is_counted_once_in_its_own_episode():
    count = counts.EpisodicCounts()
    # One episode visits 1, 2, 1 | 2, 3, across two rollouts. The next visits 2, 3, 2.
    assert count(column(True, False), column(1, 2), column(2, 1)).flatten().tolist() == [1, 2]
    visits = count(column(False, False, True, False), column(1, 2, 2, 3), column(2, 3, 3, 2))
    assert visits.flatten().tolist() == [2, 1, 1, 2]


def test_environments_count_apart():
    keys = torch.tensor([[1, 2], [2, 3], [3, 2]])
    visits = counts.EpisodicCounts()(torch.tensor([[True, True], [False, False]]), keys[:-1], keys[1:])
    assert visits.tolist() == [[1, 1], [1, 2]]


def test_an_endless_episode_has_bounded_counts():
    count, keys = counts.EpisodicCounts(), torch.arange(2 * counts.MAX_KEYS)[:, None]
    count(keys < 0, keys, keys + 1)
    assert 0 < len(count.tables[0]) <= counts.MAX_KEYS


@pytest.mark.parametrize(("model", "factors"), [("oneride", [1.0, 0, 1, 1]), ("ride", [1, 0.5**0.5, 1, 1])])
def test_the_bonus_and_losses_use_the_true_successor(model, factors):
    """The third step ends its episode in state 3, and the next episode starts in state 9."""
    bonus = agent_for(model=model).rewards.bonus
    rollout = walk([1, 2, 1, 9, 2], [2, 1, 3, 2], [1, 0, 0, 1, 0], action=column(0, 1, 2, 2))
    reward, losses = bonus(rollout)

    phi, next_phi = bonus.embedding(rollout.inputs["frame"][:-1, 0]), bonus.embedding(rollout.successor["frame"][:, 0])
    action = rollout.action[:, 0]
    expected = {
        "forward_dynamics_loss": 10 * (bonus.forward_model(phi, action) - next_phi).norm(dim=1),
        "inverse_dynamics_loss": 0.1 * F.cross_entropy(bonus.inverse_model(phi, next_phi), action, reduction="none"),
    }
    torch.testing.assert_close(reward[:, 0], (next_phi - phi).norm(dim=1) * torch.tensor(factors))
    torch.testing.assert_close({name: loss[:, 0] for name, loss in losses.items()}, expected)
    gradients = [
        torch.autograd.grad(sum(terms.values()).sum(), list(bonus.parameters())) for terms in (losses, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    assert not reward.requires_grad


def test_only_the_intended_losses_train_each_network():
    agent = agent_for()
    losses = agent.rewards.bonus(walk([1, 2, 3], [2, 3], [1, 0, 0]))[1]
    trained = {}
    for name, loss in losses.items():
        agent.zero_grad()
        loss.sum().backward(retain_graph=True)
        trained[name] = {
            ".".join(n.split(".")[1:3]) for n, p in agent.named_parameters() if p.grad is not None and p.grad.any()
        }
    assert trained == {
        "forward_dynamics_loss": {"bonus.embedding", "bonus.forward_model"},
        "inverse_dynamics_loss": {"bonus.embedding", "bonus.inverse_model"},
    }


def test_the_sum_of_reward_and_bonus_is_clipped():
    rollout = walk([1, 2, 1], [2, 1], [1, 0, 0], reward=column(0.9, 0.9))
    agent_for(intrinsic_reward_coef=1000).assess(rollout)
    torch.testing.assert_close(rollout.streams["reward"], column(1, 0.9))


def test_no_reward_leaves_the_bonus_alone():
    rollout = walk([1, 1], [1], [1, 0], reward=column(0.9))
    agent_for(no_reward=True).assess(rollout)
    assert rollout.streams["reward"].item() == 0


def test_the_counted_key_is_a_recorded_choice(train):
    runs = [
        train(preset="thesis"),
        train(preset="thesis", count_key="observation"),
        train(model="ride", env="CartPole-v1"),
    ]
    assert [meta(run)["args"]["count_key"] for run in runs] == ["grid", "observation", "observation"]
    assert log_rows(runs[0]) != log_rows(runs[1])


@pytest.mark.parametrize("model", METHODS)
@pytest.mark.parametrize("learner", ["ppo", "vtrace"])
@pytest.mark.parametrize("use_lstm", [False, True])
def test_every_method_learns_with_either_learner_and_core(train, model, learner, use_lstm):
    small = {"env": "MiniGrid-Empty-5x5-v0", "hidden_size": 32, "total_steps": 100_000, "stop_at_return": 0.85}
    assert train(**small, model=model, learner=learner, use_lstm=use_lstm).reached_return


def test_icm_and_rnd_by_hand():
    guess, truth = torch.tensor([[[1.0, 1]], [[4, 5]]]), torch.tensor([4.0, 5]).expand(2, 1, 2)
    assert icm_bonus(guess, truth).tolist() == rnd_bonus(guess, truth).tolist() == [[5], [0]]


def test_rnd_scores_the_true_successor_and_trains_the_predictor_alone():
    bonus, rollout = agent_for(model="rnd").rewards.bonus, walk([1, 2, 9], [2, 3], [1, 0, 1])
    reward, losses = bonus(rollout)
    frames = rollout.successor["frame"][:, 0]
    torch.testing.assert_close(reward[:, 0], (bonus.predictor(frames) - bonus.target(frames)).norm(dim=1))
    losses["rnd_loss"].sum().backward()
    assert {name.split(".")[0] for name, p in bonus.named_parameters() if p.grad is not None} == {"predictor"}


def test_bonuses_multiply_and_add():
    rollout = walk([1, 2, 1, 9, 2], [2, 1, 3, 2], [1, 0, 0, 1, 0], action=column(0, 1, 2, 2))
    bonus = agent_for(model="rnd*only-episodic-counts + count", rnd_loss_coef=2).rewards.bonus
    rnd, frames = next(bonus.children()), rollout.successor["frame"][:, 0]
    error = (rnd.predictor(frames) - rnd.target(frames)).norm(dim=1)
    paid, losses = bonus(rollout)
    torch.testing.assert_close(
        paid[:, 0], error * torch.tensor([1, 2, 1, 1]).rsqrt() + torch.tensor([1, 2, 1, 2]).rsqrt()
    )
    torch.testing.assert_close(losses["rnd_rnd_loss"][:, 0], 2 * error)


def test_a_product_with_a_value_of_its_own_learns_and_resumes(train):
    settings = {"model": "e3b*rnd", "bonus_discounting": 0.9, "bonus_episodic": False, "use_lstm": True}
    train(**settings, total_steps=256, xpid="x")
    assert_same_run(train(**settings, xpid="x", resume=True), train(**settings))
    with pytest.raises(UsageError, match="Rapid is a whole agent"):
        train(model="rnd+rapid")


class Salary(Bonus):
    def forward(self, rollout):
        return torch.ones_like(rollout.reward), {}


@pytest.mark.parametrize(("episodic", "value"), [(True, 1), (False, 2)])
def test_the_bonus_has_its_own_discount_and_value(episodic, value):
    """Every episode is one step, whose bonus is 1."""
    own = {"intrinsic_reward_coef": 1, "bonus_discounting": 0.5, "bonus_episodic": episodic, "learning_rate": 0.01}
    trainer = trainer_for(env="toys:CueVector-v0", model=f"{__name__}:Salary", **own)
    rollout = [trainer.step()[0] for _ in range(40)][-1]
    values = trainer.agent.critic.network(rollout.inputs)[0]["baseline"]
    assert values.mean().item() == pytest.approx(value, abs=0.1)
    assert torch.equal(rollout.streams["reward"], rollout.reward)


class Rehearser(Salary):
    def __init__(self, task, settings):
        super().__init__(task, settings)
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def updates(self, rollout):
        for _ in range(5):
            yield {"rehearsal_loss": self.weight * 1}


def test_a_bonus_takes_as_many_steps_as_it_likes(train):
    """Adam moves a weight whose gradient is constant by the learning rate at each step."""
    result = train(model=f"{__name__}:Rehearser", bonus_learning_rate=0.1, total_steps=256)
    assert [float(row["rehearsal_loss"]) for row in log_rows(result)] == pytest.approx([-0.2, -0.7], abs=1e-3)


def test_the_episodic_memory_by_hand():
    memory, inf = EpisodicMemory(capacity=2), torch.inf

    def distances(starts, states, successors):
        points = (column(*values, dtype=torch.float32)[..., None] for values in (states, successors))
        return memory(column(*starts, dtype=torch.bool), *points)[0][:, 0].tolist()

    assert distances([1, 0], [0, 10], [10, 30]) == [[10, inf], [30, 20]]
    assert distances([0, 1], [30, 5], [31, 7]) == [[inf, 21, 1, inf], [inf, inf, inf, 2]]
    assert distances([0], [7], [4]) == [[1, 3]]
