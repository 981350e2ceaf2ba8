"""Converts Arrow's types to those that Polars and each output format accept, without changing values."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from manyviews_score.errors import ManyviewsError

HOLDS_JSON = {b"manyviews.json": b"1"}  # a field's metadata: its cells are JSON, since they fit no one type
_WIDEST_DECIMAL = 38
_DAYS = -719_162, 2_932_896  # the years 1 to 9999
_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


@contextmanager
def about_column(field: pa.Field, action: str, advice: str = "") -> Iterator[None]:
    """Turns a conversion error into a ManyviewsError that names the column."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        pa.ArrowException,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        raise ManyviewsError(
            f"Column {field.name!r} ({field.type}) cannot be {action}: {error}. {advice}".strip()
        ) from error


def retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with the change made at every depth."""

    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(retyped(field.type, change))

    kind = change(kind)
    if types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    if types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if types.is_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def without_views(kind: pa.DataType) -> pa.DataType:
    """Replaces view types, since a slice of one reports the size of the whole buffer that it shares."""
    if "view" not in str(kind):
        return kind
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.run_end_decode(column) if types.is_run_end_encoded(column.type) else column


def _for_polars(kind: pa.DataType) -> pa.DataType:
    if types.is_dictionary(kind):
        return _for_polars(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.bool_() if kind.extension_name == "arrow.bool8" else _for_polars(kind.storage_type)
    if types.is_decimal(kind):
        fits = 0 <= kind.scale <= kind.precision <= _WIDEST_DECIMAL
        return pa.decimal128(kind.precision, kind.scale) if fits else pa.large_string()
    if types.is_timestamp(kind) and kind.tz and "/" not in kind.tz:
        return pa.timestamp(kind.unit, "UTC")  # the same instant: Polars rejects a fixed offset as a zone
    unsupported = (
        types.is_union,
        types.is_interval,
        types.is_list_view,
        types.is_large_list_view,
        types.is_run_end_encoded,
    )
    if any(test(kind) for test in unsupported):
        raise TypeError("only Arrow has that type")
    if types.is_fixed_size_list(kind):
        return pa.list_(kind.value_field)
    if types.is_date64(kind):
        return pa.date32()
    return pa.float32() if types.is_float16(kind) else kind


def leaves(column: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array]:
    """The values at the bottom of a nested column. A map's keys and items both count."""
    for array in getattr(column, "chunks", [column]):
        if types.is_map(array.type):
            array = array.cast(pa.list_(array.type.field(0)))
        if types.is_struct(array.type):
            yield from (leaf for child in array.flatten() for leaf in leaves(child))
        elif types.is_nested(array.type):
            yield from leaves(array.flatten())
        else:
            yield array


def check_dates(column: pa.ChunkedArray) -> None:
    """Polars panics when it prints a date that is far enough out."""
    for leaf in leaves(column):
        if (types.is_timestamp(leaf.type) or types.is_date32(leaf.type)) and leaf.null_count < len(leaf):
            per_day = _PER_DAY[leaf.type.unit] if types.is_timestamp(leaf.type) else 1
            ends = pc.min_max(leaf).values()
            if not all(_DAYS[0] <= end.value // per_day <= _DAYS[1] for end in ends):
                raise ValueError("it holds a date outside the years 1 to 9999")


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in types that Polars accepts. Raises TypeError if there are none."""
    column = decoded(column)
    wanted = retyped(column.type, _for_polars)
    return column if wanted == column.type else column.cast(wanted)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table cast to the schema, with nulls for absent columns. Raises if a value would change."""

    def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name not in table.column_names or table[field.name].null_count == len(table):
            return pa.nulls(len(table), field.type)
        return table[field.name].cast(field.type)

    return pa.table([column(field) for field in schema], schema=schema)


def unquoted(table: pa.Table) -> pa.Table:
    """Columns of JSON cells as plain text: a string loses its quotes, and the rest stay as written."""
    for number, field in enumerate(table.schema):
        if field.metadata == HOLDS_JSON:
            cells = [json.loads(c) if c and c[0] == '"' else c for c in table.column(number).to_pylist()]
            table = table.set_column(number, field.remove_metadata(), pa.array(cells, field.type))
    return table


def to_polars(table: pa.Table) -> pl.DataFrame:
    columns = {}
    for field, column in zip(table.schema, unquoted(table).columns, strict=True):
        with about_column(field, "read"):
            column.validate(full=True)  # Parquet's reader passes on text that is not UTF-8
            columns[field.name] = pl.Series(plain(column))
    return pl.DataFrame(columns)
