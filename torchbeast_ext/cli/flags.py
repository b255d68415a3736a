"""The flags of `train` and the launchers, made from the method's settings."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from torchbeast_ext.cli.shell import Parser, count, with_underscores
from torchbeast_ext.config import plugins, resolve
from torchbeast_ext.config.config_file import with_config
from torchbeast_ext.config.settings import Settings
from torchbeast_ext.system.notices import log
from torchbeast_ext.upstream.flags import IDLE_FLAGS, IDLE_SWITCHES


def read_flags(parser: Parser, argv: Sequence[str], defaults_for: Callable[[dict[str, Any]], Mapping[str, Any]]) -> Any:
    """The values that `argv` gives. `defaults_for` maps the flags that choose the method to a launcher's defaults."""
    choice = _method_choice(argv)
    choice = {**defaults_for(choice), **choice}
    helping = bool({"-h", "--help"} & set(argv))
    quick = helping and not (choice.get("model") or choice.get("preset"))  # help without importing torch
    cls = Settings if quick else resolve.settings_class(choice)
    shown = {} if quick else _defaults_in_words(choice)
    add_settings(parser, cls.model_fields, shown)
    idle = {name: why for name, why in (IDLE_FLAGS | IDLE_SWITCHES).items() if name not in cls.model_fields}
    for name in idle:
        parser.add_argument(
            f"--{name}", help=argparse.SUPPRESS, action="store_true" if name in IDLE_SWITCHES else "store"
        )
    parser.add_argument("--fix_seed", action="store_true", help="RIDE's way to say --num_levels 1.")
    parser.add_argument("--disable_cuda", action="store_const", dest="device", const="cpu", help="--device cpu.")

    parser.add_argument("--config", metavar="FILE", help="Settings from a TOML file or a run's meta.json. Flags win.")

    given = with_config(parser.read(argv))
    if given.pop("fix_seed", False):
        given = {"num_levels": 1, "env_seed": 1} | given
    elif "env_seed" in given and "num_levels" not in given:
        idle["env_seed"] = "it needs --fix_seed or --num_levels"
    for name in [name for name in given if name in idle]:
        log.info("--%s has no effect: %s.", name, idle[name])
        del given[name]
    return given


def _defaults_in_words(choice: Mapping[str, Any]) -> dict[str, Any]:
    method, preset = resolve.method_name(choice), resolve.preset_defaults(choice)
    known = {name: value for name, value in resolve.defaults(choice).items() if value not in (None, [])}
    whose = {name: f"the preset {choice['preset']}" if name in preset else f"the method {method}" for name in known}
    return {name: f"{value}, from {whose[name]}" for name, value in known.items()} | dict(choice) | {"model": method}


def add_settings(parser: Parser, fields: Mapping[str, FieldInfo], shown: Mapping[str, Any], many: bool = False) -> None:
    """A flag for each field, with the default in `shown`. With `many`, each takes any number of values."""
    for name, field in fields.items():
        aliases = [f"--{alias}" for alias, target in resolve.ALIASES.items() if target == name]
        note = "" if shown.get(name) in (None, []) else f" [{shown[name]}]"
        text, kind = (_description(name, field) + note).replace("%", "%%"), _kind_of_flag(field.annotation)
        if many and "action" not in kind:
            kind = (
                {"nargs": "*", "action": _SwitchValues}
                if "const" in kind
                else kind | {"nargs": "+", "action": "extend"}
            )
        parser.add_argument(f"--{name}", *aliases, dest=name, help=text, **kind)


def _description(name: str, field: FieldInfo) -> str:
    """A method that changes a default does not repeat what the setting means."""
    classes, fields = [Settings], [field]
    for cls in classes:
        classes += cls.__subclasses__()
        fields += [cls.model_fields[name]] if name in cls.model_fields else []
    return next((each.description for each in fields if each.description), "")


class _SwitchValues(argparse.Action):
    def __call__(self, _parser: Any, namespace: Any, values: Any, _flag: Any = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, ()), *(values or [True])])


def _method_choice(argv: Sequence[str]) -> dict[str, Any]:
    """The flags that decide which other flags exist, and what their defaults are."""
    parser = Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name in ("model", "preset", "learner", "savedir", "xpid", "config"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--plugin", action="append")
    parser.add_argument("--resume", action="store_true")
    choice = with_config(vars(parser.parse_known_args([with_underscores(word) for word in argv])[0]))
    if choice.get("resume"):
        from torchbeast_ext.saving.run_folder import saved_settings

        saved = saved_settings(choice) or {}
        plugin = plugins.merged(saved.get("plugin", ()), choice.get("plugin", ()))
        choice = {name: saved[name] for name in ("model",) if name in saved} | choice | {"plugin": plugin}
    return {name: choice[name] for name in ("model", "preset", "learner", "plugin") if name in choice}


def _kind_of_flag(annotation: Any) -> dict[str, Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {"metavar": "|".join(map(str, arguments))}
    if origin is list:
        return {"action": "append", "metavar": "NAME"}
    if origin is Annotated or NoneType in arguments:
        return _kind_of_flag(arguments[0])
    if annotation is bool:
        return {"nargs": "?", "const": True, "metavar": "true|false"}
    return {int: {"type": count, "metavar": "N"}, float: {"type": float, "metavar": "X"}}.get(annotation, {})
