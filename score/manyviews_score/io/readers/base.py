"""What a reader of one format is given."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, TypeVar

import pyarrow as pa

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.sources import SourceFile
from manyviews_score.names import name_key
from manyviews_score.options import TableFormat

Row = TypeVar("Row")

MAX_RECORD_CHARS = 64 * 2**20
PIECE_BYTES = 4 * 2**20
_SAMPLE_BYTES = 4 * 2**20


class Needs(NamedTuple):
    """Columns as users name them. Each may be a dotted path."""

    key: str  # one that must exist; it tells a header from a title
    read: Sequence[str] = ()  # others in which R's bare NA means that there is no value
    kept: Sequence[str] = ()  # the rest that are wanted by name
    keeps_all: bool = True

    @property
    def names(self) -> list[str]:
        return [self.key, *self.read, *self.kept]


def check_size(chars: int) -> None:
    if chars >= MAX_RECORD_CHARS:
        raise ManyviewsError(f"A record is longer than the limit of {MAX_RECORD_CHARS:,} characters.")


def batched(rows: Iterable[Row], most_rows: int, chars: Callable[[Row], int]) -> Iterator[list[Row]]:
    """Batches of bounded count and size. The last may be empty."""
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += (own := chars(row))
        if len(batch) == most_rows or size > min(PIECE_BYTES, MAX_RECORD_CHARS):
            check_size(own)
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
        starts = (
            accumulate(name.split("."), lambda start, part: f"{start}.{part}") for name in self.needs.names
        )
        return {name_key(start) for each in starts for start in each}

    def wants(self, column: str) -> bool:
        return self.needs.keeps_all or name_key(column) in self._roots

    def choose(self, columns: Iterable[str]) -> list[str]:
        """Of the file's columns, those to read. No other can stop a job."""
        self.columns = list(columns)
        chosen = list(filter(self.wants, self.columns))
        if repeated := [name for name, count in Counter(chosen).items() if count > 1]:
            raise ManyviewsError(f"The header repeats {listing(repeated)}. Give each column its own name.")
        return chosen or self.columns[:1]

    @abstractmethod
    def pieces(self, rows: int) -> Iterator[pa.Table]:
        """About this many rows at a time, or fewer if they are large. An empty table gives an empty piece."""

    def pieces_from(self, row: int, rows: int) -> tuple[int, Iterator[pa.Table]]:
        """Pieces that start at that row or before it, and where."""
        return 0, self.pieces(rows)

    def estimated_rows(self) -> int:
        """From the line breaks in a sample."""
        file = self.file
        with file.place.open() as raw:
            sample = (stream := file.decompressed(raw)).read(_SAMPLE_BYTES) if file.stat.size else b""
            share = raw.tell() / file.stat.size if len(sample) == _SAMPLE_BYTES and stream.read(1) else 1
        return round(sample.count(b"\n") / share)
