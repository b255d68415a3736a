"""Imports a user's own files, for what they register."""

import glob
import importlib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from torchbeast_ext.config import registry
from torchbeast_ext.errors import UsageError, describe

_REGISTERED: dict[str, list[dict[str, Any]]] = {}  # by each plugin


def located(plugins: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Files by their absolute paths, so that a run finds them from any folder. Module names stay as they are."""
    names = map(str, plugins)
    return [str(Path(name).expanduser().absolute()) if name.endswith(".py") else name for name in names]


def load(plugins: Iterable[str]) -> list[ModuleType]:
    """A file is imported from its folder by its name, so that worker processes can import it too."""
    modules = []
    for plugin in located(plugins):
        file = Path(plugin) if plugin.endswith(".py") else None
        if file and not file.is_file():
            raise UsageError(f"the plugin {file} does not exist. If it has moved, name it with --plugin")
        if file and str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        importlib.invalidate_caches()
        try:
            module = _imported(file.stem if file else plugin)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"cannot import the plugin {plugin}: {describe(error)}") from error
        if file and not (getattr(module, "__file__", None) and file.samefile(str(module.__file__))):
            raise UsageError(f"the plugin {file} has the name of another module. Rename the file")
        modules.append(module)
    return modules


def _imported(name: str) -> ModuleType:
    """What it registered is registered again, since another plugin may have taken those names in the meantime."""
    tables: list[dict[str, Any]] = [gymnasium.registry, *registry.ALL]
    if name not in sys.modules:
        importlib.import_module("minigrid")  # or its ids would count as the plugin's
        before, _ = [dict(table) for table in tables], importlib.import_module(name)
        pairs = zip(tables, before, strict=True)
        _REGISTERED[name] = [{key: x for key, x in new.items() if x is not old.get(key)} for new, old in pairs]
    for table, entries in zip(tables, _REGISTERED.get(name, ()), strict=False):
        table.update(entries)
    return sys.modules[name]


def merged(recorded: Iterable[str], given: Iterable[str | os.PathLike[str]]) -> list[str]:
    """A run's plugins and the `given` ones, which replace those of the same name and any file that has gone."""
    new = {Path(plugin).name.removesuffix(".py"): plugin for plugin in located(given)}
    kept = (plugin for plugin in recorded if not (new and plugin.endswith(".py") and not Path(plugin).exists()))
    return list(({Path(plugin).name.removesuffix(".py"): plugin for plugin in kept} | new).values())


def refuse_code_in(folder: Path, settings: Mapping[str, Any]) -> None:
    """A saved run may name modules to import, but not ones that came with it, as it may be a stranger's."""
    values = [name for value in settings.values() for name in (value if isinstance(value, list) else [value])]
    names = (name for value in values if isinstance(value, str) for name in re.split(r" *[*+] *", value))
    modules = [name.partition(":")[0] for name in names if ":" in name]
    for name in map(str, [*modules, *settings.get("plugin", ())]):
        parts = [name] if name.endswith(".py") else name.split(".")
        for path in (Path(*parts[:length]).resolve() for length in range(1, len(parts) + 1)):
            if folder.resolve() in path.parents and (path.exists() or glob.glob(f"{glob.escape(str(path))}.*")):
                raise UsageError(f"the run would import {path}, from its own folder. If you trust it, move it out")
