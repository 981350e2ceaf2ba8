"""Parquet and Arrow files, which describe themselves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.arrow_types import leaves, retyped, without_views
from manyviews_score.io.readers.base import PIECE_BYTES, Reader

_ARROW_FILE_MAGIC = b"ARROW1"
_FIRST_ROWS, _MOST_GROWTH = 16, 8
_MOST_MICROSECONDS = 2**63 // 1000  # that nanoseconds can hold


def _fitting_rows(piece: pa.RecordBatch, most: int) -> int:
    """How many rows like these fit in PIECE_BYTES, between 1 and `most`."""
    return max(1, min(most, PIECE_BYTES * len(piece) // max(1, piece.nbytes)))


def _ticks(batch: pa.RecordBatch) -> np.ndarray:
    """All of the batch's timestamps as integers, in their stored unit."""
    stamps = (leaf for column in batch for leaf in leaves(column) if pa.types.is_timestamp(leaf.type))
    return np.concatenate([np.zeros(0, np.int64), *(leaf.drop_null().cast(pa.int64()) for leaf in stamps)])


def _open(file: pa.NativeFile, int96_unit: str, footer: pq.FileMetaData | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        file, metadata=footer, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


def _byte_range(chunk: pq.ColumnChunkMetaData) -> range:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return range(start, start + chunk.total_compressed_size)


def _byte_ranges(parquet: pq.ParquetFile, names: Sequence[str], groups: range) -> Iterator[list[range]]:
    """Where these columns lie in each of these row groups."""
    wanted, paths = set(names), parquet.reader.column_paths
    columns = [at for at, path in enumerate(paths) if path[0] in wanted or ".".join(path) in wanted]
    for group in map(parquet.metadata.row_group, groups):
        yield [_byte_range(group.column(at)) for at in columns]


class ParquetReader(Reader):
    can_seek = True

    @contextmanager
    def _reopened(
        self, file: pa.NativeFile, parquet: pq.ParquetFile, unit: str, names: Sequence[str], groups: range
    ) -> Iterator[pq.ParquetFile]:
        """Ready to read these columns of these row groups, which a remote file then fetches ahead."""
        if self.file.compression:  # it has been unpacked into memory
            yield _open(file, unit, parquet.metadata)
            return
        with self.file.open_seekable(_byte_ranges(parquet, names, groups)) as ahead:
            yield _open(ahead, unit, parquet.metadata)

    def _int96_unit(self, file: pa.NativeFile, parquet: pq.ParquetFile) -> str:
        """The unit in which to read Spark's INT96 timestamps without loss.

        INT96 holds both nanoseconds and dates up to the year 9999. Arrow's "ns" holds only the first and "us"
        only the second, so the columns are read in both units and compared.
        """
        names = [
            c.path for c in parquet.schema if c.physical_type == "INT96" and self.wants(c.path.split(".")[0])
        ]
        needs_range = needs_nanos = False
        if names:
            groups = range(parquet.num_row_groups)
            reopened = partial(self._reopened, file, parquet, names=names, groups=groups)
            with reopened("us") as in_micro, reopened("ns") as in_nano:
                both = (each.iter_batches(columns=names, use_threads=False) for each in (in_micro, in_nano))
                for micro, nano in zip(*(map(_ticks, batches) for batches in both), strict=True):
                    needs_range = needs_range or bool((np.abs(micro) >= _MOST_MICROSECONDS).any())
                    # A date out of range overflows alike on both sides, so it does not count here.
                    needs_nanos = needs_nanos or bool((nano != micro * 1000).any())
        if needs_range and needs_nanos:
            raise ManyviewsError(
                f"{listing(names)} hold both nanoseconds and dates outside 1677 to 2262, which no Arrow type "
                "can. Leave them out with --keep."
            )
        return "ns" if needs_nanos else "us"

    def pieces(self, rows: int, first_group: int = 0) -> Iterator[pa.Table]:
        with self.file.open_seekable(stages=()) as file:
            parquet = _open(file, "us")
            names = self.choose(parquet.schema_arrow.names)
            groups = range(first_group, parquet.num_row_groups)
            with self._reopened(file, parquet, self._int96_unit(file, parquet), names, groups) as ready:
                yield pa.Table.from_batches([], ready.schema_arrow).select(names)
                # A row's size shows only once it is decoded, so batches start small and then follow it.
                for batch in ready.iter_batches(min(rows, _FIRST_ROWS), groups, names, use_threads=False):
                    ready.reader.set_batch_size(_fitting_rows(batch, min(rows, _MOST_GROWTH * len(batch))))
                    yield pa.table(batch.select(names))

    def _footer(self) -> pq.FileMetaData:
        with self.file.open_seekable(stages=()) as file:
            return pq.read_metadata(file)

    def pieces_from(self, row: int, rows: int) -> tuple[int, Iterator[pa.Table]]:
        if not row:
            return 0, self.pieces(rows)
        found = self._footer()
        group_rows = [found.row_group(number).num_rows for number in range(found.num_row_groups)]
        starts = list(accumulate(group_rows, initial=0))
        group = sum(start <= row for start in starts) - 1
        return starts[group], self.pieces(rows, group)

    def estimated_rows(self) -> int:
        return self._footer().num_rows


class ArrowReader(Reader):
    def pieces(self, rows: int) -> Iterator[pa.Table]:
        with self.file.open_stream() if self.file.is_piped else self.file.open_seekable() as file:
            magic_bytes = len(_ARROW_FILE_MAGIC)
            start = file.peek(magic_bytes) if self.file.is_piped else file.read_at(magic_bytes, 0)
            if start.startswith(_ARROW_FILE_MAGIC):
                reader = pa.ipc.open_file(file.read() if self.file.is_piped else file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(file if self.file.is_piped else self.file.open_stream())
            fields = map(reader.schema.field, self.choose(reader.schema.names))
            schema = pa.schema(field.with_type(retyped(field.type, without_views)) for field in fields)
            yield pa.Table.from_batches([], schema)
            for whole in batches:
                batch = whole.select(schema.names)
                step = _fitting_rows(batch, rows)
                for at in range(0, len(batch), step):
                    piece = pa.table(batch.slice(at, step))
                    yield piece if piece.schema == schema else piece.cast(schema)

    def estimated_rows(self) -> int:
        return sum(map(len, self.pieces(2**20)))
