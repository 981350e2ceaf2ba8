"""Parquet and Arrow files, which describe themselves."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.io.readers.base import Reader

_ARROW_FILE_MAGIC = b"ARROW1"


class ParquetReader(Reader):
    def pieces(self, rows: int) -> Iterator[pa.Table]:
        with self.file.open_seekable() as file:
            parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            yield parquet.schema_arrow.empty_table()
            yield from map(pa.table, parquet.iter_batches(rows, use_threads=False))

    def estimated_rows(self) -> int:
        return pq.read_metadata(self.file.open_seekable()).num_rows


class ArrowReader(Reader):
    def pieces(self, rows: int) -> Iterator[pa.Table]:
        with self.file.open_seekable() as file:
            if file.read_at(len(_ARROW_FILE_MAGIC), 0) == _ARROW_FILE_MAGIC:
                reader = pa.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                batches = reader = pa.ipc.open_stream(file)
            yield reader.schema.empty_table()
            for batch in batches:
                yield from (pa.table(batch.slice(at, rows)) for at in range(0, len(batch), rows))

    def estimated_rows(self) -> int:
        return sum(map(len, self.pieces(2**20)))
