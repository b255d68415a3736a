"""The `table` and `plot` commands."""

from collections.abc import Sequence

import torchbeast_ext
from torchbeast_ext.cli.shell import Parser, count


def table(parser: Parser, argv: Sequence[str]) -> None:
    """Compare runs in a table."""
    _add_shared_flags(parser)
    parser.add_argument("--at", type=count, metavar="FRAMES", help="The budget to compare at. [each run's end]")
    parser.add_argument("--solved", type=float, metavar="RETURN", help="For frames to solve. [a run's stop_at_return]")
    parser.add_argument("--format", choices=["terminal", "markdown", "csv", "latex", "json"], default="terminal")
    parser.add_argument("--json", action="store_const", dest="format", const="json", help="--format json.")
    flags = parser.read(argv)
    print(torchbeast_ext.table(flags.pop("paths"), **flags))


def plot(parser: Parser, argv: Sequence[str]) -> None:
    """Draw learning curves."""
    _add_shared_flags(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="A .png, .svg or .pdf file.")
    parser.add_argument("--x", choices=["frames", "seconds"], help="[frames]")
    parser.add_argument("--y", metavar="COLUMN", help="Any column of the logs. [return]")
    flags = parser.read(argv)
    print(torchbeast_ext.plot(*flags.pop("paths"), **flags))


def _add_shared_flags(parser: Parser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="A run, a folder of runs, or a log: ours or upstream's."
    )
    text = "Average over this many rows. [1, or 50 for the return in upstream's logs]"
    parser.add_argument("--updates", type=count, metavar="N", help=text)
