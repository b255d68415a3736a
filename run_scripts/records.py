"""An experiment's record: a CSV file with a row for each run."""

import csv
import io
from pathlib import Path

from torchbeast_ext.files import write_atomically

ROOT = Path(__file__).parent.parent
PUBLISHED = ROOT / "results"
UPSTREAM = "upstream's code"  # the variant of runs that were read from its logs


def read(name, folder=PUBLISHED):
    path = folder / f"{name}.csv"
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def add(name, new_rows, folder=PUBLISHED):
    """They replace any rows of the same task, variant and seed."""
    kept = [row for row in read(name, folder) if identity(row) not in map(identity, new_rows)]
    rows, text = sorted([*kept, *new_rows], key=identity), io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / f"{name}.csv", text.getvalue().encode())


def identity(row):
    return row.get("task"), row["variant"], int(row["seed"])


def rows_of(case, rows):
    return [row for row in rows if identity(row)[:2] == (case.task, case.variant)]


def curve(row, name):
    """The "return" or the "bonus", at evenly spaced frames up to the run's end."""
    return [float(value) for value in (row.get(f"{name}_curve") or "0").split()]
