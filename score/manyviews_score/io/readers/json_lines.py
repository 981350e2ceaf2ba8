"""JSON Lines, read twice: first for the types of all rows, then for the rows."""

import io
import json
import re
from collections.abc import Iterator

import polars as pl
import pyarrow as pa

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.readers.base import TextReader, batched

_TYPING_ROWS = 16_384
# Matches every escape that could hide a surrogate, so that only lone ones reach the last branch.
_ESCAPES = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)


def _parse(first: int, lines: list[str], schema: pl.Schema | None) -> pl.DataFrame:
    text = "".join(lines).replace("\r", "\n")  # JSON has no raw carriage return inside a string
    if not text.strip():
        return pl.DataFrame(schema=schema)
    if "\\ud" in text or "\\uD" in text:
        text = _ESCAPES.sub(lambda match: r"\ufffd" if match[1] else match[0], text)
    try:
        return pl.read_ndjson(io.BytesIO(text.encode()), schema=schema, infer_schema_length=None)
    except pl.exceptions.PolarsError as error:
        for number, line in enumerate(lines, first):
            try:
                if line.strip() and not isinstance(json.loads(line), dict):
                    raise ValueError("it is another kind of value")
            except ValueError as cause:
                raise ManyviewsError(f"Line {number} is not a JSON object: {cause}.") from error
        raise ManyviewsError(f"Lines {first} to {first + len(lines) - 1}: {error}") from error


class JsonLinesReader(TextReader):
    def _frames(self, rows: int, schema: pl.Schema | None) -> Iterator[pl.DataFrame]:
        first = self.form.skip_rows + 1
        for lines in batched(self.lines(), rows, len):
            yield _parse(first, lines, schema)
            first += len(lines)

    def pieces(self, rows: int) -> Iterator[pa.Table]:
        empties = (frame.clear() for frame in self._frames(_TYPING_ROWS, None))
        schema = pl.concat(empties, how="diagonal_relaxed").schema or pl.Schema({self.key_column: pl.String})
        return (frame.to_arrow() for frame in self._frames(rows, schema))
