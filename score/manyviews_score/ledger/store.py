"""The ledger's folder, and putting results into the output and taking them out."""

import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from manyviews_score.folders import checksum, digest, work_name
from manyviews_score.io.places import Place
from manyviews_score.io.storage.faults import unless_outage
from manyviews_score.ledger.entries import Entry, Fingerprint

INSIDE = ".manyviews"
_REQUESTS_AT_ONCE = 32


def map_at[T, U](place: Place, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """map() for work that makes small requests to `place`. It runs on threads if the place is remote."""
    if not place.scheme:
        return list(map(work, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))


def remove_empty_folders(file: Place, top: Place) -> None:
    """Removes the empty folders between a deleted file and `top`. S3 has no folders to remove."""
    if file.scheme:
        return
    folder = file.parent
    with suppress(OSError):  # stops at the first folder that is not empty
        while folder.within(top):
            Path(folder.path).rmdir()
            folder = folder.parent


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
    """The folder that holds an output's entries, locks and unfinished work.

    It normally lies beside the output, because Polars cannot read a folder that holds anything but tables.
    """

    top: Place  # the output, above its partitions
    folder: Place
    keeps_entries: bool = True

    @classmethod
    def beside(cls, top: Place) -> Self:
        return cls(top, top.parent / work_name(top.name))

    @classmethod
    def inside(cls, top: Place, kind: str | None = None) -> Self:
        """A ledger inside the output. It stores no entries for Parquet results, whose footers hold them."""
        return cls(top, top / INSIDE, keeps_entries=kind != "parquet")

    @classmethod
    def of_folder(cls, top: Place, kind: str) -> Self:
        """The ledger beside the output folder, or inside it if the job cannot write beside it."""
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
            self._place_of(entry.name).write(entry.model_dump_json(by_alias=True).encode())

    def publish(self, entry: Entry, finished: Path) -> Entry:
        """Moves a finished file into the output, and returns its entry.

        The entry is written first with both the new and the old fingerprint, and again afterwards with only
        the new one. After a kill at any point, the ledger therefore matches whichever file is in place.
        """
        result = self.top / entry.name
        fingerprint = Fingerprint(size=finished.stat().st_size, modified=None, checksum=checksum(finished))
        self.record(entry.updated(fingerprint=fingerprint))
        result.receive(finished)
        if stat := result.stat():
            fingerprint = fingerprint.model_copy(update={"modified": stat.modified})
        entry = entry.updated(fingerprint=fingerprint, replaces=None)
        self.record(entry)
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
        """The attempt id of an --overwrite: that of an unfinished run of this command, or a new one."""
        folder = self.folder / "overwrites" / command
        attempt = min(folder.files(), default=secrets.token_hex(8))
        (folder / attempt).write(b"")
        return attempt

    def end_overwrite(self, command: str) -> None:
        (self.folder / "overwrites" / command).delete_folder()
