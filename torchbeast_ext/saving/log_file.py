"""The text of a logs.csv, as it was written or as a spreadsheet has saved it again: where its rows and columns are."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torchbeast_ext.errors import UsageError

MAX_BYTES = 2**30
RETURN = "mean_episode_return"  # every log has it
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([., '’\xa0\u202f])\d{3}(\1\d{3})*")
_HEADER = re.compile(rf"""([,;\t|])[ "']*{RETURN}\b|\b{RETURN}[ "']*([,;\t|])""", re.IGNORECASE)
_PIECE_OF_NUMBER = re.compile(r"[-+\d.,e]*|n|na|nan|-?(i|in|inf)", re.IGNORECASE)


class Row(NamedTuple):
    line: int  # its last, from 1
    cells: list[str]


@dataclass
class Layout:
    """The columns in the file's order, and how a row is spelled."""

    names: list[str] = field(default_factory=list)
    delimiter: str = ","
    decimal: str = "."
    newline: str = "\n"

    def place(self, fields: Sequence[str]) -> None:
        """Add the fields that the header lacks, after it, or where a spreadsheet has padded it with blanks."""
        spelled = {name.lower(): name for name in fields}
        self.names = [name if name in fields else spelled.get(name.lower(), name) for name in self.names]
        known = max((index for index, name in enumerate(self.names) if name in fields), default=0)
        for name in (name for name in fields if name not in self.names):
            if "" in self.names[known:]:
                self.names[self.names.index("", known)] = name
            else:
                self.names.append(name)

    def line(self, row: Mapping[str, Any]) -> str:
        cells = ("" if row.get(name) is None else str(row[name]) for name in self.names)
        writer = csv.writer(text := io.StringIO(), delimiter=self.delimiter, lineterminator=self.newline)
        writer.writerow(cell.replace(".", self.decimal) for cell in cells)
        return text.getvalue()


class LogText:
    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
        try:
            self.path, self.lines = path, io.StringIO(path.read_bytes().decode(), newline="").readlines()
        except UnicodeError:
            raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8") from None
        start, match = next(((n, m) for n, line in enumerate(self.lines) if (m := _HEADER.search(line))), (0, None))
        if match is None:
            raise UsageError(f"{path} has no header with a {RETURN} column")
        self._header = start
        delimiter = match[1] or match[2]
        header, *rows = self._rows_from(start, delimiter)
        names = names_in(header.cells)
        self.rows = [row for row in rows if any(row.cells) and names_in(row.cells[:2]) != names[:2]]
        self.ends_within_a_row = not self.lines[-1].endswith(("\n", "\r"))
        commas = any(re.fullmatch(r"-?\d+,\d+", cell) for row in self.rows[:1] for cell in row.cells)
        newline = "\r\n" if self.lines[start].endswith("\r\n") else "\n"
        self.layout = Layout(names, delimiter, "," if commas and delimiter != "," else ".", newline)

    def _rows_from(self, start: int, delimiter: str) -> Iterator[Row]:
        lines = (line.removeprefix("\ufeff") for line in self.lines[start:])
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            yield from (Row(start + reader.line_num, [cell.strip(" \t\r\n\0") for cell in cells]) for cells in reader)
        except csv.Error as error:
            raise UsageError(f"cannot read {self.path}: {error}") from None

    def counts(self, name: str) -> list[int | None]:
        """A column of whole numbers, with None in the rows that have none."""
        lowered = [known.lower() for known in self.layout.names]
        if name not in lowered:
            raise UsageError(f"{self.path} has no {name} column")
        cells = ("".join(row.cells[lowered.index(name) :][:1]) for row in self.rows)
        cells = (re.sub(r"\D" if THOUSANDS.fullmatch(cell) else r"[.,]0*$", "", cell) for cell in cells)
        return [int(cell) if cell.isdecimal() else None for cell in cells]

    def with_header(self, layout: Layout) -> str:
        """The text under the names of `layout`, which has gained columns."""
        header = "# " + layout.line({name: name for name in layout.names})
        return "".join([*self.lines[: self._header], header, *self.lines[self._header + 1 :]])

    def first(self, count: int) -> str:
        """The text up to the end of row `count`. It refuses to leave out anything but the later rows of the run."""
        ticks = self.counts("_tick")
        if count - 1 not in ticks:
            raise UsageError(f"{self.path} is shorter than it was when the checkpoint was saved, with {count:,} rows")
        last = ticks.index(count - 1)
        for row, tick in zip(self.rows[last + 1 :], ticks[last + 1 :], strict=True):
            is_cut_short = self.ends_within_a_row and row is self.rows[-1] and len(row.cells) == 1
            if not (all(map(_PIECE_OF_NUMBER.fullmatch, row.cells)) and (is_cut_short or (tick or 0) >= count)):
                raise UsageError(
                    f"--resume would cut {self.path} after line {self.rows[last].line}, and lose line {row.line}. "
                    "Move any remarks above that, and keep the rows sorted by _tick"
                )
        text = "".join(self.lines[: self.rows[last].line])
        return text if text.endswith(("\n", "\r")) else text + self.layout.newline


def names_in(header: Sequence[str]) -> list[str]:
    return [name.lstrip("# ") for name in header]
