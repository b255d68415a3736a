"""A progress bar on a terminal, and plain lines elsewhere. Both go to standard error."""

import math
import sys
import time

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 5.0


def in_words(recent_return: float) -> str:
    return "too few episodes for a return" if math.isnan(recent_return) else f"return {recent_return:.3f}"


class Progress:
    """Nothing is shown for the first `delay` seconds."""

    def __init__(self, done: int, total: int, unit: str = "frames", delay: float = 0) -> None:
        self._total = max(total, done)
        self._format = f"{{n_fmt}}/{{total_fmt}} {unit}, {{rate_noinv_fmt}}{{postfix}}, {{remaining}} left"
        self._options = {"total": self._total, "initial": done, "unit": f" {unit}", "unit_scale": True}
        self._started = time.monotonic()
        self._next_line, layout = self._started + delay, "{percentage:3.0f}%|{bar}| " + self._format
        options = self._options | {"nrows": 20, "delay": delay, "miniters": 0}
        self._bar = tqdm(bar_format=layout, **options) if sys.stderr.isatty() else None

    def update(self, done: int, note: str = "") -> None:
        done, now = min(done, self._total), time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(done - self._bar.n)
        elif now >= self._next_line:
            self._next_line, elapsed = now + SECONDS_BETWEEN_LINES, now - self._started
            line = tqdm.format_meter(done, elapsed=elapsed, bar_format=self._format, postfix=note, **self._options)
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
