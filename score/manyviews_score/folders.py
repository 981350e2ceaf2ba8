"""Folders that appear whole or not at all, and their checksums."""

import ctypes
import errno
import hashlib
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from manyviews_score.errors import ManyviewsError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def digest(value: object) -> str:
    """A short stable name for JSON-like data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def checksums(folder: Path) -> dict[str, str]:
    return {name: checksum(folder / name) for name in files_in(folder)}


def verify_files(folder: Path, expected: Mapping[str, str], names: Iterable[str]) -> None:
    for name in names:
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise ManyviewsError(f"{folder} is refused: {name} lies outside the folder.")
        if not path.is_file():
            raise ManyviewsError(f"{folder} is damaged: {name} is missing.")
        if checksum(path) != expected.get(name):
            raise ManyviewsError(f"{folder} is damaged: {name} has the wrong checksum.")


def flush_to_disk(path: Path) -> None:
    for file in [path] if path.is_file() else [path / name for name in files_in(path)]:
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Reports a full disk as an OSError. safetensors, Polars and torch each raise another type for it."""
    try:
        yield
    except Exception as error:
        causes = f"{error} {error.__context__}"
        if code := next((code for code in NO_ROOM if os.strerror(code) in causes), None):
            raise OSError(code, f"Cannot write {path}: {os.strerror(code)}") from error
        raise


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a temporary name, and give it the real one only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with _writing(path):
            yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def work_name(name: str) -> str:
    """The name of the hidden working folder beside a result."""
    return f".{name}.manyviews"


@contextmanager
def locked(lock: Path, target: object) -> Iterator[None]:
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout as error:
        raise ManyviewsError(f"Another manyviews job is writing {target}.") from error
    with held:
        yield


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """A hidden folder beside the target for unfinished work, held by one process at a time."""
    target = target.resolve()
    folder = target.with_name(work_name(target.name))
    with locked(folder / "lock", target):
        if (folder / "previous").exists() and not target.exists():
            (folder / "previous").rename(target)  # a kill came between the two renames of publish()
        yield folder


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two paths atomically with Linux's renameat2. False where that is unavailable or fails."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and not swap(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE)


def publish(staged: Path, target: Path) -> None:
    """Move a finished folder from a workspace into place."""
    target = target.resolve()
    flush_to_disk(staged)
    previous = staged.with_name("previous")
    if not target.is_dir():
        staged.replace(target)
    elif _exchange(staged, target):
        remove(staged)
    else:
        remove(previous)
        target.rename(previous)
        staged.rename(target)
        remove(previous)


@contextmanager
def staged_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces the target if the block finishes."""
    with workspace(target) as work:
        staged = work / "staged"
        remove(staged)
        staged.mkdir()
        try:
            with _writing(target):
                yield staged
            publish(staged, target)
        finally:
            remove(staged)
        # The lock goes last, so that nothing is deleted once another job may have begun.
        for leftover in (path for path in work.iterdir() if path.is_dir()):
            remove(leftover)
        with suppress(OSError):
            (work / "lock").unlink()
            work.rmdir()
