"""Checkpoints of a file that is being scored. Scores carry row numbers, so any worker can resume them."""

import secrets
import time
from threading import Lock
from typing import NamedTuple

import polars as pl

from manyviews_score.io.places import Place

ROW = "row"
_LOCAL_SECONDS, _REMOTE_SECONDS = 0.25, 2.0  # between saves


class _Saved(NamedTuple):
    """A checkpoint file, named FIRST-LAST-PRECISION-RANDOM.arrow after the rows that it spans."""

    first: int
    last: int
    precision: str
    name: str


def _parse_name(name: str) -> _Saved:
    first, last, precision, *_ = name.split("-")
    return _Saved(int(first), int(last), precision, name)


class Checkpoints:
    def __init__(self, folder: Place, precision: str) -> None:
        self._folder, self._precision = folder, precision
        self._saved = [_parse_name(name) for name in folder.files() if name.endswith(".arrow")]
        self._unsaved: list[pl.DataFrame] = []
        self._saved_at, self._lock = time.monotonic(), Lock()

    @property
    def precisions(self) -> list[str]:
        return sorted({self._precision, *(each.precision for each in self._saved)})

    def between(self, start: int, stop: int) -> pl.DataFrame | None:
        """The scores that earlier runs saved for rows from `start` up to `stop`, if any."""
        names = [each.name for each in self._saved if each.first < stop and each.last >= start]
        if not names:
            return None
        found = pl.concat(pl.read_ipc((self._folder / name).read()) for name in names)
        return found.filter(pl.col(ROW).is_between(start, stop, closed="left")).unique(ROW)

    def add(self, scores: pl.DataFrame) -> None:
        """Buffers the scores and saves at intervals, so that a small file needs no checkpoint."""
        with self._lock:
            self._unsaved.append(scores)
        interval = _REMOTE_SECONDS if self._folder.scheme else _LOCAL_SECONDS
        if time.monotonic() - self._saved_at >= interval:
            self.save()

    def save(self) -> None:
        with self._lock:
            unsaved, self._unsaved = self._unsaved, []
            self._saved_at = time.monotonic()
        if unsaved:
            scores = pl.concat(unsaved)
            first, last = scores[ROW].min(), scores[ROW].max()
            name = f"{first!s}-{last!s}-{self._precision}-{secrets.token_hex(4)}.arrow"
            (self._folder / name).write(scores.write_ipc(None).getvalue())
