"""Writing windows of rows. A column keeps its values, or is refused by name."""

import codecs
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from manyviews_score.io.arrow_types import (
    HOLDS_JSON,
    about_column,
    check_dates,
    decoded,
    leaves,
    plain,
    retyped,
    unquoted,
)
from manyviews_score.io.columns import literal_name

_FORMULA = r"(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER = r"^[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?$"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_in_parquet = partial(
    about_column, action="written in Parquet", advice="Write .arrow, or leave it out with --keep."
)


def without_apostrophes(texts: pl.Series) -> pl.Series:
    """Undoes CsvWriter's escaping of formulas."""
    return texts.str.replace(f"^'({_FORMULA})", "$1")


class Writer(ABC):
    """Writes windows to a file. Call `write` at least once. `close` leaves the file open."""

    def __init__(self, file: IO[bytes], metadata: Mapping[str, str], escape_formulas: bool = True) -> None:
        self.file, self.metadata, self.escape_formulas = file, metadata, escape_formulas
        self.escaped_cells = 0
        self._writer: Any = None

    @abstractmethod
    def write(self, window: pa.Table) -> None: ...

    def add_metadata(self, metadata: Mapping[str, str]) -> None:  # noqa: B027
        """Adds metadata that is known only after the last window. Only Parquet can store it."""

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class ParquetWriter(Writer):
    def write(self, window: pa.Table) -> None:
        window = unquoted(window)
        for number, field in enumerate(window.schema):
            if pa.types.is_run_end_encoded(field.type):
                with _in_parquet(field):
                    window = window.set_column(number, field.name, decoded(window.column(number)))
        try:
            if self._writer is None:
                # The input's own metadata (pandas', say) would describe columns that may no longer be there.
                schema = window.schema.with_metadata(self.metadata)
                self._writer = pq.ParquetWriter(self.file, schema, use_dictionary=False)
            self._writer.write_table(window)
        except pa.ArrowException:
            for field in window.schema:  # Arrow's message does not name the column, so find it
                with _in_parquet(field):
                    pq.write_table(window.select([field.name]), io.BytesIO())
            raise

    def add_metadata(self, metadata: Mapping[str, str]) -> None:
        self._writer.add_key_value_metadata(metadata)


class ArrowWriter(Writer):
    """Writes Arrow's stream format, since its file format cannot hold dictionaries that vary by window."""

    def write(self, window: pa.Table) -> None:
        window = unquoted(window)
        if self._writer is None:
            self._writer = pa.ipc.new_stream(self.file, window.schema.with_metadata(self.metadata))
        self._writer.write_table(window)


def _fit_for_text(kind: pa.DataType) -> pa.DataType:
    if "binary" in str(kind).partition("<")[0]:
        raise TypeError("bytes are not text")
    if pa.types.is_map(kind) and "string" not in str(kind.key_type).partition("<")[0]:
        raise TypeError("JSON's keys are text")
    return kind


def _series(field: pa.Field, column: pa.ChunkedArray, flat: bool) -> pl.Series:
    """The column as a series that a text format can hold. With `flat`, nested values are refused too."""
    with about_column(field, "written as text", "Write .parquet, or leave it out with --keep."):
        column.validate(full=True)
        column = plain(column)
        if flat and (pa.types.is_nested(column.type) or pa.types.is_duration(column.type)):
            raise TypeError("a cell holds one word or number")
        retyped(column.type, _fit_for_text)
        check_dates(column)
        return pl.Series(literal_name(field.name), column)


def _has_nan(column: pa.ChunkedArray) -> bool:
    floats = (leaf for leaf in leaves(plain(column)) if pa.types.is_floating(leaf.type))
    return any(pc.all(pc.is_finite(leaf)).as_py() is False for leaf in floats)


class JsonLinesWriter(Writer):
    def write(self, window: pa.Table) -> None:
        frame = pl.DataFrame({f.name: _series(f, window[f.name], flat=False) for f in window.schema})
        # Columns to be inserted as ready-made JSON: those that hold it already, and those with NaN or
        # infinity, which Polars would write as null.
        as_json = {field.name: frame[field.name] for field in window.schema if field.metadata == HOLDS_JSON}
        for name in window.column_names:
            if _has_nan(window[name]):
                cells = (json.dumps(cell, ensure_ascii=False, default=str) for cell in frame[name].to_list())
                as_json[name] = pl.Series(cells, dtype=pl.String)
        if not as_json or not len(frame):
            self.file.write(frame.write_ndjson().encode())
            return

        def member(number: int, name: str) -> pl.Expr:
            """The text "name":value for each row."""
            if name in as_json:
                return pl.lit(
                    f"{json.dumps(name, ensure_ascii=False)}:" + as_json[name].alias("").fill_null("null")
                )
            in_braces = pl.struct(pl.nth(number)).struct.json_encode()
            return in_braces.str.slice(1).str.head(-1)

        members = [member(number, name) for number, name in enumerate(frame.columns)]
        lines = frame.select("{" + pl.concat_str(members, separator=",") + "}\n").to_series()
        self.file.write(lines.str.join().item().encode())


class CsvWriter(Writer):
    separator, _has_header = ",", False

    def _escaped(self, column: pl.Series) -> pl.Series:
        """A leading apostrophe makes a spreadsheet show the cell instead of running it."""
        if column.dtype != pl.String or not self.escape_formulas:
            return column
        risky = (column.str.contains(f"^{_FORMULA}") & ~column.str.contains(_NUMBER)).fill_null(False)
        self.escaped_cells += int(risky.sum())
        return ("'" + column).zip_with(risky, column)

    def write(self, window: pa.Table) -> None:
        window = unquoted(window)
        columns = [self._escaped(_series(field, window[field.name], flat=True)) for field in window.schema]
        names = pl.Series(window.column_names)
        if not self._has_header:
            names = self._escaped(names)
        frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
        # Quoted, a cell also stays whole in spreadsheets that split on another separator.
        text = frame.write_csv(
            separator=self.separator, include_header=not self._has_header, quote_style="non_numeric"
        )
        self.file.write(text.encode())
        self._has_header = True


class TsvWriter(CsvWriter):
    separator = "\t"


class WorkbookWriter(Writer):
    """One small window. Every cell but a fraction is text, so that Excel neither runs nor rounds it."""

    def write(self, window: pa.Table) -> None:
        import openpyxl

        book = openpyxl.Workbook()
        sheet = book.worksheets[0]
        for place, field in enumerate(window.schema, 1):
            column = _series(field, window[field.name], flat=True)
            for row, value in enumerate([field.name, *column], 1):
                if isinstance(value, float):
                    sheet.cell(row, place, value)
                elif value is not None:
                    text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
                    sheet.cell(row, place, text).data_type = "s"
        book.save(self.file)


WRITERS: dict[str, type[Writer]] = {
    "parquet": ParquetWriter,
    "jsonl": JsonLinesWriter,
    "csv": CsvWriter,
    "tsv": TsvWriter,
    "arrow": ArrowWriter,
}
SPREADSHEET_WRITERS = WRITERS | {"xlsx": WorkbookWriter}


def spreadsheet_bytes(table: pl.DataFrame, kind: str) -> bytes:
    """A small table as a file that people will open in a spreadsheet."""
    content = io.BytesIO()
    with closing(SPREADSHEET_WRITERS[kind](content, {})) as writer:
        writer.write(table.to_arrow())
    written = content.getvalue()
    # Without a byte-order mark, Excel does not read the file as UTF-8.
    return codecs.BOM_UTF8 + written if kind in ("csv", "tsv") and not written.isascii() else written
