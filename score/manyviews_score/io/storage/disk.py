"""This machine's disks and mounts, which have links and need a rename to make a file appear whole."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pyarrow import fs

from manyviews_score.folders import digest, flush_to_disk, remove, whole_file
from manyviews_score.io.storage.base import Stat, Storage
from manyviews_score.io.storage.faults import unless_outage


def _stat(path: str) -> Stat | None:
    with unless_outage():
        found = Path(path).stat()
        return Stat(found.st_size, found.st_mtime_ns)
    return None


def _walk(folder: str, above: frozenset[str]) -> Iterator[tuple[str, Stat]]:
    """Lists files recursively, following links. `above` holds the ancestors' real paths, to stop at cycles.

    A broken link is listed with size 0, so that the job can report it.
    """
    if (real := os.path.realpath(folder)) in above:
        return
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if _is_folder(entry):
                yield from ((f"{entry.name}/{n}", stat) for n, stat in _walk(entry.path, above | {real}))
            elif (stat := _stat(entry.path)) or os.path.lexists(entry):
                yield entry.name, stat or Stat(0, None)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with unless_outage():
        return entry.is_dir()
    return False


def _move_across_devices(finished: Path, target: Path, staging: Path) -> None:
    # A random name keeps this copy apart from another process's unfinished one.
    copy = staging / secrets.token_hex(4)
    staging.mkdir(exist_ok=True)
    try:
        shutil.copyfile(finished, copy)
        flush_to_disk(copy)
        copy.replace(target)
    finally:
        remove(staging)
    finished.unlink()


class Disk(Storage):
    def filesystem(self, path: str) -> fs.FileSystem:
        return fs.LocalFileSystem()

    def version(self, path: str) -> str:
        if (stat := _stat(path)) is None:
            raise FileNotFoundError("It is gone, or is a broken link.")
        return f"{stat.size}-{stat.modified}"

    def is_root(self, path: str) -> bool:
        return os.path.ismount(path)

    def resolved(self, path: str) -> str:
        return Path(os.path.realpath(path)).as_posix()

    def files(self, path: str) -> dict[str, Stat]:
        return dict(_walk(path, frozenset()))

    def write(self, path: str, content: bytes) -> None:
        if content:
            with whole_file(Path(path)) as temporary:
                temporary.write_bytes(content)
                flush_to_disk(temporary)
        else:  # an empty file is whole as soon as it exists
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(b"")

    def scratch_folder(self, path: str) -> str:
        Path(path).mkdir(parents=True, exist_ok=True)
        return path

    def receive(self, path: str, finished: Path) -> None:
        target = Path(path)
        staging = target.with_name(f".{digest(target.name)}.receiving")
        remove(staging)  # what a kill left
        flush_to_disk(finished)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            finished.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:  # a bind mount cannot be detected before the rename fails
                raise
            _move_across_devices(finished, target, staging)

    def delete_folder(self, path: str) -> None:
        remove(Path(path))
