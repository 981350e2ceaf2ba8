"""The ids of all scored posts, in bounded memory: which repeat, and where a sample's frame lies among them.

A frame is known by its number of rows and the sum of its ids' hashes. With the running sum of the hashes in a
temporary file, any run of rows can be tested against it.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.answers.samples.ids import NO_ID, as_ids, id_hashes
from manyviews_score.answers.scored import Scored
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing

_CHUNK_ROWS = 2_000_000
_MOST_SUSPECTS = 100
_ADVICE = "Labels are joined on the posts' ids: check --id-column."


class Frame(NamedTuple):
    rows: int
    sum: int


class Lake:
    def __init__(self, scored: Scored, id_column: str, wanted: pl.Series, folder: Path) -> None:
        """`wanted` holds the hashes of the ids whose rows are to be found."""
        self._scored, self._id_column, self._folder = scored, id_column, folder
        self._sums_path = folder / "sums"
        self.read_without_id = 0
        file_rows = np.zeros(max(1, len(scored.files)), np.int64)
        self.file_read = np.zeros_like(file_rows)  # the posts that the model read, per file
        found = [pl.DataFrame(schema={"post": pl.UInt64, "row": pl.Int64})]
        with self._sums_path.open("wb") as sink:
            running = np.zeros(1, np.uint64)
            sink.write(running.data)
            for window in scored.windows([], [id_column], _ADVICE):
                hashes, read = id_hashes(window.column(id_column)), window.is_read.to_numpy()
                running = running[-1] + np.cumsum(hashes)
                sink.write(running.data)
                file_rows[window.file] += len(hashes)
                self.file_read[window.file] += read.sum()
                self.read_without_id += int((read & (hashes == NO_ID)).sum())
                places = np.flatnonzero(pl.Series(hashes).is_in(wanted.implode()).to_numpy())
                found.append(pl.DataFrame({"post": hashes[places], "row": window.start + places}))
        self.found = pl.concat(found)  # post, row
        self.file_starts = np.concatenate([[0], np.cumsum(file_rows)])  # and then the end
        self.rows = int(self.file_starts[-1])
        self._file_sums = np.diff(np.concatenate([self._sums(row, 1) for row in self.file_starts]))
        self.whole = self.frame_of([range(self.rows)])

    def _sums(self, row: int, count: int) -> Array:
        """The sum of the hashes before that row, and before each of the next."""
        return np.fromfile(self._sums_path, np.uint64, count, offset=8 * row)

    def _sum_before(self, row: int) -> int:
        return int(self._sums(row, 1)[0])

    def frame_of(self, runs: Sequence[range]) -> Frame:
        sums = (self._sum_before(run.stop) - self._sum_before(run.start) for run in runs)
        return Frame(sum(map(len, runs)), sum(sums) % 2**64)

    def _as_rows_in_order(self, frame: Frame) -> list[range] | None:
        starts = self.rows - frame.rows + 1
        for first in range(0, starts, _CHUNK_ROWS):
            count = min(_CHUNK_ROWS, starts - first)
            sums = self._sums(first + frame.rows, count) - self._sums(first, count)
            for start in first + np.flatnonzero(sums == np.uint64(frame.sum)):
                return [range(start, start + frame.rows)]
        return None

    def _as_files_by_age(self, frame: Frame) -> list[range] | None:
        """For a lake whose new files do not sort after the old ones, such as lang=en/date=2."""
        times = [file.stat.modified or 0 for file in self._scored.files] or [0]  # a data frame is one file
        order = np.argsort(times, kind="stable")
        # Running totals over the files, oldest first.
        rows = np.concatenate([[0], np.cumsum(np.diff(self.file_starts)[order])])
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(self._file_sums[order])])
        # For each first file, where a run of files with the frame's number of rows would end.
        stops = np.searchsorted(rows, rows + frame.rows).clip(max=len(order))
        fits = (rows[stops] - rows == frame.rows) & (sums[stops] - sums == np.uint64(frame.sum))
        for first in np.flatnonzero(fits):
            return [range(*self.file_starts[file : file + 2]) for file in order[first : stops[first]]]
        return None

    def locate(self, frame: Frame) -> list[range] | None:
        """The rows that make up the frame. None if some of its posts are gone, or lie among others."""
        return self._as_files_by_age(frame) or self._as_rows_in_order(frame)

    def _repeated_hashes(self) -> Iterator[Array]:
        """Equal hashes go to the same bucket on disk, and each bucket is small enough to sort."""
        buckets = [self._folder / str(number) for number in range(1 + self.rows // _CHUNK_ROWS)]
        bucket_width = np.uint64((2**64 - 1) // len(buckets))
        edges = np.arange(1, len(buckets), dtype=np.uint64) * bucket_width
        for first in range(0, self.rows, _CHUNK_ROWS):
            hashes = np.sort(np.diff(self._sums(first, _CHUNK_ROWS + 1)))
            parts = np.split(hashes, np.searchsorted(hashes, edges))
            for bucket, part in zip(buckets, parts, strict=True):
                with bucket.open("ab") as sink:
                    sink.write(part[part != NO_ID].data)
        for bucket in filter(Path.exists, buckets):
            hashes = np.sort(np.fromfile(bucket, np.uint64))
            yield hashes[1:][hashes[1:] == hashes[:-1]]

    def check_ids_are_unique(self) -> None:
        extra_rows, suspects = 0, np.zeros(0, np.uint64)
        for repeated in self._repeated_hashes():
            extra_rows += len(repeated)
            suspects = np.union1d(suspects, repeated)[:_MOST_SUSPECTS]
        if not extra_rows:
            return
        # Among a billion ids two hashes may be equal by chance, so the ids themselves decide.
        first_file: dict[str, int] = {}
        for window in self._scored.windows([], [self._id_column], _ADVICE):
            column = window.column(self._id_column)
            for name in as_ids(column).filter(np.isin(id_hashes(column), suspects)):
                if name in first_file:
                    raise self._repeat_error(extra_rows, name, {first_file[name], window.file})
                first_file[name] = window.file

    def _repeat_error(self, extra_rows: int, name: str, files: set[int]) -> ManyviewsError:
        problem = (
            f"{extra_rows:,} of {self.rows:,} scored rows repeat an earlier row's {self._id_column!r}, and "
            f"would be counted twice. One is {listing([name])}"
        )
        if len(files) == 1:
            return ManyviewsError(
                f"{problem}. Remove the copies, or name each post's own id with --id-column."
            )
        places = " and ".join(str(self._scored.files[file]) for file in sorted(files))
        return ManyviewsError(
            f"{problem}, in {places}. If one is the result of an input that is gone, `score --prune` removes "
            "it. Otherwise remove the copies, or name each post's own id with --id-column."
        )


@contextmanager
def open_lake(scored: Scored, id_column: str, wanted: pl.Series) -> Iterator[Lake]:
    """A Lake whose temporary files last for the block. Raises if any id repeats."""
    with tempfile.TemporaryDirectory(prefix="manyviews-") as folder:
        lake = Lake(scored, id_column, wanted, Path(folder))
        lake.check_ids_are_unique()
        yield lake
