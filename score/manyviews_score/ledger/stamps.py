"""Recognising a result from its own metadata and columns, without the ledger."""

from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from manyviews_score.errors import BadFileError, ManyviewsError
from manyviews_score.folders import digest
from manyviews_score.io.arrow_types import conformed, retyped, to_polars, without_views
from manyviews_score.io.places import Place, Stat
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import SourceFile, split_name, wrap_file_errors
from manyviews_score.io.tables import TableFile
from manyviews_score.ledger.entries import Entry
from manyviews_score.options import TableFormat

BUNDLE_KEY, INPUT_KEY, ENTRY_KEY = "manyviews.bundle_id", "manyviews.input", "manyviews.entry"
_COMPARED_ROWS = 4096
_HEADER_FIRST = Needs("(no column)")  # a key that no row has makes the reader take row 1 as the header
_AS_WRITTEN = TableFormat(multiline=True)


class Stamp(NamedTuple):
    """What a file that looks like a result records about its origin. Text formats record nothing."""

    bundle_id: str | None = None
    entry: Entry | None = None  # only in a Parquet file that is as its job wrote it
    is_rewritten: bool = False  # a Parquet result that another tool has saved again


def closing_metadata(entry: Entry) -> dict[str, str]:
    """The entry as Parquet footer metadata.

    It is kept out of the Arrow schema's metadata, which other tools copy into an edited file.
    """
    return {ENTRY_KEY: entry.model_dump_json(exclude={"fingerprint", "replaces", "columns"})}


def _large(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.large_list(kind.value_type)
    return pa.large_string() if pa.types.is_string(kind) else without_views(kind)


def columns_digest(schema: pa.Schema) -> str:
    """A digest of names and types. It ignores offset width (string or large_string), as readers do."""
    return digest([(field.name, retyped(field.type, _large)) for field in schema])


def result_table(place: Place, kind: str | None = None) -> TableFile:
    name = f"result.{kind}" if kind else place.name
    return TableFile(SourceFile(place, name, place.stat() or Stat(0, None)), _AS_WRITTEN, _HEADER_FIRST)


def read_footer(place: Place) -> tuple[pq.FileMetaData, pa.Schema]:
    with wrap_file_errors(place), place.open(stages=[]) as raw, pq.ParquetFile(raw) as file:
        return file.metadata, file.schema_arrow


def _parquet_stamp(place: Place) -> Stamp | None:
    footer, schema = read_footer(place)
    metadata = footer.metadata or {}
    if BUNDLE_KEY.encode() not in metadata:
        return None
    bundle_id, key = metadata[BUNDLE_KEY.encode()].decode(), ENTRY_KEY.encode()
    # A tool that rewrites the file either drops the entry or copies it into the schema.
    if key in metadata and key not in schema.metadata:
        with suppress(ValidationError):
            entry = Entry.model_validate_json(metadata[key])
            if entry.counts and entry.counts.rows_written == footer.num_rows:
                return Stamp(bundle_id, entry.updated(columns=columns_digest(schema)))
    return Stamp(bundle_id, is_rewritten=INPUT_KEY.encode() in metadata)


def _has_scores(columns: list[str]) -> bool:
    """Whether these include a result's score columns, under any --prefix."""
    prefixes = (name.removesuffix("disagreement") for name in columns if name.endswith("disagreement"))
    return any({f"{prefix}prediction", f"{prefix}status"} <= set(columns) for prefix in prefixes)


def read_stamp(place: Place) -> Stamp | None:
    """None for a file that no job wrote, or that cannot be read."""
    kind = split_name(place.name)[1]
    with suppress(BadFileError):
        if kind == "parquet":
            return _parquet_stamp(place)
        window = next(result_table(place).windows(1))
        if bundle_id := (window.schema.metadata or {}).get(BUNDLE_KEY.encode()):
            return Stamp(bundle_id.decode())
        is_empty_lines = kind == "jsonl" and not window.num_columns  # no row matched, or there was none
        if kind != "arrow" and (is_empty_lines or _has_scores(window.column_names)):
            return Stamp()
    return None


def _same_window(stored: pa.Table, fresh: pa.Table) -> bool:
    """Compares in the stored schema, which `unify_schemas` may have widened."""
    if not set(fresh.column_names) <= set(stored.column_names):
        return False
    fresh = conformed(fresh, stored.schema)
    # Arrow treats NaN as unequal to itself, so Polars compares the columns that Arrow finds different.
    differing = [name for name in stored.column_names if not stored[name].equals(fresh[name])]
    return to_polars(stored.select(differing)).equals(to_polars(fresh.select(differing)))


def same_rows(old: Place, new: Place, kind: str) -> bool:
    """Whether two results hold equal rows, ignoring their metadata."""
    both = (result_table(place, kind).windows(_COMPARED_ROWS) for place in (old, new))
    with suppress(ManyviewsError, pa.ArrowException, ValueError):  # ValueError: zip found unequal lengths
        return all(_same_window(*pair) for pair in zip(*both, strict=True))
    return False
