"""Finds, for each column of several Parquet files, one type that holds all of its values exactly."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.io.arrow_types import retyped

_LAST_EXACT_INTEGER = 2**53  # above it, float64 cannot represent every integer


class _Column(NamedTuple):
    """One column of one file."""

    declared: pa.DataType
    used: pa.DataType  # the declared type with each all-null leaf made null, which any type can replace
    is_too_exact_for_floats: bool


def _leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    """The primitive types inside a type, in the order in which Parquet stores their columns."""
    if isinstance(kind, pa.BaseExtensionType):
        return _leaf_types(kind.storage_type)
    if not pa.types.is_nested(kind):
        return [kind]
    return [leaf for number in range(kind.num_fields) for leaf in _leaf_types(kind.field(number).type)]


def _is_all_null(chunks: Sequence[pq.ColumnChunkMetaData]) -> bool:
    return all(
        not chunk.num_values or (chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values)
        for chunk in chunks
    )


def _is_too_exact(kind: pa.DataType, chunks: Sequence[pq.ColumnChunkMetaData]) -> bool:
    """Whether a cast to float64 could round a value: true of decimals and very large integers."""
    if not pa.types.is_integer(kind):
        return pa.types.is_decimal(kind)
    ranges = (chunk.statistics for chunk in chunks if chunk.is_stats_set and chunk.statistics.has_min_max)
    return any(max(-each.min, each.max) > _LAST_EXACT_INTEGER for each in ranges)


def _without_unused(kind: pa.DataType, all_null: Sequence[bool]) -> pa.DataType:
    """The type with the null type in place of each leaf that `all_null` flags."""
    flags = iter(all_null)
    if pa.types.is_nested(kind) and any(word in str(kind) for word in ("map<", "extension<")):
        return kind  # a map's keys cannot be null, and an extension type cannot be rebuilt
    return retyped(kind, lambda each: pa.null() if not pa.types.is_nested(each) and next(flags) else each)


def columns_of(footer: pq.FileMetaData, schema: pa.Schema) -> dict[str, _Column]:
    """Describes a file's columns from the statistics in its footer, without reading any rows."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    leaves = ([group.column(number) for group in groups] for number in range(footer.num_columns))
    columns = {}
    for field in schema:
        typed_leaves = [(kind, next(leaves)) for kind in _leaf_types(field.type)]
        used = _without_unused(field.type, [_is_all_null(chunks) for _, chunks in typed_leaves])
        columns[field.name] = _Column(field.type, used, any(_is_too_exact(*leaf) for leaf in typed_leaves))
    return columns


def _unified(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    """Arrow's common type for these, with dictionaries decoded if that is needed. None if there is none."""

    def decoded(kind: pa.DataType) -> pa.DataType:
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    for tried in (kinds, [retyped(kind, decoded) for kind in kinds]):
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": kind}) for kind in dict.fromkeys(tried)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return None


def _exact_leaf_count(kind: pa.DataType) -> int:
    return sum(pa.types.is_integer(leaf) or pa.types.is_decimal(leaf) for leaf in _leaf_types(kind))


def _common_type(columns: Sequence[_Column]) -> pa.DataType | None:
    common = _unified([column.used for column in columns])
    if common is None:
        return None
    for column in columns:
        if column.is_too_exact_for_floats and _exact_leaf_count(common) < _exact_leaf_count(column.used):
            return None  # an integer or decimal would become a float, and be rounded
    if any(map(pa.types.is_null, _leaf_types(common))):
        # A leaf is null in every file. Keeping the declared types avoids rewriting any of them.
        return _unified([column.declared for column in columns]) or common
    return common


def common_types(files: Sequence[dict[str, _Column]]) -> dict[str, pa.DataType | None]:
    """Each column's common type, or None where it has none.

    Columns are in the order of the widest file, except that those which end every file (the scores) stay
    last.
    """
    by_name: dict[str, list[_Column]] = defaultdict(list)
    for file in sorted(files, key=len, reverse=True):
        for name, column in file.items():
            by_name[name].append(column)
    from_the_end = zip(*map(reversed, files), strict=False)
    shared_ending = takewhile(lambda names: len(set(names)) == 1, from_the_end)
    last = {names[0] for names in shared_ending}
    return {name: _common_type(by_name[name]) for name in sorted(by_name, key=lambda name: name in last)}
