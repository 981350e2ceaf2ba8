"""A job's progress on disk, so that the same command continues after any crash.

Only score columns are checkpointed. A resumed job reads its unfinished file again and pairs each
window with its saved scores, so the output is written once and never merged.
"""

from pathlib import Path

import polars as pl

from manyviews_score.errors import ManyviewsError, log
from manyviews_score.folders import files_in, flush_to_disk, remove, whole_file
from manyviews_score.format.records import R, Record, read_record, write_record
from manyviews_score.jobs.summary import Counts
from manyviews_score.options import Precision


class Setup(Record):
    """Choices made once per job, which hold across resumes and workers."""

    job: str
    device: str
    precision: Precision
    threshold: float | None
    window_rows: int


class Mark(Record):
    counts: Counts
    files: dict[str, tuple[int, int]]


class Receipt(Mark):
    """What a finished job wrote: it tells this job's result from any other."""

    setup: Setup

    def vouches_for(self, job: str, output: Path) -> bool:
        return self.setup.job == job and output.exists() and self.files == stamps(output)


def stamps(path: Path) -> dict[str, tuple[int, int]]:
    """Size and time of change of a file, or of each file in a folder."""
    files = {"": path} if path.is_file() else {name: path / name for name in files_in(path)}
    return {name: (file.stat().st_size, file.stat().st_mtime_ns) for name, file in files.items()}


class Journal:
    def __init__(self, work: Path) -> None:
        self._progress = work / "progress"
        self._receipt = work / "receipt.json"
        self.staged = self._progress / "output"

    def receipt(self) -> Receipt | None:
        return _read(Receipt, self._receipt)

    def earlier_setup(self, job: str) -> Setup | None:
        setup = _read(Setup, self._progress / "setup.json")
        return setup if setup and setup.job == job else None

    def begin(self, setup: Setup) -> None:
        if self.staged.exists():
            log.warning("Starting over: the bundle, input or options changed since the unfinished job")
        self.clear()
        _write(setup, self._progress / "setup.json")

    def _window(self, table: int, window: int) -> Path:
        return self._progress / str(table) / f"{window}.arrow"

    def saved_windows(self, table: int) -> set[int]:
        return {int(path.stem) for path in self._window(table, 0).parent.glob("*.arrow")}

    def load(self, table: int, window: int) -> pl.DataFrame:
        return pl.read_ipc(self._window(table, window).read_bytes())

    def save(self, table: int, window: int, scores: pl.DataFrame) -> None:
        with whole_file(self._window(table, window)) as path:
            path.write_bytes(scores.write_ipc(None).getbuffer())
            flush_to_disk(path)

    def finished(self, table: int, name: str) -> Counts | None:
        """A mark counts only while the file that it was made for is still there."""
        mark, output = _read(Mark, self._progress / f"{table}.json"), self.staged / name
        return mark.counts if mark and output.is_file() and mark.files == stamps(output) else None

    def finish(self, table: int, name: str, counts: Counts) -> None:
        flush_to_disk(self.staged / name)
        _write(Mark(counts=counts, files=stamps(self.staged / name)), self._progress / f"{table}.json")
        remove(self._window(table, 0).parent)

    def sign(self, receipt: Receipt) -> None:
        _write(receipt, self._receipt)

    def clear(self) -> None:
        (self._progress / "setup.json").unlink(missing_ok=True)  # first, so that no remnant is trusted
        remove(self._progress)


def _read(kind: type[R], path: Path) -> R | None:
    try:
        return read_record(kind, path)
    except ManyviewsError:
        return None


def _write(record: Record, path: Path) -> None:
    with whole_file(path) as temporary:
        write_record(record, temporary)
