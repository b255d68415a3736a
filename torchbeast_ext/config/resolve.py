"""From what a user gave to a full, checked `Settings`."""

import os
import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from torchbeast_ext.config import plugins
from torchbeast_ext.config.presets import PRESETS
from torchbeast_ext.config.registry import METHOD_ALIASES, METHODS, named_by
from torchbeast_ext.config.settings import ENV_SETTINGS, Settings
from torchbeast_ext.errors import UsageError, unknown
from torchbeast_ext.system.fingerprints import fingerprint, release

ALIASES = {"total_frames": "total_steps", "max_grad_norm": "grad_norm_clipping"}  # RIDE's names

# The settings that may change when a run resumes: none of them alters what has been learned so far.
ADJUSTABLE = {
    *("total_steps", "stop_at_return", "lr_horizon", "savedir", "xpid", "resume", "save_interval"),
    *("eval_interval", "eval_episodes", "num_actors", "torch_threads", "device", "plugin"),
    *("tensorboard", "wandb", "bfloat16"),
}
INCIDENTAL = ADJUSTABLE - {"lr_horizon", "bfloat16"}  # runs that differ in these alone learn the same
LISTS = ("wrapper", "plugin", "field")  # one run's value is a list
NO_PRESET = "none"  # for a launcher, which would otherwise pick one
VTRACE_DEFAULTS = {"epochs": 1, "entropy_cost": 0.001}


def method_name(given: Mapping[str, Any]) -> str:
    preset = given.get("preset")
    preset = None if preset == NO_PRESET else preset
    if preset is not None and preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    name = given.get("model") or (PRESETS[preset].model if preset else Settings.model_fields["model"].default)
    return METHOD_ALIASES.get(name, name)


def settings_class(given: Mapping[str, Any]) -> type[Settings]:
    name = method_name(given)
    plugins.load(given.get("plugin", ()))
    cls = getattr(METHODS.load(name), "Settings", None)
    if not (isinstance(cls, type) and issubclass(cls, Settings)):
        raise UsageError(f"the method {name!r} must be a subclass of Bonus or Agent")
    return cls


def preset_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    if not (preset := PRESETS.get(given.get("preset", ""))):
        return {}
    sees_all = _is_on(given.get("use_fullobs_policy"))  # as in RIDE: nothing is hidden from it, so it needs no memory
    return preset.defaults | preset.by_method.get(method_name(given), {}) | ({"use_lstm": False} if sees_all else {})


def defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """What lies under the user's settings: a preset's defaults, and under those the method's.

    The method's are the ones that its settings declare, and where no preset is named, its `defaults`.
    """
    fields, method = settings_class(given).model_fields, METHODS.load(method_name(given))
    own, preset = {name: f.default for name, f in fields.items() if not f.is_required()}, preset_defaults(given)
    own |= {} if preset else getattr(method, "searched", method.defaults)  # a bonus may give them either name
    if (own | preset | dict(given))["learner"] == "vtrace":
        own |= {n: x for n, x in VTRACE_DEFAULTS.items() if fields[n].default == Settings.model_fields[n].default}
    return {name: preset.get(name, own[name]) for name in fields if name in own}


def resolve(given: Mapping[str, Any]) -> Settings:
    """The settings of a new run."""
    given = normalise(given)
    values: dict[str, Any] = defaults(given) | given | {"model": method_name(given)}
    # A default gives way where it would clash with what was asked for. `_number` leaves bad values to the check.
    if "num_envs" not in given and (_number(values["batch_size"]) > values["num_envs"] or given.get("preset")):
        values["num_envs"] = values["batch_size"]
    if "batch_size" not in given and 0 < _number(values["num_envs"]) < values["batch_size"]:
        values["batch_size"] = values["num_envs"]
    if "lr_horizon" not in given and 0 < values["lr_horizon"] < _number(values["total_steps"]):
        values["lr_horizon"] = values["total_steps"]
    checked = validate(values)
    return checked.model_construct(set(given), **dict(checked))  # `model_fields_set` is what the user gave


def resolve_resumed(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """The settings of a run that goes on from a checkpoint. `refuse_changes` checks them once the task is known."""
    device = "cpu" if saved["device"] == "cpu" else "auto"  # this machine may have no GPU
    values = {**saved, "device": device, "wandb": None, **normalise(given)}
    values["plugin"] = plugins.merged(saved.get("plugin", ()), values.get("plugin", ()) if "plugin" in given else ())
    values["model"] = method_name(values)
    refuse_changes({"model": saved["model"]}, values)
    if "lr_horizon" not in given and 0 < saved["lr_horizon"] < _number(values["total_steps"]):
        raise UsageError(
            f"the run's learning rate reaches zero at {saved['lr_horizon']:,} frames. Raise --lr_horizon to go further"
        )
    return validate(values)


def code_of(settings: Settings, task_code: str) -> dict[str, str]:
    """What a run's settings do not say: our release, and digests of the user's task and of their other parts."""
    apart = {*INCIDENTAL, *ENV_SETTINGS, "explorer"}
    names = {value for name, value in settings if isinstance(value, str) and name not in apart}
    names |= set(re.split(r" *[*+] *", settings.model))
    parts = fingerprint(*plugins.load(sorted(settings.plugin)), *named_by(names))
    return {"release": release(), "task": task_code, "parts": parts}


def refuse_changes(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    changed = (name for name in saved if name not in ADJUSTABLE and wanted[name] != saved[name])
    if changes := [f"{name} was {saved[name]!r}, not {wanted[name]!r}" for name in changed]:
        raise UsageError(f"cannot resume with other settings: {'; '.join(changes)}")


def normalise(given: Mapping[str, Any]) -> dict[str, Any]:
    """Use our names, and the types that the command line would give."""
    values = {ALIASES.get(name, name): os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in given.items()}
    for name, value in values.items():
        if any(map(callable, value if isinstance(value, list | tuple) else [value])):
            kind = {"model": "method", "env": "env", "wrapper": "wrapper", "world": "world"}.get(name)
            kind = kind or ("policy" if name.endswith(("policy", "adversary")) else "network")
            raise UsageError(f"{name} takes a name. Give your class one with torchbeast_ext.register_{kind}(name, cls)")
    if values.get("preset") == NO_PRESET:
        values["preset"] = None
    for name in LISTS:
        if isinstance(values.get(name), str):
            values[name] = [values[name]]
    if "plugin" in values:
        values["plugin"] = plugins.located(values["plugin"])
    return values


def validate(values: Mapping[str, Any]) -> Settings:
    cls = settings_class(values)
    for name in values.keys() - cls.model_fields.keys():
        raise unknown(f"setting of {values['model']}", name, cls.model_fields)
    return validated(cls, values)


def validated(cls: type[Settings], values: Mapping[str, Any]) -> Settings:
    try:
        return cls(**values)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if first["type"] == "missing":
            message = f"{first['loc'][0]} is required"
        elif first["loc"]:
            message = f"{first['loc'][0]} {message}, not {first['input']!r}"
        raise UsageError(message) from None


def _is_on(switch: Any) -> bool:
    try:
        return switch is not None and TypeAdapter(bool).validate_python(switch)
    except ValidationError:
        return False


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) else 0
