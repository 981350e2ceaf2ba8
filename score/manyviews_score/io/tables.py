"""The one table reader, for training and scoring. It streams, whatever the size of a row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.readers import READERS
from manyviews_score.io.sources import SourceFile, find_source, split_name
from manyviews_score.options import TableFormat

_READ_ROWS = 1024
_WINDOW_BYTES = 64 * 2**20


class Table:
    def __init__(self, file: SourceFile, form: TableFormat, key_column: str) -> None:
        self.file, self.form = file, form
        self._reader = READERS[str(split_name(file.relative)[1])](file, form, key_column)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this file in whatever goes wrong with it."""
        try:
            yield
        except UnicodeError as error:
            raise ManyviewsError(
                f"{self.file.path} is not {self.form.encoding.removesuffix('-sig')} text ({error}). "
                "Name its encoding with --encoding, such as cp1252 or utf-16."
            ) from error
        except (ManyviewsError, OSError, LookupError, pa.ArrowException, pl.exceptions.PolarsError) as error:
            raise ManyviewsError(f"{self.file.path}: {error}") from error

    def windows(self, rows: int) -> Iterator[pa.Table]:
        """Windows of about this many rows, the same ones every time. An empty table gives an empty one."""
        with self.blamed():
            held: list[pa.Table] = []
            count = size = given = 0
            for piece in self._reader.pieces(min(rows, _READ_ROWS)):
                held.append(piece)
                count, size = count + len(piece), size + piece.nbytes
                if count >= rows or size >= _WINDOW_BYTES:
                    yield self._joined(held)
                    held, count, size, given = [], 0, 0, given + 1
            if count or not given:
                yield self._joined(held)

    def _joined(self, pieces: list[pa.Table]) -> pa.Table:
        window = pa.concat_tables(pieces)
        if len(set(window.column_names)) < window.num_columns:
            raise ManyviewsError("Two columns have the same name.")
        return window

    def estimated_rows(self) -> int:
        """Exact for Parquet and Arrow, and from a sample for text."""
        with self.blamed():
            return self._reader.estimated_rows()


def read_whole(location: str | Path, form: TableFormat, key_column: str) -> pl.DataFrame:
    """Every file at the location as one frame, with hive partitions as columns."""
    frames = []
    for file in find_source(location).files:
        frame = pl.DataFrame(pa.concat_tables(Table(file, form, key_column).windows(2**20)))
        partition = {key: value for key, value in file.partition.items() if key not in frame.columns}
        frames.append(frame.with_columns(**{key: pl.lit(partition[key], pl.String) for key in partition}))
    try:
        return pl.concat(frames, how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise ManyviewsError(f"The files in {location} do not fit together: {error}") from error
