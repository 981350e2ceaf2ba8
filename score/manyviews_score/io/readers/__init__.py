"""A reader for each format that sources.FORMATS names."""

from manyviews_score.io.readers.base import Reader
from manyviews_score.io.readers.columnar import ArrowReader, ParquetReader
from manyviews_score.io.readers.delimited import CsvReader, TsvReader
from manyviews_score.io.readers.json_lines import JsonLinesReader

READERS: dict[str, type[Reader]] = {
    "parquet": ParquetReader,
    "arrow": ArrowReader,
    "csv": CsvReader,
    "tsv": TsvReader,
    "jsonl": JsonLinesReader,
}
