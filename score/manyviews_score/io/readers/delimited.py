"""CSV and TSV. Every cell stays text, so that ids pass through exactly."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.readers.base import MAX_RECORD_CHARS, TextReader, batched
from manyviews_score.names import name_key

_HEADER_SEARCH_LINES = 20


def _find_header(lines: list[str], delimiters: str, key_column: str) -> tuple[int, str]:
    """The header is the first line that names the key column and has only titles or blanks above it."""
    for number, line in enumerate(lines):
        splits = {delimiter: next(csv.reader([line], delimiter=delimiter), []) for delimiter in delimiters}
        naming = [d for d, cells in splits.items() if name_key(key_column) in map(name_key, cells)]
        for delimiter in naming:
            above = [sum(map(bool, cells)) for cells in csv.reader(lines[:number], delimiter=delimiter)]
            if max(above, default=0) < len(splits[delimiter]):
                return number, delimiter
    first = next((number for number, line in enumerate(lines) if line.strip()), 0)
    return first, max(delimiters, key=lines[first].count)


def _column_names(header: list[str]) -> list[str]:
    names = [name.strip() or f"column_{number + 1}" for number, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ManyviewsError(f"The header repeats {listing(repeated)}. Give each column its own name.")
    return names


def _batch(names: list[str], rows: list[list[str]]) -> pa.Table:
    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    return pa.table([pa.array([cell or None for cell in cells], pa.string()) for cells in columns], names)


class CsvReader(TextReader):
    usual_delimiter = ","

    def estimated_rows(self) -> int:
        return max(0, super().estimated_rows() - 1)

    def _delimiters(self) -> str:
        given = "\t" if self.form.delimiter in ("tab", r"\t") else self.form.delimiter
        if given is not None and len(given) != 1:
            raise ManyviewsError("--delimiter takes one character, or `tab`.")
        return given or self.usual_delimiter + ",;\t|"

    def _records(self) -> Iterator[list[str]]:
        """The header, then each row that is not blank."""
        csv.field_size_limit(MAX_RECORD_CHARS)
        lines = self.lines()
        head = list(islice(lines, _HEADER_SEARCH_LINES))
        if not "".join(head).strip():
            return
        if "\x00" in head[0]:
            raise UnicodeError("its first line holds NUL bytes")
        skipped, delimiter = _find_header(head, self._delimiters(), self.key_column)
        quoting: Any = csv.QUOTE_MINIMAL if self.form.quoting else csv.QUOTE_NONE
        reader = csv.reader(chain(head[skipped:], lines), delimiter=delimiter, quoting=quoting, strict=True)
        line = header_line = self.form.skip_rows + skipped + 1  # where the record being read starts
        blank = 0
        try:
            yield (header := next(reader))
            line = header_line + reader.line_num
            for cells in reader:
                if len(header) > 1 and not "".join(cells).strip():
                    blank += 1
                elif len(header) > 1 and cells == header:
                    raise ManyviewsError(f"Line {line} repeats the header. Remove it.")
                elif cells and len(cells) != len(header):
                    raise csv.Error(f"{len(cells)} cells where the header has {len(header)}")
                else:
                    yield cells or [""]  # with one column, an empty line is a missing text
                line = header_line + reader.line_num
        except csv.Error as error:
            raise ManyviewsError(
                f"Line {line}: {error}. Check its quotes and delimiters. "
                "Use --delimiter for another separator, --skip-rows for lines above the header, "
                "or --no-quoting if quotes are ordinary text."
            ) from error
        if blank or skipped:
            log.warning("Passed over %d line(s) above the header and %d blank line(s)", skipped, blank)

    def pieces(self, rows: int) -> Iterator[pa.Table]:
        records = self._records()
        names = _column_names(next(records, [self.key_column]))
        for batch in batched(records, rows, lambda cells: sum(map(len, cells))):
            yield _batch(names, batch)


class TsvReader(CsvReader):
    usual_delimiter = "\t"
