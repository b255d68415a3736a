"""The package's logger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("torchbeast_ext")


@contextmanager
def shown() -> Iterator[None]:
    """Notices go to standard error, unless the caller has set logging up."""
    if log.hasHandlers() or log.level:
        yield
        return
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
