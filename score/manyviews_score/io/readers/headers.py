"""Telling a header from the titles above it, in CSV files and spreadsheets."""

import re
from collections.abc import Sequence

from manyviews_score.names import name_key

HEADER_SEARCH_ROWS = 20
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d+)?\s*")


def _is_title(cells: Sequence[str], header: Sequence[str]) -> bool:
    # R leaves its row names out of the header, so a row that is only one cell short is not a title.
    return len(cells) < len(header) - 1 or not any(map(str.strip, cells[1:]))


def find_header(rows: Sequence[Sequence[str]], key: str) -> int | None:
    """The index of the first row that names the key column.

    None if there is no such row, or if it may be a row of data under a header that lacks the key.
    """
    keys = {name_key(key), name_key(key.split(".")[0])}
    number = next((at for at, cells in enumerate(rows) if keys & set(map(name_key, cells))), None)
    if number is None:
        return None
    above = [cells for cells in rows[:number] if any(map(str.strip, cells))]
    if not above:
        return number
    header = rows[number]
    looks_like_header = len(header) > 1 and not any(map(_NUMBER.fullmatch, header))
    return number if looks_like_header and all(_is_title(cells, header) for cells in above) else None


def column_names(header: Sequence[str]) -> list[str]:
    return [name.strip() or f"column_{number + 1}" for number, name in enumerate(header)]
