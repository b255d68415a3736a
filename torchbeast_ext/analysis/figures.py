"""The look and the file formats that all figures share."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from torchbeast_ext.errors import UsageError
from torchbeast_ext.saving.files import write_atomically

FORMATS = ("png", "svg", "pdf")
STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a run's name is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 200,
}


def figure_path(out: str | os.PathLike[str]) -> Path:
    path = Path(out).expanduser()
    if path.suffix[1:].lower() not in FORMATS:
        raise UsageError(f"the output must be a .png, .svg or .pdf file, not {path}")
    return path


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Saved on leaving. The size is in inches."""
    with matplotlib.rc_context(STYLE):
        yield (drawn := Figure((width, height), layout="constrained"))
        drawn.savefig(buffer := io.BytesIO(), format=path.suffix[1:].lower(), bbox_inches="tight")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, buffer.getbuffer())
