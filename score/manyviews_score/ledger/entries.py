"""The account of an output: for each result, which input and job it came from.

It lies beside the output, because Polars cannot read a folder that holds anything but tables.
"""

import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from manyviews_score.folders import checksum, digest, work_name
from manyviews_score.format.records import R, Record
from manyviews_score.io.places import Place, Stat
from manyviews_score.ledger.counts import Counts, Setup

T = TypeVar("T")
U = TypeVar("U")

_REQUESTS_AT_ONCE = 32


def map_at(place: Place, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Many small requests: in parallel where each waits for a network."""
    if not place.scheme:
        return list(map(work, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))


def load(kind: type[R], place: Place) -> R | None:
    with suppress(FileNotFoundError, ValidationError):
        return kind.model_validate_json(place.read())
    return None


class Seal(Record):
    """Tells a result from anything else that may be put in its place."""

    size: int
    modified: int | None
    checksum: str

    def fits(self, place: Place, stat: Stat) -> bool:
        # S3 lists a finer time than it gives for one object.
        tolerance = 10**9 if place.scheme else 1
        if stat.size != self.size or abs((stat.modified or 0) - (self.modified or 0)) < tolerance:
            return stat.size == self.size
        with place.filesystem.open_input_stream(place.path, None) as file:  # a copy has a new time
            return hashlib.file_digest(file, "sha256").hexdigest() == self.checksum


class Entry(Record):
    """Written before its result is published, and again after. Until then `counts` is null."""

    name: str
    source: str
    root: str
    job: str  # a digest of the bundle and options
    attempt: str = ""  # shared by the runs that carry out one --overwrite
    version: str = ""  # of the source
    setup: Setup | None = None
    counts: Counts | None = None
    seal: Seal | None = None  # null where the source was empty and so has no result


@dataclass(frozen=True)
class Ledger:
    top: Place

    @property
    def folder(self) -> Place:
        return self.top / ".manyviews" if self.top.is_root else self.top.parent / work_name(self.top.name)

    def _place_of(self, name: str) -> Place:
        return self.folder / "results" / f"{digest(name)}.json"

    def entries(self) -> dict[str, Entry]:
        folder = self.folder / "results"
        names = [name for name in folder.files() if name.endswith(".json")]
        found = map_at(folder, lambda name: load(Entry, folder / name), names)
        return {entry.name: entry for entry in found if entry}

    def entry(self, name: str) -> Entry | None:
        return load(Entry, self._place_of(name))

    def record(self, entry: Entry) -> None:
        self._place_of(entry.name).write(entry.model_dump_json().encode())

    def publish(self, entry: Entry, finished: Path | None) -> Entry:
        """A kill between any two steps leaves an entry that claims the file, and vouches for nothing."""
        result, seal = self.top / entry.name, None
        self.record(entry.model_copy(update={"counts": None}))
        if finished is None:
            result.delete()
        else:
            size, content = finished.stat().st_size, checksum(finished)
            result.receive(finished)
            stat = result.stat()
            seal = Seal(size=size, modified=stat.modified if stat else None, checksum=content)
        self.record(entry := entry.model_copy(update={"seal": seal}))
        return entry

    def remove(self, name: str) -> None:
        (result := self.top / name).delete()
        self._place_of(name).delete()
        with suppress(OSError):  # up to the first folder that is not empty
            while not result.scheme and (result := result.parent) != self.top:
                Path(result.path).rmdir()
