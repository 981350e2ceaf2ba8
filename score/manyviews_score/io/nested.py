"""Dotted paths into nested fields, such as commit.record.text."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.arrow_types import HOLDS_JSON, about_column, plain, to_polars
from manyviews_score.io.columns import find_column, root_column


def _text_at(cell: str | None, path: list[str]) -> str | None:
    """The value at a path in a cell of JSON, as text. None if the cell has no such value."""
    value: Any = None
    with suppress(ValueError, TypeError, KeyError):
        found = json.loads(cell or "null")
        for name in path:
            found = found[name]
        value = found
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _values_at(column: pa.ChunkedArray, path: str, must_occur: bool) -> pa.ChunkedArray | None:
    """The values at a dotted path inside the column, or None if it has no such path."""
    if pa.types.is_struct(column.type):
        fields = [field.name for field in column.type]
        field = root_column(fields, path)
        if field is None:
            return None
        inner = pc.struct_field(column, [fields.index(field)])
        rest = path.split(".")[field.count(".") + 1 :]  # a field's name may itself contain dots
        return _values_at(inner, ".".join(rest), must_occur) if rest else inner
    if pa.types.is_map(column.type):
        return pc.map_lookup(column, path, "last")
    column = plain(column)
    if not _is_text(column.type):
        return None
    found = pa.chunked_array([[_text_at(cell, path.split(".")) for cell in column.to_pylist()]], pa.string())
    never_occurs = 0 < len(found) == found.null_count
    return None if must_occur and never_occurs else found


def _is_new_path(name: str, columns: list[str]) -> bool:
    return "." in name and not find_column(columns, name)


def with_nested(table: pa.Table, names: Iterable[str], must_occur: bool = True) -> pa.Table:
    """Add a column for each of these names that is a path into a struct, a map, or text that holds JSON.

    JSON text has no schema. A path that no row of it has adds no column under `must_occur`, and otherwise a
    column of nulls.
    """
    original_columns = table.column_names
    for name in names:
        if _is_new_path(name, table.column_names) and (root := root_column(original_columns, name)):
            path_in_root = name.split(".", root.count(".") + 1)[-1]
            with about_column(table.field(root), f"read as {name}"):
                found = _values_at(table[root], path_in_root, must_occur)
            if found is not None:
                table = table.append_column(name, found)
    return table


def frame_with_nested(frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """`with_nested` for a Polars frame."""
    for name in names:
        if _is_new_path(name, frame.columns) and (root := root_column(frame.columns, name)):
            found = with_nested(pa.table({root: frame[root].to_arrow()}), [name]).drop_columns(root)
            frame = frame.hstack(to_polars(found).get_columns())
    return frame


def _from_pandas(column: Any) -> pa.Array:
    """A pandas column may mix types or hold lone surrogates. Such a column becomes valid UTF-8 text."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        cells = zip(column, column.isna(), strict=True)
        texts = [None if is_null else str(cell).encode(errors="replace").decode() for cell, is_null in cells]
        return pa.array(texts)


def as_frame(given: Any, columns: Iterable[str] | None = None) -> pl.DataFrame:
    """A Polars frame from a Polars or pandas one. `columns` narrows it to the roots of those paths."""
    is_pandas = hasattr(given, "iloc") and given.ndim == 2
    if not is_pandas and not isinstance(given, pl.DataFrame | pl.LazyFrame):
        raise ManyviewsError(f"Pass a path, or a Polars or pandas frame, and not a {type(given).__name__}.")
    names = list(given.collect_schema()) if isinstance(given, pl.LazyFrame) else list(map(str, given.columns))
    roots = names if columns is None else [root_column(names, name) for name in columns]
    wanted = list(dict.fromkeys(name for name in roots if name is not None))
    if isinstance(given, pl.DataFrame | pl.LazyFrame):
        return given.lazy().select(pl.nth([names.index(name) for name in wanted])).collect()
    if repeated := [name for name in wanted if names.count(name) > 1]:
        raise ManyviewsError(f"Two columns are named {repeated[0]!r}.")
    arrays = {name: _from_pandas(given.iloc[:, names.index(name)]) for name in wanted}
    return to_polars(pa.table(arrays))


def _joined_pieces(cell: str) -> str:
    """From a JSON list of strings, and of objects with a `text`, as Telegram exports a formatted message."""
    pieces = json.loads(cell)
    if isinstance(pieces, list):
        texts: list[Any] = [piece.get("text") if isinstance(piece, dict) else piece for piece in pieces]
        if all(isinstance(text, str) for text in texts):
            return "".join(texts)
    raise ValueError(f"a cell holds {cell[:60]}")


def with_pieces_joined(table: pa.Table) -> pa.Table:
    """In columns of posts that hold mixed JSON values, a list of pieces becomes the text that they spell."""
    for number, field in enumerate(table.schema):
        if field.metadata == HOLDS_JSON:
            with about_column(field, "read as text", "A dotted path names a field in it."):
                cells = [
                    json.dumps(_joined_pieces(cell)) if cell and cell[0] in "[{" else cell
                    for cell in table.column(number).to_pylist()
                ]
            table = table.set_column(number, field, pa.array(cells, field.type))
    return table
