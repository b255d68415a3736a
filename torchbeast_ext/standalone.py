"""Bonuses for other trainers: on plain tensors, or around a Gymnasium vector environment."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from torch import Tensor

from torchbeast_ext.agents.rewards import Rewards
from torchbeast_ext.bonuses.base import Bonus
from torchbeast_ext.envs import codes
from torchbeast_ext.envs.adapter import discrete_actions
from torchbeast_ext.envs.batch import Observations, Task
from torchbeast_ext.envs.frames import FrameReader, check_codes
from torchbeast_ext.envs.keys import position_key, with_keys
from torchbeast_ext.errors import UsageError
from torchbeast_ext.registry import METHODS
from torchbeast_ext.resolve import resolve
from torchbeast_ext.rollout import Rollout
from torchbeast_ext.runtime.build import seeded
from torchbeast_ext.stateful import Stateful

SOURCES = {"grid_key": "grid", "position_key": "grid", "frame_key": "frame"}  # what each key is made from


class StandaloneBonus(Stateful):
    """A method's bonus for B environments, with its networks and their optimiser. `state_dict` saves it all.

    Args:
        model: a method that is a bonus.
        task: the shape and kind of a frame, and the number of actions. With `grid_shape`, the grid is counted.
        num_envs: B.
        settings: as for `train`.
    """

    saved = ("starts", "returns")

    def __init__(self, model: str, task: Task, num_envs: int, **settings: Any) -> None:
        super().__init__()
        task = replace(task, is_minigrid=task.grid_shape is not None)
        checked = resolve({"env": "", "model": model, "num_envs": num_envs, **settings})
        self.task, self.settings = task, checked.model_copy(update=checked.for_task(task))
        if not issubclass(method := METHODS.load(checked.model), Bonus):
            raise UsageError(f"{model} is a whole agent, and has no bonus that works alone")
        with seeded(checked.seed):
            self.rewards = Rewards(self.settings, bonus := method(task, self.settings))
        self.extras = set(bonus.extras)
        self.needs = {"frame", *(SOURCES.get(name, name) for name in self.extras)}
        self.starts, self.returns = torch.ones(num_envs, dtype=torch.bool), torch.zeros(num_envs, dtype=torch.float64)
        self._losses: list[dict[str, Tensor]] = []
        self._steps = 0

    def forward(self, observation: Any, action: Any, successor: Any, done: Any, reward: Any = None) -> Tensor:
        """β times the bonus, [T, B], for the next T steps. Its networks take a step every `unroll_length` of those.

        Args:
            observation: [T, B, ...] the frames that were acted on; or a dict of `frame` and `grid` or `panorama`.
            action: [T, B].
            successor: the same of what each action led to: at an episode's end, its last observation.
            done: [T, B] whether the step ended its episode.
            reward: [T, B] the environment's. Without it the bonus does not fade.
        """
        action, done = torch.as_tensor(action).long().cpu(), torch.as_tensor(done).bool().cpu()
        if action.shape != done.shape or action.shape[1:] != self.starts.shape or not len(action):
            raise UsageError(f"action and done must be [T, {len(self.starts)}], not {list(action.shape)}")
        if action.min() < 0 or action.max() >= self.task.num_actions:
            raise UsageError(f"actions must be from 0 to {self.task.num_actions - 1}")
        reward = torch.zeros(done.shape) if reward is None else torch.as_tensor(reward).float().cpu()
        before, after = (self._with_keys(seen, done.shape) for seen in (observation, successor))
        inputs = {name: torch.cat([tensor, after[name][-1:]]) for name, tensor in before.items()}
        inputs["done"], returns = torch.cat([self.starts[None], done]), []
        for paid, ended in zip(reward, done, strict=True):
            returns.append(self.returns + paid)
            self.returns = returns[-1] * ~ended
        self.starts, zeros = done[-1].clone(), torch.zeros(done.shape)
        parts = reward, done, zeros.bool(), zeros, torch.stack(returns), zeros.long()
        return self._score(Rollout(inputs, after, {"action": action}, {}, *parts))

    @torch.enable_grad()
    def _score(self, rollout: Rollout) -> Tensor:
        if "real" in rollout.successor:
            rollout.inputs["practice"] = torch.cat([~rollout.real, rollout.real[-1:]])  # such a step ends no episode
        _, bonus, losses = self.rewards.score(rollout)
        self._losses.append(losses)
        self._steps += len(bonus)
        if self._steps >= self.settings.unroll_length:
            self.rewards.learn({name: torch.cat([some[name] for some in self._losses]) for name in losses})
            self._losses, self._steps = [], 0
        return bonus

    def _with_keys(self, seen: Any, steps: torch.Size) -> dict[str, Tensor]:
        seen = seen if isinstance(seen, Mapping) else {"frame": seen}
        if missing := self.needs - seen.keys():
            raise UsageError(f"{self.settings.model} also needs the {missing.pop()} of each observation")
        tensors = {name: torch.as_tensor(seen[name]).cpu() for name in seen.keys() & {*self.needs, "real"}}
        frame = tensors["frame"]
        if frame.shape != (*steps, *self.task.observation_shape):
            raise UsageError(f"frames must be {[*steps, *self.task.observation_shape]}, not {list(frame.shape)}")
        tensors["frame"] = frame.float() if self.task.kind in ("planes", "vector") else frame.byte()
        arrays = {name: tensor.flatten(0, 1).numpy() for name, tensor in tensors.items()}
        for name in arrays.keys() & {"grid", *["frame"] * (self.task.kind in ("view", "cells"))}:
            arrays[name] = check_codes(arrays[name].astype(np.uint8))
        if "position_key" in self.extras:
            arrays["position_key"] = position_key(*(arrays["grid"][..., 0] == codes.AGENT).nonzero()[1:])
        return {name: torch.from_numpy(x).unflatten(0, steps) for name, x in with_keys(arrays, self.extras).items()}


class BonusWrapper(VectorWrapper):
    """Adds a method's bonus to the rewards. `info` has the two parts, as `extrinsic_reward` and `intrinsic_reward`.

    It takes any of Gymnasium's autoreset modes. It counts the `grid` if the observations have one, and else the frame.
    """

    def __init__(self, env: VectorEnv, model: str, **settings: Any) -> None:
        super().__init__(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        num_actions, self._first_action = discrete_actions(env.single_action_space)
        space: Any = env.single_observation_space
        self._read, sample = _reader(space)
        kind = "view" if self._read.kind == "cells" else self._read.kind
        grid_shape = space["grid"].shape if self._read.image_only and "grid" in space.spaces else None
        task = Task(self._read(sample).shape, num_actions, kind, grid_shape=grid_shape)
        self.bonus = StandaloneBonus(model, task, env.num_envs, **settings)
        if missing := self.bonus.needs - {"frame", *getattr(space, "spaces", ())}:
            raise UsageError(f"{model} needs the {missing.pop()} in the observations. Ask make_vec for it, in extras")
        self._resetting = np.zeros(env.num_envs, bool)  # the copies whose next step only starts an episode

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        copies = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen, self._resetting = self._arrays(observation), self._resetting & ~copies
        self.bonus.starts[copies], self.bonus.returns[copies] = True, 0
        return observation, info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        before, self._seen, done = self._seen, self._arrays(observation), terminated | truncated
        after = {name: array.copy() for name, array in self._seen.items()} | {"real": ~self._resetting}
        for copy in np.flatnonzero(done & (self._mode == AutoresetMode.SAME_STEP)):
            for name, array in self._one(info["final_obs"][copy]).items():
                after[name][copy] = array
        step = np.asarray(actions) - self._first_action, after, done | self._resetting, reward
        bonus = self.bonus(*map(_as_row, (before, *step)))[0].numpy()
        self._resetting = done & (self._mode == AutoresetMode.NEXT_STEP)
        total = bonus + reward * (not getattr(self.bonus.settings, "no_reward", False))
        return observation, total, terminated, truncated, info | {"extrinsic_reward": reward, "intrinsic_reward": bonus}

    def _one(self, observation: Any) -> Observations:
        return {name: self._read(observation) if name == "frame" else observation[name] for name in self.bonus.needs}

    def _arrays(self, observations: Any) -> Observations:
        if self._read.kind == "cells":  # its frames need no conversion
            return {name: np.array(array) for name, array in self._one(observations).items()}
        each = [self._one(observation) for observation in iterate(self.env.observation_space, observations)]
        return {name: np.stack([one[name] for one in each]) for name in each[0]}


def _reader(space: Space) -> tuple[FrameReader, Any]:
    """Only MiniGrid's own dict is taken to hold its codes."""
    sample, parts = space.sample(), getattr(space, "spaces", {})
    is_minigrid = isinstance(parts, dict) and {"image", "direction"} <= parts.keys() and len(sample["image"]) < 36
    if is_minigrid:
        sample["image"][:] = 0
    return FrameReader(space, sample, allow_codes=is_minigrid), sample


def _as_row(value: Any) -> Any:
    return {name: array[None] for name, array in value.items()} if isinstance(value, dict) else value[None]
