"""Methods and policy networks by name. Built-in ones are imported on first use, so listing them is quick."""

import pkgutil
from typing import Any, NamedTuple

from torchbeast_ext.errors import UsageError, unknown


class Entry(NamedTuple):
    target: Any  # the object, or its name as "module:attribute"
    summary: str


class Registry(dict[str, Entry]):
    def __init__(self, kind: str, entries: dict[str, tuple[str, str]]) -> None:
        super().__init__({name: Entry(f"torchbeast_ext.{path}", text) for name, (path, text) in entries.items()})
        self.kind = kind

    def add(self, name: str, target: Any) -> None:
        if name in self and isinstance(self[name].target, str):
            raise UsageError(f"{name!r} is a built-in {self.kind}. Choose another name")
        self[name] = Entry(target, (target.__doc__ or "").strip().partition("\n")[0])

    def load(self, name: str) -> Any:
        """The object registered under `name`, or the one that `module:attribute` names."""
        if name not in self and ":" not in name:
            raise unknown(self.kind, name, self)
        target = self[name].target if name in self else name
        try:
            return pkgutil.resolve_name(target) if isinstance(target, str) else target
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"cannot load the {self.kind} {name!r}: {error}") from error


METHODS = Registry(
    "method",
    {
        "scout": ("agents.scout:Scout", "first visits and first effects, with self-imitation; sees the view"),
        "impala": ("agents.flat:Impala", "no bonus; sees the view"),
        "icm": ("bonuses.icm:Icm", "error of a forward model; sees the view"),
        "rnd": ("bonuses.rnd:Rnd", "error in predicting a random network; sees the view"),
        "ride": ("bonuses.ride:Ride", "change of embedding over √visits; counts the whole grid"),
        "oneride": ("bonuses.oneride:OneRide", "change of embedding on first visits; counts the whole grid"),
        "csg": ("agents.csg.agent:Csg", "readable sub-goals, a navigator and GAN curiosity; sees the view"),
        "gan-curiosity": ("bonuses.gan_curiosity:GanCuriosity", "CSG's curiosity for a flat agent; sees the view"),
    },
)
METHOD_ALIASES = {"vanilla": "impala", "curiosity": "icm"}  # RIDE's names

POLICIES = Registry(
    "policy",
    {
        "cells": ("models.cell_policy:CellPolicy", "two dense layers on one-hot MiniGrid cells"),
        "mirror": ("models.cell_policy:MirrorPolicy", "two dense layers on Scout's notes and their mirror image"),
        "marks": ("models.cell_policy:MarksPolicy", "two dense layers on Scout's notes"),
        "embedded": ("models.embedded:EmbeddedPolicy", "the CSG paper's: embedded cells and a dense layer"),
        "grid": ("models.policies:GridPolicy", "RIDE's convolutions and dense layers"),
        "pixels": ("models.policies:PixelPolicy", "MonoBeast's Atari network"),
        "vector": ("models.policies:VectorPolicy", "separate dense layers for policy and value"),
    },
)


def register_method(name: str, method: type) -> None:
    """Make a subclass of `Bonus` or `Agent` available as `model=name`."""
    METHODS.add(name, method)


def register_policy(name: str, network: type) -> None:
    """Make a network with TorchBeast's calling convention available as `policy=name`."""
    POLICIES.add(name, network)
