"""Hindsight: whatever the navigator came to, its path there shows how to reach it."""

import numpy as np
import torch
from torch import Tensor

from torchbeast_ext.rollout import Rollout
from torchbeast_ext.system.compiling import kernel
from torchbeast_ext.worlds.minigrid.subgoals import NOTHING_DONE, SubgoalSpace

HORIZON = 10  # the longest path, in steps
PRIOR_POWER = 0.25  # near cells are favoured less than in the prior
DECAY = 0.8  # for each step, of a path's chance to be picked


def relabel(rollout: Rollout, space: SubgoalSpace, choices: np.ndarray, rng: torch.Generator) -> Tensor:
    """For each step [T, B], one of the `choices` that it led to, or −1. They are sorted, and include the main goal.

    A path does not come back to its start, or leave its episode. It moves or opens nothing, unless its last step does
    so to reach the sub-goal. The sub-goal is drawn from those that the path reached for the first time.
    """
    inputs, streams = rollout.inputs, rollout.streams
    before = space.holding(choices, inputs["frame"][:-1].numpy())
    after = space.holding(choices, rollout.successor["frame"].numpy(), rollout.action.numpy())
    after[..., np.searchsorted(choices, space.main)] = streams["won"].numpy()
    worked_on = streams["worked_on"].masked_fill(streams["won"], NOTHING_DONE)
    noise = torch.rand(rollout.action.shape, generator=rng, dtype=torch.float64)
    steps = (
        tensor.numpy() for tensor in (inputs.get("state_key", inputs["frame_key"]), worked_on, rollout.done, noise)
    )
    picks = _relabel(before, after, *steps, np.exp(PRIOR_POWER * space.log_prior()[choices]), space.zone[choices])
    return torch.from_numpy(np.where(picks < 0, -1, choices[picks]))


@kernel(nogil=True)
def _relabel(
    before: np.ndarray,
    after: np.ndarray,
    keys: np.ndarray,
    worked_on: np.ndarray,
    done: np.ndarray,
    noise: np.ndarray,
    weights: np.ndarray,
    zones: np.ndarray,
) -> np.ndarray:
    picks = np.full(done.shape, -1)
    for b in range(done.shape[1]):
        for start in range(len(done)):
            held, total, draw = np.zeros(len(weights), np.bool_), 0.0, noise[start, b]
            for end in range(start, min(start + HORIZON, len(done))):
                if end > start and keys[end, b] == keys[start, b]:
                    break
                for goal in range(len(weights)):
                    held[goal] |= before[end, b, goal]
                    named = worked_on[end, b] == NOTHING_DONE or worked_on[end, b] == zones[goal]
                    if after[end, b, goal] and not held[goal] and named:
                        weight = weights[goal] * DECAY ** (end - start)
                        total += weight  # a reservoir of one, which reuses what is left of the draw
                        if draw * total < weight:
                            picks[start, b], draw = goal, draw * total / weight
                        else:
                            draw = (draw * total - weight) / (total - weight)
                if done[end, b] or worked_on[end, b] != NOTHING_DONE:
                    break
    return picks
