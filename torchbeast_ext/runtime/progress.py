"""A progress bar on a terminal, and plain lines elsewhere. Both go to standard error."""

import math
import sys
import time

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 5.0
FORMAT = "{n_fmt}/{total_fmt} frames, {rate_noinv_fmt}{postfix}, {remaining} left"


def in_words(recent_return: float) -> str:
    return "too few episodes for a return" if math.isnan(recent_return) else f"return {recent_return:.3f}"


class Progress:
    def __init__(self, frames: int, total: int) -> None:
        self._total = max(total, frames)
        self._options = {"total": self._total, "initial": frames, "unit": " frames", "unit_scale": True}
        self._started, self._last_line = time.monotonic(), float("-inf")
        layout = "{percentage:3.0f}%|{bar}| " + FORMAT
        self._bar = tqdm(bar_format=layout, nrows=20, **self._options) if sys.stderr.isatty() else None

    def update(self, frames: int, recent_return: float) -> None:
        note, now = in_words(recent_return), time.monotonic()
        frames = min(frames, self._total)
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(frames - self._bar.n)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            elapsed = now - self._started
            line = tqdm.format_meter(frames, elapsed=elapsed, bar_format=FORMAT, postfix=note, **self._options)
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
