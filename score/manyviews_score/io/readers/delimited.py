"""CSV and TSV. Every cell stays text, so that ids pass through exactly."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, filterfalse, islice
from typing import Any

import pyarrow as pa

from manyviews_score.errors import ManyviewsError, log
from manyviews_score.io.readers import base
from manyviews_score.io.readers.headers import HEADER_SEARCH_ROWS, column_names, find_header
from manyviews_score.names import name_key

_MOST_ROWS = 1024
_MTURK_VERDICTS = ["Approve", "Reject"]  # its header has them, and its rows do not
_QUALTRICS_IDS = '{"ImportId":'


class _Records:
    """A file's rows, with the lines that each came from."""

    def __init__(
        self, lines: Iterable[str], first_line: int, dialect: dict[str, Any], read: set[str]
    ) -> None:
        self._dialect, self._first_line, self._raw = dialect, first_line, list[str]()
        # `append` returns None, so this passes on every line while keeping a copy, faster than a generator.
        self._reader = csv.reader(filterfalse(self._raw.append, lines), **dialect)
        self.header = next(self._reader)
        self._read = [at for at, name in enumerate(self.header) if name_key(name) in read]
        self.delimiter: str = dialect["delimiter"]
        self.blank = 0
        self.doubt: tuple[int, int] | None = None  # first and last line of a quoted cell that may be rows

    @property
    def _line(self) -> int:
        return self._first_line + self._reader.line_num - len(self._raw)

    def _could_be_rows(self) -> bool:
        """Whether each line of the current multi-line record has as many delimiters as a row would.

        A comma or semicolon that is followed by a space is taken as prose, and is not counted.
        """
        delimiter = self.delimiter
        prose = f"{delimiter} " if delimiter in ",;" else "\x00"
        counts = {line.count(delimiter) - line.count(prose) for line in self._raw if line.strip()}
        return counts == {len(self.header) - 1}

    def _mended(self, cells: list[str]) -> list[str] | None:
        """The slow path, for a row that is unusual in any way. None for a blank one."""
        header = self.header
        if len(header) > 1 and not "".join(cells).strip():
            self.blank += 1
            return None
        if len(header) > 1 and cells == header:
            raise ManyviewsError(f"Line {self._line} repeats the header. Remove it.")
        if cells and len(cells) != len(header) and header[len(cells) :] != _MTURK_VERDICTS:
            raise csv.Error(f"{len(cells)} cells where the header has {len(header)}")
        if len(self._raw) > 1 and not self.doubt and self._could_be_rows():
            self.doubt = self._line, self._line + len(self._raw) - 1
        if "NA" in cells:  # R writes a missing value bare, and the word in quotes
            bare = next(csv.reader((line.replace('"NA"', '"-"') for line in self._raw), **self._dialect))
            cells = ["" if at in self._read and bare[at] == "NA" else cell for at, cell in enumerate(cells)]
        return cells + [""] * (len(header) - len(cells))  # with one column, an empty line is a missing text

    def __iter__(self) -> Iterator[list[str]]:
        raw, width, first_name = self._raw, len(self.header), self.header[0]
        raw.clear()
        try:
            for cells in self._reader:
                # The fast path: a full row on one line, which is neither blank nor the header again.
                if (
                    len(cells) == width
                    and len(raw) == 1
                    and cells[0].strip() not in ("", first_name)
                    and "NA" not in cells
                ):
                    yield cells
                elif mended := self._mended(cells):
                    yield mended
                raw.clear()
        except csv.Error as error:
            advice = (
                "Check its quotes and delimiters. Use --delimiter for another separator, --skip-rows for "
                "lines above the header, or --no-quoting if quotes are ordinary text."
            )
            if '\\"' in "".join(raw) and not self._dialect["escapechar"]:
                advice = "It has a backslash before a quote, as Spark writes. If so, pass --escape '\\'."
            raise ManyviewsError(f"Line {self._line}: {error}. {advice}") from error


class CsvReader(base.Reader):
    usual_delimiter = ","

    def estimated_rows(self) -> int:
        return max(0, super().estimated_rows() - 1)

    def _lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self.file.open_stream(), encoding=self.form.encoding, newline="") as text:
            limit = base.MAX_RECORD_CHARS
            for line in islice(iter(partial(text.readline, limit), ""), self.form.skip_rows, None):
                if len(line) == limit:
                    base.check_size(limit)
                yield line

    def _find_header(self, head: list[str]) -> tuple[int, str]:
        """The header's index among the first lines, and the delimiter."""
        given = "\t" if self.form.delimiter in ("tab", r"\t") else self.form.delimiter
        if any(option is not None and len(option) != 1 for option in (given, self.form.escape)):
            raise ManyviewsError("--delimiter takes one character or `tab`, and --escape one character.")
        delimiters = given or self.usual_delimiter + ",;\t|"
        first = next(number for number, line in enumerate(head) if line.strip())
        found = []
        for delimiter in delimiters:
            rows = [next(csv.reader([line], delimiter=delimiter), []) for line in head]
            if (number := find_header(rows, self.needs.key)) is not None:
                found.append((number, delimiter))
        if found:
            return min(found, key=lambda pair: pair[0])
        self._suggest_skip_rows(head, delimiters)
        return first, max(delimiters, key=head[first].count)

    def _suggest_skip_rows(self, head: list[str], delimiters: str) -> None:
        """Warns if the key column is first named on a later line, which may then be the header."""
        for number, line in enumerate(head):
            cells = re.split(f'["{re.escape(delimiters)}]', line)
            if name_key(self.needs.key) in map(name_key, cells):
                if number:
                    above = self.form.skip_rows + number
                    log.warning("If line %d is the header, pass --skip-rows %d", above + 1, above)
                return

    def _records(self, head: list[str], rest: Iterator[str]) -> _Records:
        if "\x00" in head[0]:
            raise UnicodeError("its first line holds NUL bytes")
        skipped, delimiter = self._find_header(head)
        if skipped:
            log.warning("%s: passed over %d line(s) above the header", self.file, skipped)
        lines: Iterable[str] = chain(head[skipped:], rest)
        if escape := self.form.escape:
            # It escapes only a line break, a quote, the delimiter or itself. Elsewhere it is doubled, so
            # that the csv module keeps it as an ordinary character.
            lone = re.compile(f'{re.escape(escape)}([\r\n"{re.escape(escape + delimiter)}])?')
            lines = (lone.sub(lambda match: match[0] if match[1] else 2 * match[0], line) for line in lines)
        quoting = csv.QUOTE_MINIMAL if self.form.quoting else csv.QUOTE_NONE
        dialect = {"delimiter": delimiter, "quoting": quoting, "escapechar": escape, "strict": True}
        read = set(map(name_key, [self.needs.key, *self.needs.read]))
        return _Records(lines, self.form.skip_rows + skipped + 1, dialect, read)

    def _check_quoting(self, records: _Records, batch: list[list[str]]) -> bool:
        """Whether the file's quotes need no more checking. Raises if a stray quote may have merged rows.

        A one-line cell that contains the delimiter was quoted, which shows that the file uses CSV quoting.
        """
        lone = (cell for cells in batch for cell in cells if "\n" not in cell and "\r" not in cell)
        if any(records.delimiter in cell for cell in lone):
            return True
        if records.doubt:
            doubt = "A quote opens on line {} and closes on line {}, and".format(*records.doubt)
            advice = "Pass --no-quoting if quotes are ordinary text, or --multiline if that is one cell."
            if len(records.header) > 1:
                raise ManyviewsError(f"{doubt} the lines between look like rows. {advice}")
            log.warning("%s: %s they were read as one post. %s", self.file, doubt, advice)
        return bool(records.doubt)

    def pieces(self, rows: int) -> Iterator[pa.Table]:
        csv.field_size_limit(base.MAX_RECORD_CHARS)
        lines = self._lines()
        head = list(islice(lines, HEADER_SEARCH_ROWS))
        if not "".join(head).strip():
            yield pa.table({})
            return
        records = self._records(head, lines)
        trusted = self.form.multiline or not self.form.quoting
        names = self.choose(column_names(records.header))
        places, remaining = [self.columns.index(name) for name in names], iter(records)
        start = list(islice(remaining, 2))
        if len(start) == 2 and start[1][0].startswith(_QUALTRICS_IDS):
            log.warning("%s: passed over Qualtrics' two extra header rows", self.file)
            start = []
        for batch in base.batched(chain(start, remaining), _MOST_ROWS, lambda cells: len("".join(cells))):
            trusted = trusted or self._check_quoting(records, batch)
            yield pa.table(
                [pa.array([cells[at] or None for cells in batch], pa.string()) for at in places], names
            )
        if records.blank:
            log.warning("%s: passed over %d blank line(s)", self.file, records.blank)


class TsvReader(CsvReader):
    usual_delimiter = "\t"
