"""What a result says of itself, with no ledger."""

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
from manyviews_score.io.sources import SourceFile, blamed, split_name
from manyviews_score.io.tables import Table
from manyviews_score.ledger.entries import Entry
from manyviews_score.options import TableFormat

BUNDLE_KEY, INPUT_KEY, ENTRY_KEY = "manyviews.bundle_id", "manyviews.input", "manyviews.entry"
_COMPARED_ROWS = 4096
_HEADER_FIRST = Needs("(no column)")  # where no row names the key, the first row is the header
_AS_WRITTEN = TableFormat(multiline=True)


class Stamp(NamedTuple):
    """A file that looks like a result. Text formats tell no more than that."""

    bundle_id: str | None = None
    entry: Entry | None = None  # only in a Parquet file that is as its job wrote it
    is_rewritten: bool = False


def closing_metadata(entry: Entry) -> dict[str, str]:
    """For the end of a Parquet file, outside the Arrow schema that tools copy into an edited file."""
    return {ENTRY_KEY: entry.model_dump_json(exclude={"seal", "replaces", "columns"})}


def _large(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.large_list(kind.value_type)
    return pa.large_string() if pa.types.is_string(kind) else without_views(kind)


def columns_digest(schema: pa.Schema) -> str:
    """Equal for schemas that readers take as one. The width of offsets does not matter to them."""
    return digest([(field.name, retyped(field.type, _large)) for field in schema])


def result_table(place: Place, kind: str | None = None) -> Table:
    name = f"result.{kind}" if kind else place.name
    return Table(SourceFile(place, name, place.stat() or Stat(0, None)), _AS_WRITTEN, _HEADER_FIRST)


def read_footer(place: Place) -> tuple[pq.FileMetaData, pa.Schema]:
    with blamed(place), place.open(stages=[]) as raw, pq.ParquetFile(raw) as file:
        return file.metadata, file.schema_arrow


def _parquet_stamp(place: Place) -> Stamp | None:
    footer, schema = read_footer(place)
    said = footer.metadata or {}
    if BUNDLE_KEY.encode() not in said:
        return None
    bundle_id, key = said[BUNDLE_KEY.encode()].decode(), ENTRY_KEY.encode()
    if key in said and key not in schema.metadata:
        with suppress(ValidationError):
            entry = Entry.model_validate_json(said[key])
            if entry.counts and entry.counts.rows_written == footer.num_rows:
                return Stamp(bundle_id, entry.but(columns=columns_digest(schema)))
    return Stamp(bundle_id, is_rewritten=INPUT_KEY.encode() in said)


def _has_scores(columns: list[str]) -> bool:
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
        return Stamp() if kind != "arrow" and (is_empty_lines or _has_scores(window.column_names)) else None
    return None


def _same_window(stored: pa.Table, fresh: pa.Table) -> bool:
    """The stored one may have been given the columns and types of other results."""
    if not set(fresh.column_names) <= set(stored.column_names):
        return False
    fresh = conformed(fresh, stored.schema)
    # To Arrow, NaN differs from itself.
    differing = [name for name in stored.column_names if not stored[name].equals(fresh[name])]
    return to_polars(stored.select(differing)).equals(to_polars(fresh.select(differing)))


def same_rows(old: Place, new: Place, kind: str) -> bool:
    """Whatever their metadata."""
    both = (result_table(place, kind).windows(_COMPARED_ROWS) for place in (old, new))
    with suppress(ManyviewsError, pa.ArrowException, ValueError):  # the last where one has more windows
        return all(_same_window(*pair) for pair in zip(*both, strict=True))
    return False
