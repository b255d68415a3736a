"""Bonuses for other trainers: on plain tensors, or around a Gymnasium vector environment."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import concatenate, create_empty_array
from torch import Tensor

from torchbeast_ext.agents.rewards import Rewards
from torchbeast_ext.bonuses.base import Bonus, Losses
from torchbeast_ext.config.registry import METHODS
from torchbeast_ext.config.resolve import normalise, resolve
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.envs.batch import with_rows
from torchbeast_ext.envs.fields import Field
from torchbeast_ext.envs.task import Observations, Task
from torchbeast_ext.errors import UsageError
from torchbeast_ext.recent import Tally
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime.build import seeded
from torchbeast_ext.runtime.devices import place
from torchbeast_ext.runtime.reading import check_codes, read_batch
from torchbeast_ext.saving.stateful import Stateful
from torchbeast_ext.system.notices import log
from torchbeast_ext.worlds.minigrid.world import position_in

SHOWN_BY_MINIGRID = ("direction", "mission", "grid", "panorama")
OF_TRAINING = {*Settings.model_fields, "bonus_discounting", "bonus_episodic"} - {
    *("seed", "plugin", "preset", "device", "field", "success_return", "normalise_numbers", "fade", "unroll_length"),
    *("hidden_size", "optimizer", "learning_rate", "alpha", "momentum", "epsilon", "grad_norm_clipping"),
    "loss_reduction",
}


class StandaloneBonus(Stateful):
    """A method's bonus for B environments, with its networks and their optimiser. `state_dict` saves it all.

    Args:
        model: a method that is a bonus.
        task: the shape and kind of a frame, and the number of actions. With `grid_shape`, the grid is counted.
        num_envs: B.
        settings: as for `train`.
    """

    saved = ("starts", "totals")

    def __init__(self, model: str, task: Task, num_envs: int, **settings: Any) -> None:
        super().__init__()
        task = replace(task, is_minigrid=task.grid_shape is not None)
        checked = resolve({"env": "", "model": model, "num_envs": num_envs, **settings})
        self.task, self.settings = task, checked.model_copy(update=checked.for_task(task))
        if not issubclass(method := METHODS.load(checked.model), Bonus):
            raise UsageError(f"{model} is a whole agent, and has no bonus that works alone")
        for name in sorted(normalise(settings).keys() & OF_TRAINING):
            log.warning("%s has no effect on a bonus alone.", name)
        with seeded(checked.seed):
            self.rewards = Rewards(self.settings, bonus := method(task, self.settings))
        self.extras, self.device = set(bonus.extras), place(self.rewards, checked.device)
        sources = (name if name in task.fields else name.removesuffix("_key") for name in self.extras)
        self.needs = {"frame", *task.always_shown, *(n.replace("position", "grid", task.is_minigrid) for n in sources)}
        self.starts, self.tally = torch.ones(num_envs, dtype=torch.bool), Tally(num_envs, checked.success_return)
        self._unlearned: list[tuple[Rollout, Losses]] = []

    @property
    def totals(self) -> np.ndarray:
        return self.tally.totals

    @totals.setter
    def totals(self, saved: np.ndarray) -> None:
        self.tally.totals = saved

    def forward(
        self, observation: Any, action: Any, successor: Any, done: Any, reward: Any = None, success: Any = None
    ) -> Tensor:
        """β times the bonus, [T, B], for the next T steps. Its networks learn after every `unroll_length` of those.

        Args:
            observation: [T, B, ...] the frames that were acted on; or a dict of `frame` and the other fields.
            action: [T, B].
            successor: the same of what each action led to: at an episode's end, its last observation.
            done: [T, B] whether the step ended its episode.
            reward: [T, B] the environment's.
            success: [T, B] whether the step won, for the fade. In MiniGrid the default is a last reward above 0.
        """
        action, done = torch.as_tensor(action).long().cpu(), torch.as_tensor(done).bool().cpu()
        if action.shape != done.shape or action.shape[1:] != self.starts.shape or not len(action):
            raise UsageError(f"action and done must be [T, {len(self.starts)}], not {list(action.shape)}")
        if action.min() < 0 or action.max() >= self.task.num_actions:
            raise UsageError(f"actions must be from 0 to {self.task.num_actions - 1}")
        reward = torch.zeros(done.shape) if reward is None else torch.as_tensor(reward).float().cpu()
        if success is None:
            success = reward * done if self.task.kind in ("view", "cells") else torch.full_like(reward, torch.nan)
        before, after = (self._with_keys(seen, done.shape) for seen in (observation, successor))
        inputs = {name: torch.cat([tensor, after[name][-1:]]) for name, tensor in before.items()}
        inputs["done"], self.starts = torch.cat([self.starts[None], done]), done[-1].clone()
        if "real" in after:
            inputs["practice"] = torch.cat([~after["real"], after["real"][-1:]])  # such a step is in no episode
        steps = reward.double().numpy(), done.numpy(), torch.as_tensor(success).double().cpu().numpy()
        returns, lengths, scores = torch.from_numpy(np.array(list(map(self.tally.add, *steps)))).unbind(-1)
        parts = reward, done, torch.zeros_like(done), torch.zeros_like(reward), returns, lengths.long(), scores
        return self._score(Rollout(inputs, after, {"action": action}, {}, *parts))

    @torch.enable_grad()
    def _score(self, rollout: Rollout) -> Tensor:
        rollout.device = self.device
        _, bonus, losses = self.rewards.score(rollout)
        self._unlearned.append((rollout, losses))
        if sum(len(each.action) for each, _ in self._unlearned) >= self.settings.unroll_length:
            (rollouts, each_losses), self._unlearned = zip(*self._unlearned, strict=True), []
            rollout = _joined(rollouts)
            rollout.device = self.device
            self.rewards.learn(rollout, _joined(each_losses))
        return bonus

    def _with_keys(self, seen: Any, steps: torch.Size) -> dict[str, Tensor]:
        seen = seen if isinstance(seen, Mapping) else {"frame": seen}
        if missing := self.needs - seen.keys():
            raise UsageError(f"{self.settings.model} also needs the {missing.pop()} of each observation")
        tensors = {name: torch.as_tensor(seen[name]).cpu() for name in seen.keys() & {*self.needs, "real"}}
        if (shape := tensors["frame"].shape) != (*steps, *self.task.observation_shape):
            raise UsageError(f"frames must be {[*steps, *self.task.observation_shape]}, not {list(shape)}")
        arrays = {name: tensor.flatten(0, 1).numpy() for name, tensor in tensors.items()}
        arrays = check_codes(self.task, arrays | {"frame": arrays["frame"].astype(self.task.frame_dtype)})
        if "position_key" in self.extras and self.task.is_minigrid:
            arrays["position"] = position_in(arrays["grid"])
        keyed = self.task.with_keys(arrays, self.extras | (arrays.keys() & {"real"}))
        return {name: torch.from_numpy(array).unflatten(0, steps) for name, array in keyed.items()}


def _joined(parts: Any) -> Any:
    """Consecutive rollouts as one, or the same of their dicts and tensors."""
    if isinstance(first := parts[0], Rollout):
        rows = [{name: x[:-1] for name, x in part.inputs.items()} for part in parts[:-1]] + [parts[-1].inputs]
        names = {field.name for field in fields(Rollout)} - {"inputs", "infos", "stats"}
        return Rollout(inputs=_joined(rows), **{name: _joined([getattr(p, name) for p in parts]) for name in names})
    if isinstance(first, dict):
        return {name: _joined([part[name] for part in parts]) for name in first}
    return torch.cat([torch.atleast_1d(part) for part in parts])


class BonusWrapper(VectorWrapper):
    """Adds a method's bonus to the rewards. `info` has the two parts, as `extrinsic_reward` and `intrinsic_reward`.

    It takes any of Gymnasium's autoreset modes. It counts MiniGrid's `grid` if the observations have one.
    """

    def __init__(self, env: VectorEnv, model: str, **settings: Any) -> None:
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.bonus = StandaloneBonus(
            model, _task_of(env, normalise(settings).get("field", ())), env.num_envs, **settings
        )
        self._fields = self.bonus.needs - {"frame"}
        if missing := self._fields - self.bonus.task.fields.keys():
            raise UsageError(f"{model} needs the {missing.pop()} in the observations. Ask make_vec for it, in extras")
        self._resetting = np.zeros(env.num_envs, bool)  # the copies whose next step only starts an episode

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        copies = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen, self._resetting = self._read(observation), self._resetting & ~copies
        self.bonus.starts[copies] = True
        self.bonus.tally.restart(copies)
        return observation, info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        before, self._seen, done = self._seen, self._read(observation), terminated | truncated
        after, last_info, space = self._seen, info.get("final_info", info), self.env.single_observation_space
        if self._mode == AutoresetMode.SAME_STEP and done.any():
            empty: Any = create_empty_array(space, int(done.sum()))
            last = concatenate(space, info["final_obs"][done], empty)
            after = with_rows(after, done, self._read(last))
        success = np.full(done.shape, np.nan)
        if "is_success" in last_info:
            success[done] = last_info["is_success"][done]
        elif self.bonus.task.kind == "view":
            success = np.where(terminated & (reward <= 1), reward, 0)
        step = np.asarray(actions) - self.bonus.task.first_action, after | {"real": ~self._resetting}
        bonus = self.bonus(*map(_as_row, (before, *step, done | self._resetting, reward)), success[None])[0].numpy()
        self._resetting = done & (self._mode == AutoresetMode.NEXT_STEP)
        total = bonus + reward * (not getattr(self.bonus.settings, "no_reward", False))
        return observation, total, terminated, truncated, info | {"extrinsic_reward": reward, "intrinsic_reward": bonus}

    def _read(self, observations: Any) -> Observations:
        return read_batch(self.bonus.task, observations, {}, self._fields)


def _task_of(env: VectorEnv, overruled: Any) -> Task:
    """Only MiniGrid's own dict is taken to hold its codes."""
    space: Any = env.single_observation_space
    parts = getattr(space, "spaces", ())
    image = space["image"] if isinstance(parts, dict) and {"image", "direction"} <= parts.keys() else None
    is_view = image is not None and image.shape[2:] == (3,) and image.shape[0] < 36 and image.dtype == np.uint8
    is_view = is_view and not any(entry.startswith(("image=", "frame=")) for entry in overruled)
    overruled, unread = ["image=symbols:last"] * is_view + list(overruled), SHOWN_BY_MINIGRID * (image is not None)
    task = Task.of(space, env.single_action_space, [space.sample()], overruled, unread)
    if not is_view:
        return task
    spare = (
        Field(f.name, "symbols", space[f.name].shape, "u1", path=f.path) if f.name in unread[2:] else f
        for f in task.on_request
    )
    grid_shape = space["grid"].shape if "grid" in parts else None
    return replace(task, kind="view", grid_shape=grid_shape, on_request=tuple(spare))


def _as_row(value: Any) -> Any:
    return {name: array[None] for name, array in value.items()} if isinstance(value, dict) else value[None]
