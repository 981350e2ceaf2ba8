"""Fields that the options name and a window lacks. In JSON records and nested values they count as null."""

from collections.abc import Iterable

import pyarrow as pa

from manyviews_score.io.columns import find_column, root_column
from manyviews_score.io.readers.json_records import JsonLinesReader
from manyviews_score.io.sources import wrap_file_errors
from manyviews_score.io.tables import TableFile


class MissingFields:
    """Fills absent fields with nulls, and tracks in `unseen` those that never occur, which may be typos."""

    def __init__(self, table: TableFile, names: Iterable[str]) -> None:
        self._table, self._names = table, list(dict.fromkeys(names))
        self.unseen: list[str] | None = None  # None before the first window

    def _may_be_absent(self, name: str, window: pa.Table) -> bool:
        table = self._table
        is_records = isinstance(table.reader, JsonLinesReader)
        if "." in name:
            return is_records or root_column(window.column_names, name) is not None
        # A file without the text field is not a table of posts. In a pipe, an absent field is an error,
        # since a pipe cannot be read ahead to rule out a typo.
        return is_records and name != table.needs.key and not table.file.is_piped

    def _null_type(self, name: str, window: pa.Table) -> pa.DataType:
        """The nulls' type. A path into JSON text is a string, as in later windows that have the field."""
        root = root_column(window.column_names, name)
        kind = window.field(root).type if root else pa.null()
        return pa.null() if pa.types.is_nested(kind) or pa.types.is_null(kind) else pa.string()

    def filled(self, window: pa.Table) -> pa.Table:
        with wrap_file_errors(self._table.file):
            return self._filled(window) if window.num_columns else window  # an empty file has no header

    def _filled(self, window: pa.Table) -> pa.Table:
        absent = [
            name
            for name in self._names
            if not find_column(window.column_names, name) and self._may_be_absent(name, window)
        ]
        if self.unseen is None:
            self.unseen = absent
        self.unseen = [name for name in self.unseen if name in absent or _is_null(window, name)]
        for name in absent:
            window = window.append_column(name, pa.nulls(len(window), self._null_type(name, window)))
        return window


def _is_null(window: pa.Table, name: str) -> bool:
    return window[find_column(window.column_names, name)].null_count == len(window)
