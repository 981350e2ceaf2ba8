"""A job's progress on standard error: a live line in a terminal, a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Lock

from manyviews_score.jobs.summary import Progress

_TERMINAL_SECONDS, _LOG_SECONDS = 0.25, 10.0
_CLEAR_LINE = "\r\x1b[K"


class ProgressLine(Progress):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._lock = Lock()
        self.start(0)

    def start(self, total: int) -> None:
        self._total, self._done = total, 0
        self._started = self._shown = time.monotonic()

    def advance(self, rows: int) -> None:
        with self._lock:
            self._done += rows
            now = time.monotonic()
            if self._done and now - self._shown >= (_TERMINAL_SECONDS if self._live else _LOG_SECONDS):
                self._shown = now
                line = self._line(rate=self._done / (now - self._started))
                sys.stderr.write(f"{_CLEAR_LINE}{line}\r" if self._live else f"{line}\n")
                sys.stderr.flush()

    def _line(self, rate: float) -> str:
        if not self._total:
            return f"{self._done:,} rows, {rate:,.0f} rows/s"
        total = max(self._total, self._done)
        left = timedelta(seconds=round((total - self._done) / rate))
        return f"{self._done:,} of about {total:,} rows, {rate:,.0f} rows/s, {left} left"

    def clear(self) -> None:
        sys.stderr.write(_CLEAR_LINE if self._live else "")


@contextmanager
def progress_display() -> Iterator[Progress]:
    line = ProgressLine()
    try:
        yield line
    finally:
        line.clear()
