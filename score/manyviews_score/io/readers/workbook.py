"""One sheet of an Excel workbook."""

import warnings
import zipfile
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.columns import find_column
from manyviews_score.io.readers.base import batched
from manyviews_score.io.readers.headers import HEADER_SEARCH_ROWS, column_names, find_header
from manyviews_score.io.readers.json_records import MAX_DOCUMENT_CHARS, RecordReader
from manyviews_score.io.readers.shapes import Records


def _is_blank(row: list[Any]) -> bool:
    return not any(cell is not None and str(cell).strip() for cell in row)


def _as_text(rows: list[list[Any]]) -> list[list[str]]:
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


class WorkbookReader(RecordReader):
    def _rows(self, sheet: Any) -> Iterator[list[Any]]:
        from openpyxl.utils.escape import unescape

        sheet.reset_dimensions()  # some writers state them wrongly, and rows past them would be lost
        for row in sheet.iter_rows(min_row=self.form.skip_rows + 1, values_only=True):
            yield [unescape(cell) or None if isinstance(cell, str) else cell for cell in row]

    def _choose_sheet(self, sheets: dict[str, Any]) -> tuple[Any, int]:
        """The sheet, and its header's place."""
        heads = {name: list(islice(self._rows(sheet), HEADER_SEARCH_ROWS)) for name, sheet in sheets.items()}
        headers = {name: find_header(_as_text(head), self.needs.key) for name, head in heads.items()}
        filled = [name for name, head in heads.items() if not all(map(_is_blank, head))] or list(sheets)[:1]
        fitting = [name for name in filled if headers[name] is not None] or filled
        if self.form.sheet:
            name = find_column(list(sheets), self.form.sheet)
        else:
            name = fitting[0] if len(fitting) == 1 else None
        if name is None:
            raise ManyviewsError(f"Name one of its sheets with --sheet: {listing(sheets)}.")
        if len(filled) > 1:
            log.info("%s: reading the sheet %r", self.file, name)
        first = next((number for number, row in enumerate(heads[name]) if not _is_blank(row)), 0)
        return sheets[name], headers[name] or first

    @cached_property
    def _records(self) -> list[Records]:
        import openpyxl

        with self.file.open_seekable() as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            if file.read_at(2, 0) != b"PK":
                raise ManyviewsError("It is not an .xlsx workbook, or it has a password.")
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_DOCUMENT_CHARS:
                raise ManyviewsError(
                    "A workbook is read whole, and this one unpacks past the limit of "
                    f"{MAX_DOCUMENT_CHARS:,} bytes. Save the sheet as CSV."
                )
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, place = self._choose_sheet({sheet.title: sheet for sheet in book.worksheets})
            header, *rows = list(islice(self._rows(sheet), place, None)) or [[]]
        width = max(
            (at + 1 for row in (header, *rows) for at, cell in enumerate(row) if cell is not None), default=0
        )
        full_header = (header + [None] * width)[:width]
        names = column_names(_as_text([full_header])[0])
        self.choose(names)
        while rows and _is_blank(rows[-1]):
            rows.pop()
        # With one column, an empty row is a missing text.
        records = (
            dict(zip(names, row + [None] * width, strict=False))
            for row in rows
            if width == 1 or not _is_blank(row)
        )
        return list(batched(records, 1024, lambda record: len(str(record))))

    def batches(self) -> Iterator[Records]:
        return iter(self._records)

    def estimated_rows(self) -> int:
        return sum(map(len, self._records))
