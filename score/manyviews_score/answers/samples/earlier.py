"""The samples that a new one adds to."""

from contextlib import suppress
from typing import Any

import polars as pl

from manyviews_score.answers.samples.keys import KEY_SCHEMA, SAMPLE_KEY, key_columns, read_keys
from manyviews_score.answers.scored import small_table
from manyviews_score.errors import ManyviewsError
from manyviews_score.io.arrow_types import to_polars
from manyviews_score.io.columns import with_literal_names
from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import SourceFile, is_passed_over, split_name
from manyviews_score.io.tables import TableFile
from manyviews_score.options import TableFormat

_LARGEST_BYTES = 32 * 2**20  # a larger file in the output's folder is not searched for keys
_KEYS_ONLY = Needs(SAMPLE_KEY, keeps_all=False)
# Keys are ASCII, so any 8-bit encoding gives them, whichever a spreadsheet saved the file in.
_ANY_ENCODING = TableFormat(encoding="latin-1")


def _keys_in(file: SourceFile) -> pl.DataFrame:
    table, parts = TableFile(file, _ANY_ENCODING, _KEYS_ONLY), [pl.DataFrame(schema=KEY_SCHEMA)]
    with suppress(ManyviewsError):  # other files in the folder need not be readable tables
        for window in table.windows(2**16):
            if SAMPLE_KEY not in window.column_names:
                break
            parts.append(read_keys(with_literal_names(to_polars(window))).drop_nulls())
    return pl.concat(parts)


def samples_beside(output: Place) -> dict[str, pl.DataFrame]:
    """The keys in each other file of the output's folder and format that `sample` wrote."""
    folder, kind, found = output.parent, split_name(output.name)[1], {}
    for name, stat in folder.direct_files().items():
        is_alike = split_name(name)[1] == kind and not is_passed_over(name)
        if is_alike and name != output.name and stat.size <= _LARGEST_BYTES:
            found[name] = _keys_in(SourceFile(folder / name, name, stat))
    return {name: keys for name, keys in sorted(found.items()) if len(keys)}


def named_sample(given: Any, form: TableFormat) -> pl.DataFrame:
    table = small_table(given, form, Needs(SAMPLE_KEY))
    if not key_columns(table):
        raise ManyviewsError(f"--earlier takes what `sample` wrote, and this has no {SAMPLE_KEY!r} column.")
    return read_keys(table).drop_nulls()
