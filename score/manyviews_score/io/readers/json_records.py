"""JSON Lines, read first for the types of all rows and then for the rows, and whole JSON documents."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.columns import root_column
from manyviews_score.io.readers import base
from manyviews_score.io.readers.shapes import Records, Shapes

MAX_DOCUMENT_CHARS = 256 * 2**20
_MOST_DEPTH = 200
# Matches every escape that could hide a surrogate, so that only lone ones reach the last branch.
_ESCAPES = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)


def _without_lone_surrogates(text: str) -> str:
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPES.sub(lambda match: r"\ufffd" if match[1] else match[0], text)


def _parse_lines(lines: list[str], first: int) -> Records:
    """Parses JSON Lines. `first` is the first line's number in the file, for error messages."""
    filled = list(filter(str.strip, lines))
    with suppress(ValueError, RecursionError):  # one call for all of them is twice as fast
        records = json.loads("[" + _without_lone_surrogates(",\n".join(filled)) + "]")
        if len(records) == len(filled) and set(map(type, records)) <= {dict}:
            return records
    for number, line in enumerate(lines, first):
        try:
            if line.strip() and not isinstance(json.loads(line), dict):
                raise ValueError("it is another kind of value")
        except (ValueError, RecursionError) as error:
            advice = " If the file is one JSON document, pass --format json." if number == 1 else ""
            raise ManyviewsError(f"Line {number} is not a JSON object: {error}.{advice}") from error
    raise ManyviewsError(f"Lines {first} to {first + len(lines) - 1} are nested too deeply.")


class RecordReader(base.Reader):
    """For formats whose rows are Python dictionaries."""

    def batches(self) -> Iterator[Records]:
        raise NotImplementedError

    @cached_property
    def _shapes(self) -> Shapes:
        shapes = Shapes(self.wants)
        for records in () if self.file.is_piped else self.batches():
            shapes.see(records)
        return shapes

    def pieces(self, rows: int) -> Iterator[pa.Table]:
        shapes = self._shapes
        for records in chain(self.batches(), [[]]):
            if self.file.is_piped:  # it is read once, so its types may widen as it goes
                shapes.see(records)
            yield shapes.table(records, self.choose(shapes.columns))


class JsonLinesReader(RecordReader):
    def _texts(self) -> Iterator[str]:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.form.encoding)(), True)
        yield from map(decoder.decode, self.file.blocks())
        yield decoder.decode(b"", True) + "\n"

    def batches(self) -> Iterator[Records]:
        unfinished, done = list[str](), 0
        for text in self._texts():
            start, *rest = text.split("\n")
            unfinished.append(start)
            base.check_size(sum(map(len, unfinished)))
            if rest:
                lines, unfinished = ["".join(unfinished), *rest[:-1]], rest[-1:]
                skipped = max(0, self.form.skip_rows - done)
                yield _parse_lines(lines[skipped:], done + skipped + 1)
                done += len(lines)


class JsonReader(JsonLinesReader):
    """Lines, an array of objects, or an object of objects whose keys are their ids."""

    def _is_lines(self) -> bool:
        """Whether the file is JSON Lines: its first line is a whole object, and another follows."""
        start = ""
        for text in self._texts():
            start = (start + text).lstrip()
            if start[:1] == "[" or len(start) > base.MAX_RECORD_CHARS:
                return False
            if "\n" in text and re.match(r".*\n\s*\S", start):
                return bool(re.match(r"\{.*\}\s*\n\s*\{", start))
        return not start

    def _rows_of(self, document: Any) -> list[Any]:
        if not isinstance(document, dict):
            return document if isinstance(document, list) else [document]
        nested = [value for value in document.values() if isinstance(value, dict | list)]
        key = root_column(list(document), self.needs.key)
        if len(nested) < len(document) or (key and key != self.needs.key):
            return [document]  # it has plain values, or the root of the key's path, so it is a single row
        if key or not all(isinstance(value, dict) for value in nested):
            raise ManyviewsError(
                "It is one JSON object, and not a row per post. Save an array of objects, or JSON Lines: "
                'in pandas, pass orient="records".'
            )
        name = "key" if any("id" in value for value in nested) else "id"
        return [{name: key} | dict(value) for key, value in document.items()]

    @cached_property
    def _document(self) -> list[Records] | None:
        """None if the file is lines."""
        import pyjson5  # it takes the trailing commas that files edited by hand have

        if self._is_lines():
            return None
        parts, size = [], 0
        for text in self._texts():
            parts.append(text)
            size += len(text)
            if size > MAX_DOCUMENT_CHARS:
                raise ManyviewsError(
                    "A JSON document is read whole, and this one is past the limit of "
                    f"{MAX_DOCUMENT_CHARS:,} characters. Save it as JSON Lines."
                )
        text = _without_lone_surrogates("".join(parts))
        try:
            rows = self._rows_of(pyjson5.decode(text, _MOST_DEPTH))
        except pyjson5.Json5Exception as error:
            near = re.search(r"near (\d+)", str(error.message))
            line = text.count("\n", 0, int(near[1]) - 1 if near else len(text)) + 1
            raise ManyviewsError(f"Line {line} is not valid JSON: {error.message}.") from error
        if odd := [number for number, row in enumerate(rows, 1) if not isinstance(row, dict)]:
            raise ManyviewsError(f"Item {odd[0]} is not a JSON object.")
        return list(base.batched(rows, 1024, lambda row: len(str(row))))

    def batches(self) -> Iterator[Records]:
        return super().batches() if self._document is None else iter(self._document)

    def estimated_rows(self) -> int:
        return super().estimated_rows() if self._document is None else sum(map(len, self._document))
