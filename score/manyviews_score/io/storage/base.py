"""What every storage does, through pyarrow's one interface to file systems."""

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs

from manyviews_score.io.storage.read_ahead import Stages


class Stat(NamedTuple):
    size: int
    modified: int | None  # nanoseconds


class Storage(ABC):
    """Each method takes a path without its scheme. A subclass overrides only what differs for it."""

    @abstractmethod
    def filesystem(self, path: str) -> fs.FileSystem: ...

    @abstractmethod
    def version(self, path: str) -> str:
        """A string that changes whenever the file does. Ledgers store it, so its form must not change."""

    def is_root(self, path: str) -> bool:
        return "/" not in path

    def resolved(self, path: str) -> str:
        return path

    def info(self, path: str) -> fs.FileInfo:
        return self.filesystem(path).get_file_info(path)

    def listing(self, path: str, recursive: bool) -> dict[str, Stat]:
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return {
            info.path[len(path.rstrip("/")) + 1 :]: Stat(info.size, info.mtime_ns)
            for info in self.filesystem(path).get_file_info(selector)
            if info.is_file
        }

    def files(self, path: str) -> dict[str, Stat]:
        return self.listing(path, recursive=True)

    def open(self, path: str, stages: Stages | None) -> pa.NativeFile:
        return self.filesystem(path).open_input_file(path)

    def write(self, path: str, content: bytes) -> None:
        with self.filesystem(path).open_output_stream(path, compression=None) as file:
            file.write(content)

    def scratch_folder(self, path: str) -> str | None:
        """Where to write files that are bound for this folder. None is the system's temporary folder."""
        return None

    def receive(self, path: str, finished: Path) -> None:
        # One native call, so that a Python exception cannot interrupt it and leave a partial object.
        fs.copy_files(str(finished), path, fs.LocalFileSystem(), self.filesystem(path))

    def delete(self, path: str) -> None:
        self.filesystem(path).delete_file(path)

    def delete_folder(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem(path).delete_dir(path)
