"""Reads a logs.csv: ours, upstream's, one that is still being written, or one that a spreadsheet has saved again."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from torchbeast_ext.errors import UsageError
from torchbeast_ext.saving.log_file import RETURN, THOUSANDS, LogText, Row, names_in
from torchbeast_ext.system.notices import log

COUNTS = {"step", "frames", "episodes"}
NEEDED = {*COUNTS, "_time", "seconds", RETURN, "recent_return", "recent_success_rate"}


def read_log(path: Path) -> pd.DataFrame:
    """Each numeric column, with nan for a blank. `frames` counts those up to and with each row's update."""
    text, fields = LogText(path), _fields_beside(path)
    rows = text.rows
    if text.ends_within_a_row and rows and len(rows[-1].cells) < len(rows[-2].cells if rows[1:] else text.layout.names):
        rows.pop()  # it is being written
    if not rows:
        raise UsageError(f"{path} has no rows yet")
    text.layout.place(fields)
    names = [name.lower() for name in text.layout.names]
    _refuse_long_rows(rows, len(names), path, may_grow=not fields)

    padded = [(row.cells + [""] * len(names))[: len(names)] for row in rows]
    cells = pd.DataFrame(padded, [row.line for row in rows], dtype=object)
    columns = {}
    for place, name in enumerate(names):
        spelled = _plainly(cells[place], name in COUNTS, decimal_comma=text.layout.delimiter != ",")
        try:
            columns[name] = spelled.astype(float)
        except ValueError:  # text, such as remarks or PolyBeast's tuples of returns
            is_number = pd.to_numeric(spelled, errors="coerce").notna()
            line = cells.index[~is_number & (spelled.str.lower() != "nan")][0]
            fault = f"{path}, line {line}: {name} is {cells[place][line]!r}, not a number"
            if name in NEEDED:
                raise UsageError(fault) from None
            if is_number.any():
                log.info("%s. The column is left out.", fault)
    return _in_order(pd.DataFrame(columns).drop(columns="", errors="ignore"), path)


def _fields_beside(path: Path) -> list[str]:
    """Columns that were added during a run are named only on the last line of fields.csv."""
    fields = path.with_name("fields.csv")
    if path.name != "logs.csv" or not fields.exists():
        return []
    rows = [row for row in csv.reader(fields.read_text("utf-8-sig", "replace").splitlines()) if RETURN in row]
    return names_in(rows[-1]) if rows else []


def _refuse_long_rows(rows: list[Row], width: int, path: Path, may_grow: bool) -> None:
    """A log that gains a column keeps it to the end, so two rows that have run together stand out."""
    lengths = pd.Series([len(row.cells) for row in rows])
    stays = lengths <= lengths[::-1].cummin()[::-1]
    grown = may_grow & stays & lengths.duplicated(keep=False) & (lengths[0] <= width)
    for row, has_grown in zip(rows, grown, strict=True):
        if any(row.cells[width:]) and not has_grown:
            raise UsageError(f"{path}, line {row.line}: the row has {len(row.cells)} cells, for {width} columns")


def _plainly(cells: pd.Series, is_count: bool, decimal_comma: bool) -> pd.Series:
    """The cells as Python spells numbers. A count has no fraction, so its marks part thousands."""
    cells = cells.where(cells != "", "nan").str.replace("−", "-")
    if is_count:
        cells = cells.map(lambda cell: cell.replace(found[1], "") if (found := THOUSANDS.fullmatch(cell)) else cell)
    return cells.str.replace(",", ".") if decimal_comma else cells


def _in_order(columns: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Where upstream started again under one name, the later rows replace those that they overlap."""
    frames = columns.get("step", columns.get("frames"))
    if frames is None or not np.isfinite(frames).all() or RETURN not in columns:
        raise UsageError(f"{path} needs a step or frames column with a number in every row, and a {RETURN} column")
    if "_time" in columns and (columns["_time"].diff() < 0).sum() > len(frames) / 10:
        raise UsageError(f"the rows of {path} are out of order. Sort them by _time")
    kept = frames < frames[::-1].cummin()[::-1].shift(-1, fill_value=np.inf)
    if not kept.all():
        log.info("%s starts again part of the way in: %d earlier rows are left out.", path, (~kept).sum())
    columns = columns.assign(frames=frames)[kept].reset_index(drop=True)
    if columns["frames"][0] == 0 and len(columns) > 1:  # upstream counts the frames before each update
        columns["frames"] += columns["frames"][1]
    if "seconds" not in columns and "_time" in columns:
        columns["seconds"] = columns["_time"] - columns["_time"][0]
    return columns
