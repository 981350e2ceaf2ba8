"""The base class of readers, and the description of the columns that they are to read."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.sources import SourceFile
from manyviews_score.names import name_key
from manyviews_score.options import TableFormat

MAX_RECORD_CHARS = 64 * 2**20
PIECE_BYTES = 4 * 2**20
_SAMPLE_BYTES = 4 * 2**20


class Needs(NamedTuple):
    """Columns as users name them. Each may be a dotted path."""

    key: str  # a column that must exist. The header is found as the row that names it
    read: Sequence[str] = ()  # other columns in which an unquoted NA, as R writes it, is null
    kept: Sequence[str] = ()  # the rest that are wanted by name
    keeps_all: bool = True

    @property
    def names(self) -> list[str]:
        return [self.key, *self.read, *self.kept]


def check_size(chars: int) -> None:
    if chars >= MAX_RECORD_CHARS:
        raise ManyviewsError(f"A record is longer than the limit of {MAX_RECORD_CHARS:,} characters.")


def batched[Row](rows: Iterable[Row], most_rows: int, chars: Callable[[Row], int]) -> Iterator[list[Row]]:
    """Batches of bounded count and size. The last may be empty."""
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        row_size = chars(row)
        size += row_size
        if len(batch) == most_rows or size > min(PIECE_BYTES, MAX_RECORD_CHARS):
            check_size(row_size)
            yield batch
            batch, size = [], 0
    yield batch


class Reader(ABC):
    can_seek = False  # whether it passes over rows without reading them

    def __init__(self, file: SourceFile, form: TableFormat, needs: Needs) -> None:
        self.file, self.form, self.needs = file, form, needs
        self.columns: list[str] = []  # all that the file has, once reading has begun

    @cached_property
    def _roots(self) -> set[str]:
        """The name keys of the needed columns and of their dotted prefixes: a.b gives a and a.b."""
        starts = (
            accumulate(name.split("."), lambda start, part: f"{start}.{part}") for name in self.needs.names
        )
        return {name_key(start) for each in starts for start in each}

    def wants(self, column: str) -> bool:
        return self.needs.keeps_all or name_key(column) in self._roots

    def choose(self, columns: Iterable[str]) -> list[str]:
        """Records the file's columns, and returns those to read. A fault in any other is ignored."""
        self.columns = list(columns)
        chosen = list(filter(self.wants, self.columns))
        if repeated := [name for name, count in Counter(chosen).items() if count > 1]:
            raise ManyviewsError(f"The header repeats {listing(repeated)}. Give each column its own name.")
        return chosen or self.columns[:1]

    @abstractmethod
    def pieces(self, rows: int) -> Iterator[pa.Table]:
        """About this many rows at a time, or fewer if they are large. An empty table gives an empty piece."""

    def pieces_from(self, row: int, rows: int) -> tuple[int, Iterator[pa.Table]]:
        """The row at which the pieces start, which is `row` or an earlier one, and the pieces."""
        return 0, self.pieces(rows)

    def estimated_rows(self) -> int:
        """From the line breaks in a sample."""
        file = self.file
        with file.place.open() as raw:
            if not file.stat.size:
                return 0
            stream = file.decompressed(raw)
            sample = stream.read(_SAMPLE_BYTES)
            has_more = len(sample) == _SAMPLE_BYTES and stream.read(1)
            share = raw.tell() / file.stat.size if has_more else 1
        return round(sample.count(b"\n") / share)
