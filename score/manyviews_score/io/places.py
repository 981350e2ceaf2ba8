"""A file or folder, on this machine, on S3 or on the Hugging Face Hub."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.storage import STORAGES
from manyviews_score.io.storage.base import Stat, Storage
from manyviews_score.io.storage.read_ahead import Stages

__all__ = ["Place", "Stat"]


@dataclass(frozen=True)
class Place:
    scheme: str  # empty for this machine
    path: str

    @classmethod
    def of(cls, location: str | Path) -> "Place":
        scheme, separator, path = str(location).partition("://")
        if not separator:
            return cls("", Path(os.path.abspath(Path(location).expanduser())).as_posix())  # noqa: PTH100
        if not scheme or scheme not in STORAGES:
            raise ManyviewsError(f"Cannot use {scheme}:// locations. Use a local path, s3:// or hf://.")
        return cls(scheme, path.rstrip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "Place":
        return replace(self, path=f"{self.path.rstrip('/')}/{name}") if name else self

    @property
    def _storage(self) -> Storage:
        return STORAGES[self.scheme]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Place":
        return replace(self, path=str(PurePosixPath(self.path).parent))

    @property
    def is_root(self) -> bool:
        """Whether this is a bucket or a mount point, which has no parent folder to write in."""
        return self._storage.is_root(self.path)

    def resolved(self) -> "Place":
        return replace(self, path=self._storage.resolved(self.path))

    def within(self, folder: "Place") -> str | None:
        """The path from that folder to here: empty for the folder itself, and None for a place outside."""
        here, start = f"{self}/", f"{str(folder).rstrip('/')}/"
        return here[len(start) : -1] if here.startswith(start) else None

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._storage.filesystem(self.path)

    def is_folder(self) -> bool:
        return self._storage.info(self.path).type == fs.FileType.Directory

    def stat(self) -> Stat | None:
        """None unless this is a file."""
        info = self._storage.info(self.path)
        return Stat(info.size, info.mtime_ns) if info.is_file else None

    def files(self) -> dict[str, Stat]:
        """Every file under this folder, by its path from here."""
        return self._storage.files(self.path)

    def direct_files(self) -> dict[str, Stat]:
        """The files in this folder and not in those below it, by name."""
        return self._storage.listing(self.path, recursive=False)

    def version(self) -> str:
        """A string that changes whenever the file does."""
        return self._storage.version(self.path)

    def open(self, stages: Stages | None = None) -> pa.NativeFile:
        """A seekable file. The byte ranges that will be read, by default all, may be fetched ahead."""
        return self._storage.open(self.path, stages)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, content: bytes) -> None:
        """Writes the file atomically."""
        self._storage.write(self.path, content)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary local path, from which `receive` can cheaply move a file to near this folder."""
        near = self._storage.scratch_folder(self.path)
        with tempfile.TemporaryDirectory(prefix="manyviews-", dir=near, ignore_cleanup_errors=True) as folder:
            yield Path(folder, "unfinished")

    def receive(self, finished: Path) -> None:
        """Moves a local file to this place atomically."""
        self._storage.receive(self.path, finished)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._storage.delete(self.path)

    def delete_folder(self) -> None:
        self._storage.delete_folder(self.path)
