"""Infers Arrow types for JSON-like records. Values that share no type are kept exactly, as JSON text."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import pyarrow as pa

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.arrow_types import HOLDS_JSON

Records = Sequence[dict[str, Any]]

MAX_COLUMNS = 20_000
_MOST_FIELDS, _MOST_DEPTH = 200, 20  # a wider or deeper object is kept as JSON text
_SCALARS = {str: pa.large_string(), bool: pa.bool_(), float: pa.float64(), datetime: pa.timestamp("us")}


def _keys(records: Records) -> Iterable[str]:
    return dict.fromkeys(chain.from_iterable(records))


class _Shape:
    """The types and integer range of all values seen at one path in the records."""

    def __init__(self) -> None:
        self._kinds: set[type] = set()
        self._low = self._high = 0
        self._inner: dict[str | None, _Shape] = defaultdict(_Shape)  # a list's items are under None

    def see(self, values: Sequence[Any], depth: int = 0) -> None:
        kinds = set(map(type, values))
        self._kinds |= kinds - {type(None)}
        if int in kinds:
            whole = values if len(kinds) == 1 else [value for value in values if type(value) is int]
            self._low, self._high = min(self._low, min(whole)), max(self._high, max(whole))
        if self._kinds not in ({list}, {dict}):
            return
        present = list(filter(None, values))
        keys = list(_keys(present)) if self._kinds == {dict} else []
        if depth == _MOST_DEPTH or len(self._inner.keys() | keys) > _MOST_FIELDS:
            self._kinds.add(object)  # a second kind, so that it has no Arrow type
        elif self._kinds == {list}:
            self._inner[None].see(list(chain.from_iterable(present)), depth + 1)
        else:
            for key in keys:
                self._inner[key].see([value.get(key) for value in present], depth + 1)

    def _number(self) -> pa.DataType | None:
        if float in self._kinds:
            return pa.float64() if max(-self._low, self._high) <= 2**53 else None
        if self._low >= -(2**63) and self._high < 2**63:
            return pa.int64()
        return pa.uint64() if self._low == 0 and self._high < 2**64 else None

    def arrow_type(self) -> pa.DataType | None:
        """The one type that holds all values exactly, or None."""
        if self._kinds in ({int}, {int, float}):
            return self._number()
        if len(self._kinds) != 1:
            return None if self._kinds else pa.null()
        inner = {key: shape.arrow_type() for key, shape in self._inner.items()}
        if not inner or any(kind is None for kind in inner.values()):
            return _SCALARS.get(next(iter(self._kinds)))
        return pa.large_list(inner[None]) if self._kinds == {list} else pa.struct(inner)


class Shapes:
    """The columns of all the records that it has seen."""

    def __init__(self, wants: Callable[[str], bool]) -> None:
        self._wants = wants
        self.columns: dict[str, _Shape | None] = {}  # None where it is not wanted

    def see(self, records: Records) -> None:
        keys = _keys(records)
        self.columns |= {
            key: _Shape() if self._wants(key) else None for key in keys if key not in self.columns
        }
        if len(self.columns) > MAX_COLUMNS:
            raise ManyviewsError(f"The records have more fields than the limit of {MAX_COLUMNS:,}.")
        for key in keys:
            if shape := self.columns[key]:
                shape.see([record.get(key) for record in records])

    def table(self, records: Records, names: Iterable[str]) -> pa.Table:
        fields, arrays = [], []
        for name in names:
            shape, values = self.columns[name], [record.get(name) for record in records]
            kind = shape.arrow_type() if shape else None
            if kind is None:
                values = [v if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in values]
                fields.append(pa.field(name, _SCALARS[str], metadata=HOLDS_JSON))
            else:
                fields.append(pa.field(name, kind))
            arrays.append(pa.array(values, fields[-1].type))
        return pa.table(arrays, schema=pa.schema(fields))
