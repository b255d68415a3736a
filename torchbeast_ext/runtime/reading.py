"""Reads the observations that a user's own loop passes in."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from torchbeast_ext.envs.fields import Field
from torchbeast_ext.envs.task import NotFinite, Observations, Task, check_finite
from torchbeast_ext.errors import UsageError
from torchbeast_ext.worlds.minigrid.world import are_codes, coded


def read_batch(task: Task, batch: Any, named: Mapping[str, Any], extras: Collection[str]) -> Observations:
    """`batch` is as a vector environment gives it, or is the frame's one field alone. `named` adds fields by name."""

    def values_of(field: Field) -> Any:
        if field.name in named:
            return named[field.name]
        if not isinstance(batch, Mapping | tuple) and task.in_frame == (field,):
            return _as_given(field, batch)
        try:
            return batch[field.name] if field.path is None else _as_given(field, field.find(batch))
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"the {field.name} of each observation is needed too. Pass it as {field.name}=") from None

    try:
        check_finite(seen := task.observations(values_of, extras))
    except (UsageError, NotFinite) as error:
        raise UsageError(str(error)) from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"expected a batch of observations of shape {task.observation_shape}: {error}") from None
    return check_codes(task, seen)


def check_codes(task: Task, seen: Observations) -> Observations:
    """Networks index tables by MiniGrid's codes, so one out of range must not get through."""
    cells = {name: seen[name].astype(np.uint8, copy=False) for name in coded(task, seen)}
    if not all(map(are_codes, cells.values())):
        raise UsageError("an observation holds a code that is not one of MiniGrid's objects, colours or states")
    return seen | cells


def _as_given(field: Field, values: Any) -> Any:
    """An array that has the field's own layout already, such as pixels with their channels first, is turned back."""
    if isinstance(values, str):
        raise ValueError("got one text")
    shape = None if field.kind == "words" else np.shape(values)[1:]
    if shape is None or len(field.shape) < 3 or len(shape) == 4:
        return values
    if tuple(shape[axis] for axis in field.axes or range(len(shape))) == field.shape or len(shape) == 2:
        return values
    if shape != field.shape or len(field.axes) != 3:
        raise ValueError(f"got {shape}")
    return np.transpose(values, (0, *(1 + np.argsort(field.axes))))
