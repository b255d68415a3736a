"""Imports a user's own files, for what they register."""

import importlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from torchbeast_ext.errors import UsageError, describe


def located(plugins: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Files by their absolute paths, so that a run finds them from any folder. Module names stay as they are."""
    names = map(str, plugins)
    return [str(Path(name).expanduser().absolute()) if name.endswith(".py") else name for name in names]


def load(plugins: Iterable[str]) -> None:
    """A file is imported from its folder by its name, so that worker processes can import it too."""
    for plugin in located(plugins):
        file = Path(plugin) if plugin.endswith(".py") else None
        if file and not file.is_file():
            raise UsageError(f"the plugin {file} does not exist. If it has moved, name it with --plugin")
        if file and str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        importlib.invalidate_caches()
        try:
            module = importlib.import_module(file.stem if file else plugin)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"cannot import the plugin {plugin}: {describe(error)}") from error
        if file and not (getattr(module, "__file__", None) and file.samefile(str(module.__file__))):
            raise UsageError(f"the plugin {file} has the name of another module. Rename the file")


def refuse_code_in(folder: Path, names: Iterable[object]) -> None:
    """A saved run may name modules to import, but not ones that came with it, as it may be a stranger's."""
    for name in (name for name in names if isinstance(name, str)):
        module = Path(name if name.endswith(".py") else name.partition(":")[0].replace(".", "/") + ".py").resolve()
        if module.is_relative_to(folder.resolve()) and os.path.exists(module):
            raise UsageError(f"the run would import {module}, from its own folder. If you trust it, move it elsewhere")
