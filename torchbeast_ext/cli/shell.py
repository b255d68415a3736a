"""What every command shares: its parser's manners, its messages and its exit codes."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from torchbeast_ext.errors import TrainingError, UsageError, unknown
from torchbeast_ext.system.notices import log


class _Last(argparse.Action):
    """Of a flag that is given twice the last counts, as upstream, so that a script's own can be overridden."""

    given: Any = None

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if parser.add_help and self.given not in (None, value):
            log.info("%s %s has no effect: it is followed by %s %s.", flag, self.given, flag, value)
        setattr(namespace, self.dest, value)
        self.given = value


class Parser(argparse.ArgumentParser):
    """Flags take `_` or `-`, and may be cut to a unique prefix. A mistake is one line, with close matches."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _Last)

    def read(self, argv: Sequence[str]) -> dict[str, Any]:
        parsed, extra = self.parse_known_args([with_underscores(word) for word in argv])
        for word in extra:
            if word.startswith("-"):
                raise unknown("flag", word.partition("=")[0], self._option_string_actions)
        if extra:
            raise UsageError(f"unexpected argument {extra[0]!r}")
        return vars(parsed)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def with_underscores(word: str) -> str:
    if not word.startswith("--"):
        return word
    flag, equals, value = word[2:].partition("=")
    return f"--{flag.replace('-', '_')}{equals}{value}"


@contextmanager
def command() -> Iterator[None]:
    """Messages go to standard error. Exit codes: 2 for bad input, 1 for a failed run, 130 and 143 for signals."""
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # as `python -m` does, so that both spellings find a user's modules
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UsageError, TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def count(text: str) -> int:
    """A whole number, which may be written 3e7."""
    if text.lstrip("-").isdigit():
        return int(text)
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))
