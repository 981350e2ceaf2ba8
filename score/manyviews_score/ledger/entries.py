"""What is known of one result: the input and job that made it, and how to recognise it."""

import hashlib
import os
import posixpath
from contextlib import suppress
from typing import Any, Self

from pydantic import model_validator

from manyviews_score.format.records import Record
from manyviews_score.io.places import Place, Stat
from manyviews_score.ledger.counts import Counts, Setup

_BLOCK_BYTES = 2**20


def path_to(lake: Place, output: Place) -> str:
    """Relative where both are on this machine, so that they can move together."""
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


class Seal(Record):
    """Tells a result from anything else that may be put in its place."""

    size: int
    modified: int | None
    checksum: str

    @classmethod
    def of(cls, place: Place, stat: Stat) -> Self:
        return cls(size=stat.size, modified=stat.modified, checksum=_checksum(place))

    def has_time_of(self, place: Place, stat: Stat) -> bool:
        tolerance = 10**9 if place.scheme else 1  # S3 lists a finer time than it gives for one object
        return self.modified is not None and abs((stat.modified or 0) - self.modified) < tolerance

    def fits(self, place: Place, stat: Stat) -> bool:
        """By size and time, or by content where the time differs, as a copy's does."""
        return stat.size == self.size and (self.has_time_of(place, stat) or _checksum(place) == self.checksum)


class Entry(Record):
    """With a name alone, it says only that some job wrote the file."""

    name: str  # the result's path in the output
    lake: str = ""  # the path from the output to the input's lake
    input: str = ""  # the input's path in that lake
    version: str = ""  # of the input
    job: str = ""  # a digest of the bundle and options
    attempt: str = ""  # shared by the commands that carry out one --overwrite
    setup: Setup | None = None
    counts: Counts | None = None
    columns: str = ""  # a digest of a Parquet result's column names and types
    seal: Seal | None = None
    replaces: "Entry | None" = None  # only while the new result is being put in the old one's place

    @model_validator(mode="before")
    @classmethod
    def _from_format_2(cls, fields: Any) -> Any:
        """It had the absolute paths of the input, and of its folder or else of itself again."""
        if not isinstance(fields, dict) or "source" not in fields:
            return fields
        source, root = Place.of(fields["source"]), Place.of(fields["root"])
        lake = root if source.within(root) else source.parent
        kept = {key: value for key, value in fields.items() if key not in ("source", "root")}
        return kept | {"lake": str(lake), "input": source.within(lake)}

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
