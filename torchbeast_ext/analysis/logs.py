"""Reads a logs.csv: ours, upstream's, one that is still being written, or one that a spreadsheet has saved again."""

import csv
import re
from itertools import zip_longest
from pathlib import Path

import numpy as np

from torchbeast_ext.errors import UsageError
from torchbeast_ext.notices import log

Columns = dict[str, np.ndarray]

MAX_BYTES = 2**30
RETURN = "mean_episode_return"
NEEDED = {"step", "frames", "episodes", "_time", "seconds", RETURN, "recent_return"}
_HEADER = re.compile(rf"""([,;\t|])[ "']*{RETURN}\b|\b{RETURN}[ "']*([,;\t|])""", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?([\d.,]+(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


def read_log(path: Path) -> Columns:
    """Each numeric column, with nan for a blank. `frames` counts those up to and with each row's update."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8") from None
    start, match = next(((n, m) for n, line in enumerate(lines) if (m := _HEADER.search(line))), (0, None))
    if match is None:
        raise UsageError(f"{path} has no header with a {RETURN} column")
    delimiter = match[1] or match[2]
    try:
        header, *rows = ([cell.strip() for cell in row] for row in csv.reader(lines[start:], delimiter=delimiter))
    except csv.Error as error:
        raise UsageError(f"cannot read {path}: {error}") from None

    names = _names(header)
    if lines[-1] and rows and len(rows[-1]) < len(rows[-2] if len(rows) > 1 else names):
        rows.pop()  # it is being written
    numbered = [(n, row) for n, row in enumerate(rows, start + 2) if any(row) and _names(row[:2]) != names[:2]]
    if not numbered:
        raise UsageError(f"{path} has no rows yet")
    line_numbers, rows = map(list, zip(*numbered, strict=True))
    cells = dict(zip(_with_later_names(names, path), zip_longest(*rows, fillvalue=""), strict=False))
    columns = {
        name: _numbers(values, name, f"{path}, line {{}}", line_numbers, decimal_comma=delimiter != ",")
        for name, values in cells.items()
        if name in NEEDED or (name and not _is_text(values))
    }
    return _in_order(columns, path)


def _names(header: list[str]) -> list[str]:
    return [name.lstrip("# ").lower() for name in header]


def _with_later_names(names: list[str], path: Path) -> list[str]:
    """Columns that were added during a run are named only on the last line of fields.csv."""
    fields = path.with_name("fields.csv")
    lines = fields.read_text("utf-8-sig", "replace").split() if path.name == "logs.csv" and fields.exists() else []
    later = _names(lines[-1].split(",")) if lines else []
    return later if later[: len(names)] == names else names


def _is_text(values: tuple[str, ...]) -> bool:
    """Such as remarks, or PolyBeast's tuples of returns."""
    return any(values) and not any(map(_NUMBER.fullmatch, values))


def _numbers(values: tuple[str, ...], name: str, where: str, lines: list[int], decimal_comma: bool) -> np.ndarray:
    numbers = np.empty(len(values))
    for index, text in enumerate(values):
        try:
            if name in ("step", "frames", "episodes") and _GROUPED.fullmatch(text):
                text = text.replace(",", "").replace(".", "")  # a count has no fraction
            numbers[index] = float((text.replace(",", ".") if decimal_comma else text) or "nan")
        except ValueError:
            raise UsageError(f"{where.replace('{}', str(lines[index]))}: {name} is {text!r}, not a number") from None
    return numbers


def _in_order(columns: Columns, path: Path) -> Columns:
    """Where upstream started again under one name, the later rows replace those that they overlap."""
    frames = columns.get("step", columns.get("frames"))
    if frames is None or not np.isfinite(frames).all() or RETURN not in columns:
        raise UsageError(f"{path} needs a step or frames column with a number in every row, and a {RETURN} column")
    if "_time" in columns and (np.diff(columns["_time"]) < 0).sum() > len(frames) / 10:
        raise UsageError(f"the rows of {path} are out of order. Sort them by _time")
    kept = frames < np.append(np.minimum.accumulate(frames[:0:-1])[::-1], np.inf)
    if not kept.all():
        log.info("%s starts again part of the way in: %d earlier rows are left out.", path, (~kept).sum())
    columns = {name: values[kept] for name, values in columns.items()}
    frames = frames[kept]
    if frames[0] == 0 and len(frames) > 1:  # upstream counts the frames before each update
        frames = frames + frames[1]
    if "seconds" not in columns and "_time" in columns:
        columns["seconds"] = columns["_time"] - columns["_time"][0]
    return columns | {"frames": frames}
