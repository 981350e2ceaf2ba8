"""The ledger's folder, and putting results into the output and taking them out."""

import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from pydantic import ValidationError

from manyviews_score.folders import checksum, digest, work_name
from manyviews_score.io.places import Place
from manyviews_score.io.storage.faults import unless_outage
from manyviews_score.ledger.entries import Entry, Seal

T = TypeVar("T")
U = TypeVar("U")

INSIDE = ".manyviews"
_REQUESTS_AT_ONCE = 32


def map_at(place: Place, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Many small requests: in parallel where each waits for a network."""
    if not place.scheme:
        return list(map(work, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))


def remove_empty_folders(file: Place, top: Place) -> None:
    """Those between a deleted file and the top. S3 has none."""
    with suppress(OSError):  # at the first that is not empty
        while not file.scheme and (file := file.parent).within(top):
            Path(file.path).rmdir()


def _load(place: Place) -> Entry | None:
    with suppress(FileNotFoundError, ValidationError):
        return Entry.model_validate_json(place.read())
    return None


def _can_write(folder: Place) -> bool:
    with unless_outage():
        (folder / "writable").write(b"")
        return True
    return False


@dataclass(frozen=True)
class Ledger:
    """It lies beside the output, because Polars cannot read a folder that holds anything but tables."""

    top: Place  # the output, above its partitions
    folder: Place
    keeps_entries: bool = True

    @classmethod
    def beside(cls, top: Place) -> Self:
        return cls(top, top.parent / work_name(top.name))

    @classmethod
    def inside(cls, top: Place, kind: str | None = None) -> Self:
        """Parquet results describe themselves, so there the folder stays free of entries."""
        return cls(top, top / INSIDE, keeps_entries=kind != "parquet")

    @classmethod
    def of_folder(cls, top: Place, kind: str) -> Self:
        """Inside only where a job cannot write beside the output."""
        if top.is_root or not _can_write(cls.beside(top).folder):
            return cls.inside(top, kind)
        return cls.beside(top)

    def _place_of(self, name: str) -> Place:
        return self.folder / "results" / f"{digest(name)}.json"

    def entries(self) -> dict[str, Entry]:
        folder = self.folder / "results"
        names = [name for name in folder.files() if name.endswith(".json")]
        found = map_at(folder, lambda name: _load(folder / name), names)
        return {entry.name: entry for entry in found if entry}

    def entry(self, name: str) -> Entry | None:
        return _load(self._place_of(name))

    def record(self, entry: Entry) -> None:
        if self.keeps_entries:
            self._place_of(entry.name).write(entry.model_dump_json().encode())

    def publish(self, entry: Entry, finished: Path) -> Entry:
        """After a kill between any two steps, the ledger vouches for whichever file is there."""
        result = self.top / entry.name
        seal = Seal(size=finished.stat().st_size, modified=None, checksum=checksum(finished))
        self.record(entry.but(seal=seal))
        result.receive(finished)
        if stat := result.stat():
            seal = seal.model_copy(update={"modified": stat.modified})
        self.record(entry := entry.but(seal=seal, replaces=None))
        return entry

    def remove(self, name: str) -> None:
        (self.top / name).delete()
        self._place_of(name).delete()
        remove_empty_folders(self.top / name, self.top)

    def work_folder(self, partition: str) -> Place:
        """For checkpoints and half-written results."""
        return self.folder / (f"work-{digest(partition)}" if partition else "work")

    def clear_work(self, partition: str) -> None:
        """A job on the whole output also clears what jobs on its partitions left."""
        names = [] if partition else self.folder.files()
        others = {self.folder / name.partition("/")[0] for name in names if name.startswith("work-")}
        for folder in (self.work_folder(partition), *others):
            folder.delete_folder()

    def begin_overwrite(self, command: str) -> str:
        """The attempt that this command continues, or a new one."""
        folder = self.folder / "overwrites" / command
        attempt = min(folder.files(), default=secrets.token_hex(8))
        (folder / attempt).write(b"")
        return attempt

    def end_overwrite(self, command: str) -> None:
        (self.folder / "overwrites" / command).delete_folder()
