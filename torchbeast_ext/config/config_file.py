"""Settings from a TOML file, or from a run's meta.json."""

import json
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torchbeast_ext.config.plugins import refuse_code_in
from torchbeast_ext.config.resolve import ALIASES, LISTS, normalise, settings_class
from torchbeast_ext.config.settings import ENV_SETTINGS
from torchbeast_ext.errors import UsageError
from torchbeast_ext.saving.files import expand

CASES, ABOUT = "case", "about"  # a sweep's list of tables, and the user's own remarks
OF_THE_FOLDER = {"savedir", "xpid", "resume"}
SET_DEFAULTS = {*ENV_SETTINGS, "model", "preset", "learner", "use_fullobs_policy", "num_input_frames"} - {"engine"}
NAMES = {
    "env",
    "model",
    "preset",
    "plugin",
    "wrapper",
    "field",
    "savedir",
}  # these are used before pydantic checks them


def read_config(path: str | os.PathLike[str], overruled: Collection[str] = ()) -> dict[str, Any]:
    """A run folder stands for its meta.json. Plugins' paths are taken from the file's folder."""
    file = expand(path) / "meta.json" if expand(path).is_dir() else expand(path)
    is_meta = file.suffix.lower() == ".json"
    try:
        text = file.read_text("utf-8-sig")
        content = json.loads(text) if is_meta else tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not {'JSON' if is_meta else 'TOML'} in UTF-8: {error}") from None
    if is_meta:
        return _from_meta(content, file, is_varied=not SET_DEFAULTS.isdisjoint(overruled))
    cases = content.pop(CASES, None)
    if cases is None:
        return _settings(content, file)
    if not (isinstance(cases, list) and cases and all(isinstance(case, dict) for case in cases)):
        raise UsageError(f"in {file}, each case must be a [[{CASES}]] table")
    return _settings(content, file) | {CASES: [_settings(case, file) for case in cases]}


def with_config(given: Mapping[str, Any]) -> dict[str, Any]:
    """One run's settings: those `given`, over those of the file that they name under `config`."""
    given = dict(given)
    if (path := given.pop("config", None)) is None:
        return given
    found = {name: value for name, value in read_config(path, given).items() if name != ABOUT}
    if several := [name for name, value in found.items() if isinstance(value, list) and name not in (*LISTS, *given)]:
        raise UsageError(f"{path} gives several values of {several[0]}. Run it with sweep")
    merged = normalise(found) | normalise(given)
    if merged.get("model") != found.get("model"):  # as in a sweep, another method skips the settings that it lacks
        lacking = settings_class(normalise(found)).model_fields.keys() - settings_class(merged).model_fields.keys()
        return {name: value for name, value in merged.items() if name in given or name not in lacking}
    return merged


def _from_meta(meta: Any, file: Path, is_varied: bool) -> dict[str, Any]:
    """For another task or method, the defaults are found anew, and only what the run's user chose is kept."""
    if not (isinstance(meta, dict) and "format_version" in meta and isinstance(meta.get("args"), dict)):
        raise UsageError(f"{file} is not the meta.json of a run of torchbeast_ext")
    from torchbeast_ext.saving import checkpoint

    is_older = meta["format_version"] != checkpoint.FORMAT_VERSION and file.with_name(checkpoint.FILE_NAME).exists()
    saved = checkpoint.load(file.parent)["flags"] if is_older else meta["args"]  # loading brings them up to date
    kept = {*meta.get("chosen", saved), "env"} if is_varied else saved.keys()
    settings = _settings({name: value for name, value in saved.items() if name in kept - OF_THE_FOLDER}, file)
    refuse_code_in(file.parent, settings)
    return settings


def _settings(table: dict[str, Any], file: Path) -> dict[str, Any]:
    settings = {}
    for key, value in table.items():
        name = ALIASES.get(key.replace("-", "_"), key.replace("-", "_"))
        values = value if isinstance(value, list) else [value]
        if name in settings:
            raise UsageError(f"{file} gives {name} twice")
        if name in NAMES and (value is not None or name != "preset") and not all(isinstance(v, str) for v in values):
            raise UsageError(f"in {file}, {key} must be text in quotes, not {value!r}")
        if name != ABOUT and any(isinstance(each, dict | list) for each in values):
            raise UsageError(f"in {file}, {key} must be a value or a list of values. Settings go outside any [table]")
        if name == "plugin":
            value = [os.path.abspath(file.parent / expand(each)) if each.endswith(".py") else each for each in values]
        settings[name] = value
    return settings
