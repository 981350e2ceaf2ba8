"""What a reader of one format is given."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.sources import SourceFile
from manyviews_score.options import TableFormat

Row = TypeVar("Row")

MAX_RECORD_CHARS = 64 * 2**20
_BATCH_CHARS = 16 * 2**20
_SAMPLE_BYTES = 4 * 2**20


def batched(rows: Iterable[Row], most_rows: int, chars: Callable[[Row], int]) -> Iterator[list[Row]]:
    """Batches of bounded count and size. The last may be empty."""
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += chars(row)
        if len(batch) == most_rows or size > _BATCH_CHARS:
            yield batch
            batch, size = [], 0
    yield batch


@dataclass(frozen=True)
class Reader(ABC):
    file: SourceFile
    form: TableFormat
    key_column: str  # a column that must exist; it tells the header of a CSV from a title

    @abstractmethod
    def pieces(self, rows: int) -> Iterator[pa.Table]:
        """Up to this many rows at a time. At least one piece, so that an empty table still has columns."""

    @abstractmethod
    def estimated_rows(self) -> int: ...


class TextReader(Reader):
    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self.file.open_stream(), encoding=self.form.encoding, newline="") as text:
            for line in islice(iter(lambda: text.readline(MAX_RECORD_CHARS), ""), self.form.skip_rows, None):
                if len(line) == MAX_RECORD_CHARS:
                    raise ManyviewsError(
                        f"A line is longer than the limit of {MAX_RECORD_CHARS:,} characters."
                    )
                yield line

    def estimated_rows(self) -> int:
        """From the line breaks in a sample."""
        file = self.file
        with file.filesystem.open_input_file(file.path) as raw:
            sample = pa.input_stream(raw, file.compression).read(_SAMPLE_BYTES) if file.size else b""
            share = 1 if len(sample) < _SAMPLE_BYTES else raw.tell() / file.size
        return round(sample.count(b"\n") / share)
