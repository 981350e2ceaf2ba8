"""The one type for each column of several Parquet files that holds all their values exactly."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.io.arrow_types import retyped

_LAST_EXACT_INTEGER = 2**53  # in a float


class _Column(NamedTuple):
    """Of one file."""

    declared: pa.DataType
    used: pa.DataType  # null wherever it holds no value, since any type suits that
    is_too_exact_for_floats: bool


def _leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    """In the order of Parquet's columns."""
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
    if not pa.types.is_integer(kind):
        return pa.types.is_decimal(kind)
    ranges = (chunk.statistics for chunk in chunks if chunk.is_stats_set and chunk.statistics.has_min_max)
    return any(max(-each.min, each.max) > _LAST_EXACT_INTEGER for each in ranges)


def _without_unused(kind: pa.DataType, all_null: Sequence[bool]) -> pa.DataType:
    flags = iter(all_null)
    if pa.types.is_nested(kind) and any(word in str(kind) for word in ("map<", "extension<")):
        return kind  # a map's keys cannot be null, and an extension type cannot be opened
    return retyped(kind, lambda each: pa.null() if not pa.types.is_nested(each) and next(flags) else each)


def columns_of(footer: pq.FileMetaData, schema: pa.Schema) -> dict[str, _Column]:
    """By the file's statistics."""
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    leaves = ([group.column(number) for group in groups] for number in range(footer.num_columns))
    columns = {}
    for field in schema:
        own = [(kind, next(leaves)) for kind in _leaf_types(field.type)]
        used = _without_unused(field.type, [_is_all_null(chunks) for _, chunks in own])
        columns[field.name] = _Column(field.type, used, any(_is_too_exact(*leaf) for leaf in own))
    return columns


def _unified(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    def decoded(kind: pa.DataType) -> pa.DataType:
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    for tried in (kinds, [retyped(kind, decoded) for kind in kinds]):
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": kind}) for kind in dict.fromkeys(tried)]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return None


def _common_type(columns: Sequence[_Column]) -> pa.DataType | None:
    def exact(kind: pa.DataType) -> list[pa.DataType]:
        return [leaf for leaf in _leaf_types(kind) if pa.types.is_integer(leaf) or pa.types.is_decimal(leaf)]

    if (common := _unified([column.used for column in columns])) is None:
        return None
    if any(each.is_too_exact_for_floats and len(exact(common)) < len(exact(each.used)) for each in columns):
        return None
    if any(map(pa.types.is_null, _leaf_types(common))):  # no file has a value there, so none need change
        return _unified([column.declared for column in columns]) or common
    return common


def common_types(files: Sequence[dict[str, _Column]]) -> dict[str, pa.DataType | None]:
    """None where there is none. In the widest file's order, with the scores, which end all files, last."""
    by_name: dict[str, list[_Column]] = defaultdict(list)
    for file in sorted(files, key=len, reverse=True):
        for name, column in file.items():
            by_name[name].append(column)
    from_the_end = zip(*map(reversed, files), strict=False)
    last = {names[0] for names in takewhile(lambda names: len(set(names)) == 1, from_the_end)}
    return {name: _common_type(by_name[name]) for name in sorted(by_name, key=lambda name: name in last)}
