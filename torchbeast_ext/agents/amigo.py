"""AMIGo: a teacher sets goals that are hard, but not too hard, for its student (Campero et al., 2021)."""

from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from torchbeast_ext.agents.base import Tensors, choose
from torchbeast_ext.agents.flat import FlatActor, FlatAgent
from torchbeast_ext.bonuses.base import Bonus, BonusSettings
from torchbeast_ext.config.settings import unused_where
from torchbeast_ext.envs.task import Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.learners import Trajectories, VTrace
from torchbeast_ext.learners.base import log_probability
from torchbeast_ext.models.construction import make_network
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.system import replicas

HARD_REWARD, EASY_REWARD = 0.7, -0.3
FIRST_TARGET, LAST_TARGET, STREAK = 7, 101, 10  # t* gains 1 after each streak of good batches


def student_bonus(reached: Tensor, steps: Tensor, max_steps: Tensor | int) -> Tensor:
    """1 − 0.9 k / max_steps on reaching the goal, k steps after it was set. The paper pays a flat 1. All are [T, B]."""
    return reached * (1 - 0.9 * steps / max_steps)


def teacher_reward(reached: Tensor, steps: Tensor, won: Tensor, target: int) -> Tensor:
    """For a goal that has ended: 0.7 if it was reached in t* steps or more, else −0.3; but 1 if that step won."""
    return torch.where(won, 1.0, torch.where(reached & (steps >= target), HARD_REWARD, EASY_REWARD))


def cell_at(grid: Tensor, goal: Tensor) -> Tensor:
    """[T, B, W, H, 3] and the cell's number [T, B], x · H + y -> [T, B, 3]."""
    return grid.flatten(2, 3).take_along_dim(goal[..., None, None], dim=2).squeeze(2)


def outcome(rollout: Rollout) -> tuple[Tensor, Tensor]:
    """[T, B] whether each step reached its goal, by changing that cell in any way, and k."""
    goal, cell, age = (rollout.inputs[name][:-1] for name in ("goal", "goal_cell", "goal_age"))
    return (cell_at(rollout.successor["grid"], goal) != cell).any(-1), age + 1


class AmigoSettings(BonusSettings):
    intrinsic_reward_coef: NonNegativeFloat = 1.0
    use_fullobs_policy: bool = True

    win_bonus: NonNegativeFloat = 1.0
    """What the student gets for a win on top of the reward, after any clipping."""
    teacher: str = "teacher"
    """The teacher's network."""
    teacher_batch_size: Annotated[int, Field(ge=1, le=2**16)] = 150
    """Goals in each of its updates."""
    teacher_learning_rate: PositiveFloat = 2e-3
    """Its rate at the start."""
    teacher_entropy_cost: NonNegativeFloat = 0.05
    """The weight of its entropy term."""
    teacher_threshold: float = -0.5
    """The mean reward that makes a batch good. At the authors' −0.5 every batch is, so t* simply rises with time."""

    def for_task(self, task: Task) -> dict[str, object]:
        if task.kind != "view":
            raise UsageError("amigo sets goals on MiniGrid's grid, and needs a MiniGrid task that shows its view")
        return super().for_task(task)

    def unused(self, task: Task) -> dict[str, str]:
        sees_no_view = self.policy in ("centred", "whole") and not self.imitation_cost
        return super().unused(task) | unused_where([(sees_no_view, "amigo reads the whole grid", ["view_size"])])


class AmigoActor(FlatActor):
    """A goal is set at an episode's start, and whenever the last one is reached."""

    def __init__(self, task: Task, settings: AmigoSettings) -> None:
        super().__init__(task, settings, with_goal=True)
        if "goal" not in getattr(self.policy, "reads", ["goal"]):
            raise UsageError(f"amigo's student must read its goal, which the policy {settings.policy!r} does not")
        self.teacher = make_network(settings.teacher, task, settings)

    @property
    def extras(self) -> set[str]:
        return super().extras | {"grid"}

    def initial_state(self, batch_size: int) -> Tensors:
        zeros = torch.zeros(1, batch_size, dtype=torch.int64)
        cell = torch.zeros(1, batch_size, 3, dtype=torch.uint8)
        return super().initial_state(batch_size) | {"goal": zeros, "goal_age": zeros, "goal_cell": cell}

    def observe(self, inputs: Tensors, state: Tensors, rng: torch.Generator | None) -> Tensors:
        grid, goal, log_prob = inputs["grid"], state["goal"], torch.zeros(inputs["done"].shape)
        cell = cell_at(grid, goal)
        due = inputs["done"] | (cell != state["goal_cell"]).any(-1)
        if due.any():
            logits = self.run(self.teacher, {"grid": grid[due][None]}, ())[0]["policy_logits"][0]
            chosen = choose(logits, rng)
            goal, log_prob[due] = goal.masked_scatter(due, chosen), log_probability(logits.log_softmax(-1), chosen)
            cell = cell_at(grid, goal)
        made = {"goal": goal, "goal_cell": cell, "goal_age": (state["goal_age"] + 1) * ~due}
        state.update(made)
        return super().observe(inputs, state, rng) | made | {"goal_log_prob": log_prob}


class GoalsReached(Bonus):
    def __init__(self, task: Task, settings: AmigoSettings) -> None:
        super().__init__(task, settings)
        assert task.max_steps is not None
        self.max_steps, self.extras = task.max_steps, ["max_steps"] * task.offers("max_steps")

    def forward(self, rollout: Rollout) -> tuple[Tensor, Tensors]:
        limit = rollout.successor["max_steps"].view_as(rollout.done) if self.extras else self.max_steps
        return student_bonus(*outcome(rollout), limit), {}


class Amigo(FlatAgent):
    """To the teacher each goal is a problem of one step, which it learns by V-trace whatever the student's learner."""

    Settings = AmigoSettings
    defaults: ClassVar[dict[str, Any]] = {
        "normalise_bonus": False,
        "intrinsic_reward_coef": 1.0,
        "fade": True,
        "discounting": 0.95,
    }
    settings: AmigoSettings
    actor: AmigoActor
    saved = ("pursued", "ended", "target", "streak")

    def __init__(self, task: Task, settings: AmigoSettings) -> None:
        super().__init__(task, settings, GoalsReached(task, settings), AmigoActor(task, settings))
        own = {"learning_rate": settings.teacher_learning_rate, "entropy_cost": settings.teacher_entropy_cost}
        own |= {"epochs": 1, "loss_reduction": "mean"}  # type: ignore[dict-item]
        self.teacher_learner = VTrace(self.actor.teacher, settings.model_copy(update=own))
        self.pursued: Tensors = {}  # [1, B, ...] the choice of each goal that is under way
        self.ended: Tensors = {}  # [N, ...] choices that have their reward, and wait for a whole batch
        self.target, self.streak = FIRST_TARGET, 0

    def assess(self, rollout: Rollout) -> None:
        super().assess(rollout)
        rollout.streams["reward"] += self.settings.win_bonus * rollout.won

    def learn(self, rollout: Rollout, frames: int) -> dict[str, float]:
        losses, size = super().learn(rollout, frames), self.settings.teacher_batch_size
        self._settle_goals(rollout)
        for _ in range(replicas.least(len(self.ended["goal"]) // size)):
            losses |= self._teach({name: tensor[:size, None] for name, tensor in self.ended.items()}, frames)
            self.ended = {name: tensor[size:] for name, tensor in self.ended.items()}
        self.ended = {name: tensor[-size:] for name, tensor in self.ended.items()}
        blank = dict.fromkeys(["teacher_pg_loss", "teacher_baseline_loss", "teacher_entropy_loss"], 0.0)
        return blank | losses | {"teacher_target": self.target}

    def _settle_goals(self, rollout: Rollout) -> None:
        """Pair each goal that ends with the row where it was set, which may lie in an earlier rollout."""
        rows = {name: rollout.inputs[name][:-1] for name in ("grid", "goal", "goal_log_prob")}
        rows = {name: torch.cat([self.pursued.get(name, tensor[:1]), tensor]) for name, tensor in rows.items()}
        reached, steps = outcome(rollout)
        set_at = (torch.arange(1, len(steps) + 1)[:, None] - steps + 1).clamp(min=0)
        ends, copies = reached | rollout.done, torch.arange(steps.shape[1]).expand_as(steps)
        new = {name: tensor[set_at[ends], copies[ends]] for name, tensor in rows.items()}
        new["reward"] = teacher_reward(reached, steps, rollout.won, self.target)[ends]
        self.ended = {name: torch.cat([self.ended.get(name, tensor[:0]), tensor]) for name, tensor in new.items()}
        self.pursued = {name: tensor[set_at[-1:], copies[-1:]] for name, tensor in rows.items()}

    def _teach(self, goals: Tensors, frames: int) -> dict[str, float]:
        """One update from goals [N, 1, ...], laid out in time with a discount of zero."""
        reward, grids = goals["reward"], torch.cat([goals["grid"], goals["grid"][-1:]])
        zeros = torch.zeros_like(reward)
        batch = Trajectories({"grid": grids}, (), goals["goal"], goals["goal_log_prob"], zeros, reward, zeros)
        good = torch.cat(replicas.each(reward)).mean().item() >= self.settings.teacher_threshold
        self.streak = self.streak + 1 if good else 0
        if self.streak == STREAK:
            self.target, self.streak = min(self.target + 1, LAST_TARGET), 0
        return {f"teacher_{name}": value for name, value in self.teacher_learner.update(batch, frames).items()}
