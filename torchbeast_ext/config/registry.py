"""Methods, networks, wrappers and environments by name. Built-in ones are imported on first use, so `list` is quick."""

import inspect
import pkgutil
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium

from torchbeast_ext.errors import OWN_NAMES, UsageError, unknown
from torchbeast_ext.system.notices import log


class Entry(NamedTuple):
    target: Any  # the object, or its name as "module:attribute"
    summary: str


class Registry(dict[str, Entry]):
    def __init__(self, kind: str, entries: dict[str, tuple[str, str]]) -> None:
        super().__init__({name: Entry(f"torchbeast_ext.{path}", text) for name, (path, text) in entries.items()})
        self.kind = kind

    def add(self, name: str, target: Any) -> None:
        if not callable(target):
            raise UsageError(f"the {self.kind} {name!r} must be a class or a function, not {target!r}")
        if name in self and isinstance(self[name].target, str):  # a name that a user chose may be built in later
            log.warning("Your %s %r replaces the built-in one.", self.kind, name)
        self[name] = Entry(target, (target.__doc__ or "").strip().partition("\n")[0])

    def additions(self) -> dict[str, Any]:
        """What users have registered."""
        return {name: entry.target for name, entry in self.items() if not isinstance(entry.target, str)}

    def load(self, name: str) -> Any:
        """The object registered under `name`, or the one that `module:attribute` names."""
        if self is METHODS and name not in self and set(name) & set("*+"):
            return pkgutil.resolve_name("torchbeast_ext.bonuses.combined:named")(name)
        if name not in self and ":" not in name:
            raise UsageError(f"{unknown(self.kind, name, self)} {OWN_NAMES}")
        if name not in self and name.partition(":")[0].endswith(".py"):
            raise UsageError(f"{name} must name a module, so leave out the .py")
        target = self[name].target if name in self else name
        try:
            return pkgutil.resolve_name(target) if isinstance(target, str) else target
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"cannot load the {self.kind} {name!r}: {error}") from error


METHODS = Registry(
    "method",
    {
        "scout": ("agents.scout.agent:Scout", "first visits and first effects, with self-imitation; sees the view"),
        "impala": ("agents.flat:Impala", "no bonus; sees the view"),
        "count": ("bonuses.count:Count", "1 / √visits, over all of training; counts the whole grid"),
        "icm": ("bonuses.icm:Icm", "error of a forward model; sees the view"),
        "rnd": ("bonuses.rnd:Rnd", "error in predicting a random network; sees the view"),
        "ride": ("bonuses.ride:Ride", "change of embedding over √visits; counts the whole grid"),
        "oneride": ("bonuses.oneride:OneRide", "change of embedding on first visits; counts the whole grid"),
        "no-episodic-counts": ("bonuses.ride:ImpactAlone", "RIDE without its counts; sees the view"),
        "only-episodic-counts": ("bonuses.ride:CountsAlone", "RIDE without its embedding; counts the whole grid"),
        "one-adversarial-ride": (
            "bonuses.one_adversarial_ride:OneAdversarialRide",
            "OneRIDE, with a classifier's guess of a first visit; counts the whole grid",
        ),
        "timed-oneride": (
            "bonuses.timed_oneride:TimedOneRide",
            "OneRIDE, whose bonus comes back with time; counts the whole grid",
        ),
        "noveld": ("bonuses.noveld:NovelD", "rise in RND's error, on first visits; counts the whole grid"),
        "amigo": ("agents.amigo:Amigo", "a teacher sets ever harder goals; sees the whole grid"),
        "agac": ("agents.agac:Agac", "actions that an adversary cannot predict; counts the position"),
        "rapid": ("agents.rapid:Rapid", "clones the episodes that explored best; sees the view"),
        "dowham": ("bonuses.dowham:DoWhaM", "actions that seldom work, when they do; counts the whole grid"),
        "cbet": ("bonuses.cbet:CBet", "rare views and rare changes; counts the panorama"),
        "e3b": ("bonuses.e3b:E3B", "embeddings outside the episode's ellipse; sees the view"),
        "csg": ("agents.csg.agent:Csg", "readable sub-goals, a navigator and GAN curiosity; sees the view"),
        "gan-curiosity": ("bonuses.gan_curiosity:GanCuriosity", "CSG's curiosity for a flat agent; sees the view"),
    },
)
METHOD_ALIASES = {"vanilla": "impala", "curiosity": "icm", "bebold": "noveld"}  # in the authors' code

POLICIES = Registry(
    "policy",
    {
        "cells": ("worlds.minigrid.policies:CellPolicy", "two dense layers on one-hot MiniGrid cells"),
        "mirror": ("worlds.minigrid.policies:MirrorPolicy", "two dense layers on Scout's notes and their mirror image"),
        "marks": ("worlds.minigrid.policies:MarksPolicy", "two dense layers on Scout's notes"),
        "embedded": ("models.embedded:EmbeddedPolicy", "the CSG paper's: embedded cells and a dense layer"),
        "grid": ("models.policies:GridPolicy", "RIDE's convolutions and dense layers"),
        "pixels": ("models.policies:PixelPolicy", "MonoBeast's Atari network"),
        "resnet": ("models.policies:ResidualPolicy", "PolyBeast's Atari network"),
        "vector": ("models.policies:VectorPolicy", "separate dense layers for policy and value"),
        "fields": ("models.policies:FieldsPolicy", "two dense layers on the encoder of the frame's kind"),
        "attention": ("models.attention:AttentionPolicy", "reads the cells or patches that it attends to"),
        "centred": (
            "worlds.minigrid.policies:CentredPolicy",
            "two dense layers on the whole grid, as it lies from the agent",
        ),
        "whole": ("models.whole_grid:WholeGridPolicy", "RIDE's and AMIGo's convolutions on the whole grid"),
        "noveld": ("models.baselines:NovelDPolicy", "NovelD's wider convolutions"),
        "agac": ("models.baselines:AgacPolicy", "AGAC's separate convolutions for policy and value"),
        "adversary": ("models.baselines:AgacAdversary", "AGAC's adversary"),
        "tanh": ("models.baselines:TanhPolicy", "RAPID's separate tanh layers on the raw observation"),
    },
)

NETWORKS = Registry(
    "network",
    {
        "ride": ("models.dynamics:Embedding", "--embedding: RIDE's convolutions, on the codes divided by 255"),
        "normalised": (
            "worlds.minigrid.policies:NormalisedEmbedding",
            "--embedding: dense layers on one-hot cells, of norm 1",
        ),
        "forward": ("models.dynamics:ForwardModel", "--forward_model: RIDE's"),
        "inverse": ("models.dynamics:InverseModel", "--inverse_model: RIDE's"),
        "encoder": ("models.gan:Encoder", "--gan_encoder: the CSG paper's"),
        "generator": ("models.gan:Generator", "--gan_generator: the CSG paper's"),
        "discriminator": ("models.gan:Discriminator", "--gan_discriminator: the CSG paper's"),
        "teacher": ("models.whole_grid:Teacher", "--teacher: AMIGo's"),
        "classifier": ("models.baselines:VisitClassifier", "--classifier: OneAdversarialRIDE's"),
    },
)

WRAPPERS = Registry("wrapper", {})

WORLDS = Registry(
    "world",
    {
        "general": ("worlds.general:World", "assumes nothing; success is info['is_success']"),
        "minigrid": ("worlds.minigrid.world:MiniGrid", "MiniGrid and BabyAI"),
    },
)

ALL = (METHODS, POLICIES, NETWORKS, WRAPPERS, WORLDS)
Additions = list[dict[str, Entry]]


def additions() -> Additions:
    """What has been registered in this process, for `restore` in another."""
    return [{name: entry for name, entry in each.items() if not isinstance(entry.target, str)} for each in ALL]


def named_by(names: Collection[str]) -> list[Any]:
    """The user's methods and networks among `names`: the registered classes, and the modules of the others."""
    registered = [
        each.load(name) for each in (METHODS, POLICIES, NETWORKS) for name in each.additions() if name in names
    ]
    return registered + [ModuleType(name.partition(":")[0]) for name in sorted(names) if ":" in name]


def restore(added: Additions) -> None:
    for each, entries in zip(ALL, added, strict=True):
        each.update(entries)


def register_method(name: str, method: type) -> None:
    """Make a subclass of `Bonus` or `Agent` available as `model=name`."""
    METHODS.add(name, method)


def register_policy(name: str, network: type) -> None:
    """Make a network in TorchBeast's style available as `policy=name` or `subgoal_policy=name`."""
    POLICIES.add(name, network)


def register_network(name: str, network: type) -> None:
    """Make any other network available, as `embedding=name`, `forward_model=name`, `gan_encoder=name` and so on."""
    NETWORKS.add(name, network)


def register_wrapper(name: str, wrapper: Callable[[gymnasium.Env], gymnasium.Env]) -> None:
    """Make a Gymnasium wrapper available as `wrapper=name`."""
    WRAPPERS.add(name, wrapper)


def register_world(name: str, world: type) -> None:
    """Make a subclass of `World` available as `world=name`, and the default for the tasks that it recognises."""
    WORLDS.add(name, world)


def register_env(name: str, creator: Callable[..., gymnasium.Env], **options: Any) -> None:
    """Make an environment available as `env=name`. `creator` gets the options that `gymnasium.register` lacks."""
    own = {key: options.pop(key) for key in options.keys() - inspect.signature(gymnasium.register).parameters.keys()}
    gymnasium.registry.pop(name, None)  # a notebook's cell may be run again
    gymnasium.register(name, creator, kwargs=(options.pop("kwargs", None) or {}) | own, **options)
