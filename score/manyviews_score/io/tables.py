"""The one table reader, for training and scoring. It streams, whatever the size of a row group."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl
import pyarrow as pa

from manyviews_score.errors import BadFileError, ManyviewsError, log
from manyviews_score.io.arrow_types import retyped, to_polars
from manyviews_score.io.columns import find_column, require_column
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


def read_whole(locations: Locations, form: TableFormat, needs: Needs) -> pl.DataFrame:
    """Every file at the locations as one frame, with hive partitions as columns."""
    frames = [_readable(Table(file, form, needs)) for file in find_files(locations)]
    kinds = {(name, dtype.is_float()) for frame in frames for name, dtype in frame.schema.items()}
    # A long id in one file would be rounded to fit a float in another.
    mixed = {name for name, floats in kinds if floats and (name, False) in kinds}
    exact = (
        f.cast({n: pl.String for n in mixed if n in f.columns and not f[n].dtype.is_nested()}) for f in frames
    )
    with blamed(f"The files in {', '.join(map(str, as_list(locations)))} do not fit together"):
        return pl.concat(exact, how="diagonal_relaxed")
