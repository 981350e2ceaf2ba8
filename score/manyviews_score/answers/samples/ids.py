"""Posts' ids, as text and as 64-bit hashes."""

import numpy as np
import polars as pl

from manyviews_score.arrays import Array, starts_of
from manyviews_score.io.columns import as_text
from manyviews_score.io.writers import without_apostrophes

NO_ID = 0  # the hash of a missing id
_WORD_BYTES = 8


def as_ids(column: pl.Series) -> pl.Series:
    """As text, the same whether they went through a spreadsheet or not."""
    if column.dtype.is_integer():
        return column.cast(pl.String)
    return without_apostrophes(as_text(column).str.strip_chars()).str.strip_suffix(".0").replace("", None)


def _mixed(values: Array) -> Array:
    """SplitMix64's finaliser (Steele et al., 2014). It maps 0 to 0."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def id_hashes(column: pl.Series) -> Array:
    """Samples store these, so they must never change. Polars' own hashes may, with any release."""
    ids = as_ids(column).fill_null("")
    lengths = ids.str.len_bytes().to_numpy().astype(np.int64)
    content = ids.str.join().item().encode() + bytes(_WORD_BYTES)
    # The eight bytes from each position on, as one number.
    words = np.ndarray((len(content) - _WORD_BYTES + 1,), "<u8", content, strides=(1,))
    starts, hashes = starts_of(lengths), _mixed(lengths.astype(np.uint64))
    rows, done = np.flatnonzero(lengths), 0
    while len(rows):
        left = lengths[rows] - done
        foreign_bits = (8 * np.maximum(_WORD_BYTES - left, 0)).astype(np.uint64)  # those of the next id
        hashes[rows] = _mixed(hashes[rows] ^ (words[starts[rows] + done] << foreign_bits))
        rows, done = rows[left > _WORD_BYTES], done + _WORD_BYTES
    return hashes
