"""Writing scored windows as Parquet, JSON Lines or CSV."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.errors import ManyviewsError

_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_NUMBER = r"^[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?$"


def _inert(column: pl.Series) -> pl.Series:
    """A leading apostrophe makes a spreadsheet show the cell instead of running it."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(risky.fill_null(False), text)


def _text_frame(window: pa.Table, nested: bool) -> pl.DataFrame:
    frame = pl.DataFrame(window)
    for name, dtype in frame.schema.items():
        if "Binary" in str(dtype) or (not nested and (dtype.is_nested() or dtype == pl.Duration)):
            raise ManyviewsError(
                f"Column {name!r} ({dtype}) cannot be written in this format. "
                "Write Parquet, or leave it out with --keep."
            )
    return frame


class Writer(ABC):
    """Takes at least one window."""

    def __init__(self, path: Path, metadata: Mapping[str, str]) -> None:
        self._closing = ExitStack()
        self.file, self.metadata = self._closing.enter_context(path.open("wb")), metadata

    @abstractmethod
    def write(self, window: pa.Table) -> None: ...

    def close(self) -> None:
        self._closing.close()


class ParquetWriter(Writer):
    _writer: pq.ParquetWriter | None = None

    def write(self, window: pa.Table) -> None:
        if self._writer is None:
            # The input's own metadata (pandas', say) would describe columns that may no longer be there.
            schema = window.schema.with_metadata(self.metadata)
            opened = pq.ParquetWriter(self.file, schema, use_dictionary=False)
            self._writer = self._closing.enter_context(opened)
        self._writer.write_table(window)


class JsonLinesWriter(Writer):
    def write(self, window: pa.Table) -> None:
        self.file.write(_text_frame(window, nested=True).write_ndjson().encode())


class CsvWriter(Writer):
    separator = ","

    def write(self, window: pa.Table) -> None:
        frame = _text_frame(window, nested=False)
        frame = pl.DataFrame(dict(zip(_inert(pl.Series(frame.columns)), map(_inert, frame), strict=True)))
        first = self.file.tell() == 0
        # Quoted, a cell also stays whole in spreadsheets that split on another separator.
        text = frame.write_csv(separator=self.separator, include_header=first, quote_style="non_numeric")
        self.file.write(text.encode())


class TsvWriter(CsvWriter):
    separator = "\t"


WRITERS: dict[str, type[Writer]] = {
    "parquet": ParquetWriter,
    "jsonl": JsonLinesWriter,
    "csv": CsvWriter,
    "tsv": TsvWriter,
}
