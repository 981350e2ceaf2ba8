"""A ledger entry: the input and job that made one result, and that result's fingerprint."""

import hashlib
import os
import posixpath
from contextlib import suppress
from typing import Any, Self

from pydantic import Field, model_validator

from manyviews_score.format.records import Record
from manyviews_score.io.places import Place, Stat
from manyviews_score.ledger.counts import Counts, Setup

_BLOCK_BYTES = 2**20


def path_to(lake: Place, output: Place) -> str:
    """The lake's path from the output. It is relative if both are local, so that they can move together."""
    if not (lake.scheme or output.scheme):
        with suppress(ValueError):  # they are on different drives
            return os.path.relpath(lake.path, output.path).replace(os.sep, "/")
    return str(lake)


def lake_at(path: str, output: Place) -> Place:
    """The inverse of path_to."""
    return Place.of(path if "://" in path or output.scheme else posixpath.join(output.path, path))


def _checksum(place: Place) -> str:
    content = hashlib.sha256()
    with place.open() as file:
        while block := file.read(_BLOCK_BYTES):
            content.update(block)
    return content.hexdigest()


class Fingerprint(Record):
    """A file's size, modification time and SHA-256, which show whether it was changed or replaced."""

    size: int
    modified: int | None
    checksum: str

    @classmethod
    def of(cls, place: Place, stat: Stat) -> Self:
        return cls(size=stat.size, modified=stat.modified, checksum=_checksum(place))

    def has_time_of(self, place: Place, stat: Stat) -> bool:
        tolerance = 10**9 if place.scheme else 1  # in ns: S3's HEAD is less precise than its listing
        return self.modified is not None and abs((stat.modified or 0) - self.modified) < tolerance

    def fits(self, place: Place, stat: Stat) -> bool:
        """Whether this is the same file. The checksum is read only if the time differs, as in a copy."""
        return stat.size == self.size and (self.has_time_of(place, stat) or _checksum(place) == self.checksum)


class Entry(Record):
    """What made one result. An entry with only a name records that some job wrote the file."""

    name: str  # the result's path in the output
    lake: str = ""  # the path from the output to the input's lake
    input: str = ""  # the input's path in that lake
    version: str = ""  # of the input
    job: str = ""  # a digest of the bundle and options
    attempt: str = ""  # shared by the commands that carry out one --overwrite
    setup: Setup | None = None
    counts: Counts | None = None
    columns: str = ""  # a digest of a Parquet result's column names and types
    fingerprint: Fingerprint | None = Field(default=None, alias="seal")  # "seal" in stored ledgers
    replaces: "Entry | None" = None  # the old result's entry, until the new result has replaced it

    @model_validator(mode="before")
    @classmethod
    def _from_format_2(cls, fields: Any) -> Any:
        """Format 2 stored absolute paths: `source` for the input, and `root` for its folder or itself."""
        if not isinstance(fields, dict) or "source" not in fields:
            return fields
        source, root = Place.of(fields["source"]), Place.of(fields["root"])
        lake = root if source.within(root) else source.parent
        kept = {key: value for key, value in fields.items() if key not in ("source", "root")}
        return kept | {"lake": str(lake), "input": source.within(lake)}

    def updated(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)
