"""The one table reader, for training and scoring. It streams, whatever the size of a row group."""

from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from manyviews_score.errors import BadFileError, ManyviewsError, log
from manyviews_score.io.annotators import without_zero_decimal
from manyviews_score.io.arrow_types import retyped, to_polars
from manyviews_score.io.columns import as_text, find_column, require_column
from manyviews_score.io.nested import with_nested, with_pieces_joined
from manyviews_score.io.readers import READERS
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import (
    COMPRESSIONS,
    FORMATS,
    Locations,
    SourceFile,
    as_list,
    find_files,
    split_name,
    wrap_file_errors,
)
from manyviews_score.options import TableFormat

_WINDOW_BYTES = 32 * 2**20


class TableFile:
    """A table in one file, of any format, which is read in windows of rows."""

    def __init__(self, file: SourceFile, form: TableFormat, needs: Needs) -> None:
        self.file, self.form, self.needs = file, form, needs
        kind = form.format or split_name(file.relative)[1]
        if kind is None:
            raise BadFileError(
                f"Cannot tell the format of {file}. Name it with --format, or leave the file out with a "
                f"glob. Tables end in {', '.join(FORMATS)}, then {', '.join(COMPRESSIONS)} if compressed."
            )
        self.reader = READERS[kind](file, form, needs)

    def _pieces(self, rows: int, start: int, stop: float) -> Iterator[pa.Table]:
        """The reader's pieces, trimmed to the rows from `start` up to `stop`."""
        row, pieces = self.reader.pieces_from(start, rows)
        try:
            for piece in pieces:
                first = min(len(piece), max(0, start - row))
                yield piece.slice(first, int(min(len(piece), stop - row)) - first)
                row += len(piece)
                if row >= stop:
                    return
        except UnicodeError as error:
            raise ManyviewsError(
                f"It is not {self.form.encoding.removesuffix('-sig')} text ({error}). "
                "Name its encoding with --encoding, such as cp1252 or utf-16."
            ) from error

    def _windows(self, rows: int, start: int, stop: float) -> Iterator[pa.Table]:
        """Regroups the pieces into windows. A pipe's rows are passed on at once, without waiting for more."""
        buffered: list[pa.Table] = []
        buffered_rows = buffered_bytes = 0
        has_yielded = False
        for piece in self._pieces(rows, start, stop):
            if not buffered_rows:
                buffered = []  # drop empty pieces, since a pipe's types may have widened since
            buffered.append(piece)
            buffered_rows += len(piece)
            buffered_bytes += piece.nbytes
            least_rows = 1 if self.file.is_piped else rows
            while buffered_rows >= least_rows or buffered_bytes >= _WINDOW_BYTES:
                joined = pa.concat_tables(buffered)
                yield joined.slice(0, rows)
                has_yielded = True
                rest = joined.slice(min(rows, buffered_rows))
                buffered, buffered_rows = [rest], len(rest)
                buffered_bytes = rest.nbytes if buffered_rows else 0
        if buffered_rows or not has_yielded:
            yield pa.concat_tables(buffered)

    def _with_partitions(self, window: pa.Table) -> pa.Table:
        """Adds a constant column for each key=value folder whose key is needed and is not a column."""
        for key, value in self.file.partition.items():
            if key not in window.column_names and any(find_column([key], name) for name in self.needs.names):
                window = window.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(window)))
        return window

    def windows(self, rows: int, start: int = 0, stop: float = float("inf")) -> Iterator[pa.Table]:
        """Up to this many rows at a time, or fewer if they are large. An empty table gives an empty window.

        A window has the file's wanted columns, followed by the needed dotted paths and partition keys.
        """
        with wrap_file_errors(self.file):
            for number, window in enumerate(self._windows(rows, start, stop)):
                is_first = number == 0 and start == 0
                yield self._with_partitions(with_nested(window, self.needs.names, must_occur=is_first))

    def known_columns(self, window: pa.Table) -> list[str]:
        """The names of all columns, including those that were not read, for error messages."""
        return list(dict.fromkeys([*self.reader.columns, *window.column_names, *self.file.partition]))

    def frame(self, window: pa.Table, names: Sequence[str], advice: str) -> pl.DataFrame:
        """These columns of the window as a Polars frame, named as in `names`."""
        with wrap_file_errors(self.file):
            found = [require_column(self.known_columns(window), name, advice) for name in names]
            return to_polars(window.select(found).rename_columns(list(names)))

    def estimated_rows(self) -> int:
        """Exact for Parquet and Arrow, and from a sample for text."""
        with wrap_file_errors(self.file):
            return self.reader.estimated_rows()


def _nulls_as_text(table: pa.Table) -> pa.Table:
    def typed(kind: pa.DataType) -> pa.DataType:
        return pa.large_string() if pa.types.is_null(kind) else kind

    return table.cast(pa.schema(field.with_type(retyped(field.type, typed)) for field in table.schema))


def _read_frame(table: TableFile) -> pl.DataFrame:
    """The whole file with its partitions. A column that Polars cannot hold is skipped unless needed."""
    whole = _nulls_as_text(pa.concat_tables(table.windows(2**20)))
    columns = []
    for name in whole.column_names:
        with wrap_file_errors(table.file):
            is_needed = find_column(table.needs.names, name)
            try:
                column = whole.select([name])
                is_key = find_column([table.needs.key], name)
                columns += to_polars(with_pieces_joined(column) if is_key else column).get_columns()
            except ManyviewsError:
                if is_needed:
                    raise
    if lost := whole.num_columns - len(columns):
        log.info("%s: passed over %d column(s) of a type that only Arrow has", table.file, lost)
    if not columns:
        return pl.DataFrame()
    partition = {key: value for key, value in table.file.partition.items() if key not in whole.column_names}
    return pl.DataFrame(columns).with_columns(**{key: pl.lit(partition[key], pl.String) for key in partition})


def without_zero_decimals(texts: pl.Series) -> pl.Series:
    whole = texts.filter(texts.str.ends_with(".0")).unique().to_list()
    return texts.replace(whole, list(map(without_zero_decimal, whole))) if whole else texts


def _family(dtype: pl.DataType) -> str:
    """Types of one family have a common type that changes no value."""
    if dtype.is_float():
        return "float"
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "exact"
    return "time" if dtype in (pl.Date, pl.Datetime) else dtype.base_type().__name__


def concat_exactly(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenates frames. A column whose types are of several families becomes text, so no id is rounded."""
    families = {
        (n, _family(dtype)) for frame in frames for n, dtype in frame.schema.items() if dtype != pl.Null
    }
    mixed = {name for name, count in Counter(name for name, _ in families).items() if count > 1}

    def text(column: pl.Series) -> pl.Series:
        return without_zero_decimals(as_text(column)) if column.dtype.is_float() else as_text(column)

    alike = (
        frame.with_columns(text(each) for each in frame if each.name in mixed and not each.dtype.is_nested())
        for frame in frames
    )
    return pl.concat(alike, how="diagonal_relaxed")


def read_whole(locations: Locations, form: TableFormat, needs: Needs) -> pl.DataFrame:
    """Every file at the locations as one frame, with hive partitions as columns."""
    frames = [_read_frame(TableFile(file, form, needs)) for file in find_files(locations)]
    with wrap_file_errors(f"The files in {', '.join(map(str, as_list(locations)))} do not fit together"):
        return concat_exactly(frames)
