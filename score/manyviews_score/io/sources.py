"""From a location as users type it to the files that it names."""

import errno
import glob
import lzma
import os
import re
import select
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from manyviews_score.errors import BadFileError, ManyviewsError
from manyviews_score.folders import NO_ROOM
from manyviews_score.io.places import Place, Stat
from manyviews_score.io.storage.faults import is_archived, is_outage, unless_outage
from manyviews_score.io.storage.read_ahead import Stages
from manyviews_score.options import FileFormat

Locations = str | Path | Sequence[str | Path]

FORMATS: dict[str, FileFormat] = {
    ".parquet": "parquet", ".pq": "parquet",
    ".csv": "csv", ".tsv": "tsv", ".tab": "tsv",
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json",
    ".arrow": "arrow", ".arrows": "arrow", ".feather": "arrow", ".ipc": "arrow",
    ".xlsx": "xlsx",
}  # fmt: skip
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
# Files that lie beside tables and are not data: documentation, checksums, metadata and Excel's lock files.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e)(\..*)?|.*\.(md|crc)|(dataset_info|state)\.json|~\$.*", re.IGNORECASE
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These table formats keep deleted and replaced files in their folders. Only their logs say which are live.
_LOGGED_TABLES = {
    "a Delta": re.compile(r"(^|/)_delta_log/"),
    "a Hudi": re.compile(r"(^|/)\.hoodie(/|_partition_metadata)"),
    "an Iceberg": re.compile(r"(^|/)metadata/([^/]*\.metadata\.json(\.gz)?|snap-[^/]*\.avro)$"),
}
_BLOCK_BYTES, _PAUSE_SECONDS = 2**20, 0.05
_OUTPUT_FAULTS = *NO_ROOM, errno.EPIPE, errno.EROFS
_LARGEST_ZSTD_WINDOW = 31  # Reddit's dumps need it


@contextmanager
def wrap_file_errors(name: object) -> Iterator[None]:
    """Re-raises any error in the block as a BadFileError whose message starts with `name`.

    An outage becomes an OSError instead, and a failure to write the output passes unchanged, since neither is
    the file's fault. It catches Exception because the readers' libraries share no narrower class.
    """
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as error:
        if getattr(error, "errno", None) in _OUTPUT_FAULTS:
            raise
        if is_archived(error):
            raise BadFileError(f"{name}: It is archived. Restore it on S3, or leave it out.") from error
        kind = OSError if is_outage(error) else BadFileError
        raise kind(f"{name}: {str(error) or type(error).__name__}") from error


def split_name(name: str) -> tuple[str, FileFormat | None, str | None]:
    """posts.csv.gz -> (posts, csv, gzip). The format is None for an unknown extension."""
    path = PurePosixPath(name)
    compression = COMPRESSIONS.get(path.suffix.lower())
    path = path.with_suffix("") if compression else path
    kind = FORMATS.get(path.suffix.lower())
    return str(path.with_suffix("") if kind else path), kind, compression


def is_passed_over(relative: str) -> bool:
    """Whether a file in an input folder is skipped: it is hidden, in a hidden folder, or not data."""
    names = relative.split("/")
    hidden = any(name.startswith(".") or (name.startswith("_") and "=" not in name) for name in names)
    return hidden or bool(_NOT_DATA.fullmatch(names[-1]))


def above_partitions(folder: Place) -> Place:
    """The folder without the key=value names at its end."""
    while "=" in folder.name and not folder.is_root:
        folder = folder.parent
    return folder


@dataclass(frozen=True)
class SourceFile:
    place: Place
    relative: str  # its path from the folder above its partitions
    stat: Stat
    is_piped = False

    def __str__(self) -> str:
        return str(self.place)

    @property
    def compression(self) -> str | None:
        return split_name(self.relative)[2]

    def decompressed(self, raw: pa.NativeFile) -> Any:
        if self.compression == "zstd":
            from compression import zstd  # late, since `make bench-gpu` also runs under Python 3.12

            return zstd.ZstdFile(
                raw, options={zstd.DecompressionParameter.window_log_max: _LARGEST_ZSTD_WINDOW}
            )
        return lzma.LZMAFile(raw) if self.compression == "xz" else pa.input_stream(raw, self.compression)

    def open_stream(self) -> Any:
        return self.decompressed(pa.input_stream(self.place.open(), None, _BLOCK_BYTES))

    def open_seekable(self, stages: Stages | None = None) -> pa.NativeFile:
        if self.compression:
            return pa.BufferReader(self.open_stream().read())
        return self.place.open(stages)

    def blocks(self) -> Iterator[bytes]:
        with self.open_stream() as stream:
            yield from iter(partial(stream.read, _BLOCK_BYTES), b"")

    @property
    def partition(self) -> dict[str, str | None]:
        """The key=value folders above the file."""
        pairs = (part.split("=", 1) for part in PurePosixPath(self.relative).parent.parts if "=" in part)
        return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _has_more_soon(pipe: Any) -> bool:
    """Whether the pipe becomes readable within a short pause. Only POSIX can poll a pipe."""
    return os.name == "posix" and bool(select.select([pipe], [], [], _PAUSE_SECONDS)[0])


@dataclass(frozen=True)
class StandardInput(SourceFile):
    """Standard input. With an empty place it is the pipe, which can be read only once; otherwise a copy."""

    @property
    def is_piped(self) -> bool:  # type: ignore[override]
        return not self.place.path

    def __str__(self) -> str:
        return "Standard input"

    def open_stream(self) -> Any:
        return sys.stdin.buffer if self.is_piped else super().open_stream()

    def blocks(self) -> Iterator[bytes]:
        """A block ends where the writer pauses, so that a slow stream gets its scores at once."""
        if not self.is_piped:
            yield from super().blocks()
            return
        pipe = self.open_stream()
        while block := pipe.read1(_BLOCK_BYTES):
            while len(block) < _BLOCK_BYTES and _has_more_soon(pipe):
                if not (more := pipe.read1(_BLOCK_BYTES)):
                    break
                block += more
            yield block


@dataclass(frozen=True)
class Source:
    """One location (a file, folder or glob) and the tables that it names."""

    root: Place
    files: list[SourceFile]
    is_single_file: bool
    pattern: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # the files under the root that are passed over

    @property
    def folder(self) -> Place:
        return self.root.parent if self.is_single_file else self.root

    def would_include(self, place: Place) -> bool:
        """Whether a file there belongs to the folder or glob."""
        relative = place.within(self.root)
        if not relative or is_passed_over(relative):
            return False
        return _matches(relative.split("/"), self.pattern)


def _matches(parts: list[str], pattern: tuple[str, ...]) -> bool:
    """Whether the pattern names the file or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and PurePosixPath(parts[0]).match(pattern[0]) and _matches(parts[1:], pattern[1:])


def _visible_files(folder: Place) -> list[str]:
    with unless_outage():  # permission to read an input may not extend to the folders beside it
        return [f"{folder}/{name}" for name in folder.files()] if folder.is_folder() else []
    return []


def _refuse_logged_tables(source: Source) -> None:
    """Refuses files of a Delta, Hudi or Iceberg table, even if the location excludes the table's log."""
    top = above_partitions(source.root)
    logs = [top / "_delta_log", top / ".hoodie"]
    if top.name == "data":  # Iceberg keeps data/ and metadata/ side by side
        logs.append(top.parent / "metadata")
    paths = [path for log in logs if log.within(source.root) is None for path in _visible_files(log)]
    paths += [f"{source.root}/{name}" for name in source.others] + [str(file) for file in source.files]
    for kind, sign in _LOGGED_TABLES.items():
        table_folders = {path[: found.start()] for path in paths if (found := sign.search(path))}
        for table in table_folders:
            if any(str(file).startswith(f"{table}/") for file in source.files):
                raise ManyviewsError(
                    f"{PurePosixPath(table).name} is {kind} table, whose files also hold deleted rows. "
                    "Export its current rows as plain Parquet, and name that."
                )


def _find(place: Place) -> Source:
    if stat := place.stat():
        return Source(place, [SourceFile(place, place.name, stat)], True)
    parts = PurePosixPath(place.path).parts
    fixed = len(parts)  # the number of leading parts without a wildcard
    if not place.is_folder():
        fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part)), fixed)
        if fixed == len(parts):
            raise ManyviewsError("It does not exist.")
    root = replace(place, path=str(PurePosixPath(*parts[:fixed])))
    source = Source(root, files=[], is_single_file=False, pattern=parts[fixed:])
    found, top = root.files(), above_partitions(root)
    wanted = {name: root / name for name in sorted(found) if source.would_include(root / name)}
    if not wanted:
        raise ManyviewsError("There are no tables in it.")
    files = [SourceFile(file, str(file.within(top)), found[name]) for name, file in wanted.items()]
    source = replace(source, files=files, others=tuple(found.keys() - wanted.keys()))
    _refuse_logged_tables(source)
    return source


def find_source(location: str | Path) -> Source:
    """A file, folder or glob, local or on s3:// or hf://."""
    with wrap_file_errors(location):
        return _find(Place.of(location))


def as_list(locations: Locations) -> list[str | Path]:
    return [locations] if isinstance(locations, str | Path) else list(locations)


def distinct_files(sources: Sequence[Source]) -> list[SourceFile]:
    """The sources' files, each once. Of several paths to a file, the one with most partitions is kept."""
    if len(sources) == 1:
        return sources[0].files
    files: dict[Place, SourceFile] = {}
    for file in (file for source in sources for file in source.files):
        real = file.place.resolved()
        if real not in files or len(file.partition) > len(files[real].partition):
            files[real] = file
    return list(files.values())


def find_sources(locations: Locations) -> list[Source]:
    sources = [find_source(location) for location in dict.fromkeys(as_list(locations))]
    if not sources:
        raise ManyviewsError("The list of locations is empty.")
    return sources


def find_files(locations: Locations) -> list[SourceFile]:
    """The files at one location or several."""
    return distinct_files(find_sources(locations))
