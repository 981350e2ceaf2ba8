"""The `sample_key` of a drawn post: which post it is, and what it was drawn from.

It is one cell, found by its content, so it survives tools that rename columns, renumber rows or round ids.
"""

import base64
import struct
import zlib
from typing import NamedTuple

import polars as pl

from manyviews_score.errors import ManyviewsError

SAMPLE_KEY = "sample_key"
_START = "mv1_"
_FIELDS = struct.Struct(">QQffQfe")
_PATTERN = rf"^\s*{_START}[\w-]{{56}}\s*$"


class Key(NamedTuple):
    # The sampling frame, which is the set of posts that it was drawn from:
    frame_rows: int
    frame_sum: int  # of their ids' hashes, modulo 2**64
    read_share: float  # the share of those rows that the model read, and so could be drawn
    exposure: float  # how far the frame has been sampled, by this draw and earlier ones: see drawing.py
    # The post:
    post: int  # its id's hash
    weight: float  # one over its chance of being in this draw
    probability: float  # its score at the time, which shows whether it was scored again since


FRAME = "frame_rows", "frame_sum"
DRAW = (*FRAME, "exposure")
KEY_SCHEMA = {name: pl.UInt64 if kind is int else pl.Float64 for name, kind in Key.__annotations__.items()}


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def encode_key(key: Key) -> str:
    content = _FIELDS.pack(*key)
    return _START + base64.urlsafe_b64encode(content + _checksum(content)).decode()


def _decode_key(text: str) -> Key:
    try:
        stored = base64.urlsafe_b64decode(text.strip().removeprefix(_START))
    except ValueError:
        stored = b""
    content, checksum = stored[: _FIELDS.size], stored[_FIELDS.size :]
    if checksum != _checksum(content):
        raise ManyviewsError(f"The {SAMPLE_KEY} {text[:80]!r} was changed. Restore it as `sample` wrote it.")
    return Key(*_FIELDS.unpack(content))


def key_columns(table: pl.DataFrame) -> list[str]:
    """The columns that hold keys. There may be several, since merged files may name theirs differently."""
    texts = (column for column in table if column.dtype == pl.String)
    return [column.name for column in texts if column.str.contains(_PATTERN).any()]


def read_keys(table: pl.DataFrame) -> pl.DataFrame:
    """Each row's key, a column per field. All are null for a row that has none."""
    cells = [pl.col(name).str.strip_chars().replace("", None) for name in key_columns(table)]
    texts = table.with_columns(pl.coalesce(*cells, pl.lit(None, pl.String)).alias(SAMPLE_KEY))[[SAMPLE_KEY]]
    distinct = texts.drop_nulls().unique()
    keys = pl.DataFrame(list(map(_decode_key, distinct[SAMPLE_KEY])), KEY_SCHEMA, orient="row")
    decoded = texts.join(distinct.hstack(keys), on=SAMPLE_KEY, how="left", maintain_order="left")
    return decoded.drop(SAMPLE_KEY)
