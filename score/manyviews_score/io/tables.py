"""The one table reader, for training and scoring. It streams, whatever the size of a row group."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl
import pyarrow as pa

from manyviews_score.errors import BadFileError, ManyviewsError, log
from manyviews_score.io.annotators import without_zero_decimal
from manyviews_score.io.arrow_types import retyped, to_polars
from manyviews_score.io.columns import as_text, find_column, require_column
from manyviews_score.io.nested import with_nested
from manyviews_score.io.readers import READERS
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import (
    COMPRESSIONS,
    FORMATS,
    Locations,
    SourceFile,
    as_list,
    blamed,
    find_files,
    split_name,
)
from manyviews_score.options import TableFormat

_WINDOW_BYTES = 32 * 2**20


class Table:
    def __init__(self, file: SourceFile, form: TableFormat, needs: Needs) -> None:
        self.file, self.form, self.needs = file, form, needs
        if (kind := form.format or split_name(file.relative)[1]) is None:
            raise BadFileError(
                f"Cannot tell the format of {file}. Name it with --format, or leave the file out with a "
                f"glob. Tables end in {', '.join(FORMATS)}, then {', '.join(COMPRESSIONS)} if compressed."
            )
        self.reader = READERS[kind](file, form, needs)

    def _pieces(self, rows: int, start: int, stop: float) -> Iterator[pa.Table]:
        row, pieces = self.reader.pieces_from(start, rows)
        try:
            for piece in pieces:
                first = min(len(piece), max(0, start - row))
                yield piece.slice(first, int(min(len(piece), stop - row)) - first)
                if (row := row + len(piece)) >= stop:
                    return
        except UnicodeError as error:
            raise ManyviewsError(
                f"It is not {self.form.encoding.removesuffix('-sig')} text ({error}). "
                "Name its encoding with --encoding, such as cp1252 or utf-16."
            ) from error

    def _windows(self, rows: int, start: int, stop: float) -> Iterator[pa.Table]:
        held: list[pa.Table] = []
        count = size = given = 0
        for piece in self._pieces(rows, start, stop):
            held, count, size = [*(held if count else []), piece], count + len(piece), size + piece.nbytes
            while count >= rows or size >= _WINDOW_BYTES or (count and self.file.is_piped):
                joined = pa.concat_tables(held)
                yield joined.slice(0, rows)
                held, given = [joined.slice(min(rows, count))], given + 1
                count, size = len(held[0]), held[0].nbytes if len(held[0]) else 0
        if count or not given:
            yield pa.concat_tables(held)

    def windows(self, rows: int, start: int = 0, stop: float = float("inf")) -> Iterator[pa.Table]:
        """Up to this many rows at a time, or fewer if they are large. An empty table gives an empty window.

        Each has the file's own wanted columns, then any that the needs name among its paths and partitions.
        """
        with blamed(self.file):
            for number, window in enumerate(self._windows(rows, start, stop)):
                window = with_nested(window, self.needs.names, must_occur=not (number or start))
                for key, value in self.file.partition.items():
                    if key not in window.column_names and any(
                        find_column([key], n) for n in self.needs.names
                    ):
                        window = window.append_column(
                            key, pa.repeat(pa.scalar(value, pa.string()), len(window))
                        )
                yield window

    def known_columns(self, window: pa.Table) -> list[str]:
        """With those that were not read, for a message that lists them."""
        return list(dict.fromkeys([*self.reader.columns, *window.column_names, *self.file.partition]))

    def frame(self, window: pa.Table, names: Sequence[str], advice: str) -> pl.DataFrame:
        """These columns, under these names."""
        with blamed(self.file):
            found = [require_column(self.known_columns(window), name, advice) for name in names]
            return to_polars(window.select(found).rename_columns(list(names)))

    def estimated_rows(self) -> int:
        """Exact for Parquet and Arrow, and from a sample for text."""
        with blamed(self.file):
            return self.reader.estimated_rows()


def _nulls_as_text(table: pa.Table) -> pa.Table:
    def typed(kind: pa.DataType) -> pa.DataType:
        return pa.large_string() if pa.types.is_null(kind) else kind

    return table.cast(pa.schema(field.with_type(retyped(field.type, typed)) for field in table.schema))


def _readable(table: Table) -> pl.DataFrame:
    """A column that Polars cannot hold stops only those who need it."""
    whole, columns = _nulls_as_text(pa.concat_tables(table.windows(2**20))), []
    for name in whole.column_names:
        with blamed(table.file), suppress(*[] if find_column(table.needs.names, name) else [ManyviewsError]):
            columns += to_polars(whole.select([name])).get_columns()
    if lost := whole.num_columns - len(columns):
        log.info("%s: passed over %d column(s) of a type that only Arrow has", table.file, lost)
    partition = {key: value for key, value in table.file.partition.items() if key not in whole.column_names}
    frame = pl.DataFrame(columns)
    return (
        frame.with_columns(**{key: pl.lit(partition[key], pl.String) for key in partition})
        if columns
        else frame
    )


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
    """One under the other. A column of several families becomes text, or a long id would be rounded."""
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
    frames = [_readable(Table(file, form, needs)) for file in find_files(locations)]
    with blamed(f"The files in {', '.join(map(str, as_list(locations)))} do not fit together"):
        return concat_exactly(frames)
