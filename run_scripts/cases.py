"""What an experiment is made of."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Case(NamedTuple):
    """Runs that differ only in their seed. Each ends at `budget`, or if it `stops`, when it reaches `goal`."""

    env: str
    goal: float
    budget: int
    variant: str = ""
    settings: dict[str, Any] = {}  # noqa: RUF012
    seeds: int = 5
    checks: Callable | None = None  # of the trained agent; it gives further figures, by name
    stops: bool = True
    updates: int | None = None  # to average the return over, in place of 100 episodes. Its curves are then recorded
    published: str = ""  # the paper's figure
    rate: int = 25_000  # frames/s on a core, to foretell the time of a run that has no record

    @property
    def task(self):
        return task_of(self.env)


def minigrid(name):
    return f"MiniGrid-{name}" if name[-3:-1] == "-v" else f"MiniGrid-{name}-v0"


def task_of(env):
    return env.removeprefix("MiniGrid-").removesuffix("-v0")
