"""From a location as users type it to the files that it names."""

import glob
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from manyviews_score.errors import ManyviewsError

FORMATS = {
    ".parquet": "parquet", ".pq": "parquet",
    ".csv": "csv", ".tsv": "tsv", ".tab": "tsv",
    ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".arrow": "arrow", ".arrows": "arrow", ".feather": "arrow", ".ipc": "arrow",
}  # fmt: skip
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_NOTES = re.compile(r"(readme|licen[cs]e)(\..*)?|.*\.(md|crc)|(dataset_info|state)\.json", re.IGNORECASE)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def split_name(name: str) -> tuple[str, str | None, str | None]:
    """posts.csv.gz -> (posts, csv, gzip). The format is None for an unknown extension."""
    path = PurePosixPath(name)
    compression = COMPRESSIONS.get(path.suffix.lower())
    path = path.with_suffix("") if compression else path
    kind = FORMATS.get(path.suffix.lower())
    return str(path.with_suffix("") if kind else path), kind, compression


@dataclass(frozen=True)
class SourceFile:
    filesystem: fs.FileSystem
    path: str
    relative: str
    size: int
    modified: int | None

    @property
    def compression(self) -> str | None:
        return split_name(self.relative)[2]

    def open_stream(self) -> pa.NativeFile:
        return self.filesystem.open_input_stream(self.path, self.compression, 2**20)

    def open_seekable(self) -> pa.NativeFile:
        if self.compression:
            return pa.BufferReader(self.open_stream().read_buffer())
        return self.filesystem.open_input_file(self.path)

    @property
    def partition(self) -> dict[str, str | None]:
        """The key=value folders above the file."""
        pairs = (part.split("=", 1) for part in PurePosixPath(self.relative).parent.parts if "=" in part)
        return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


@dataclass(frozen=True)
class Source:
    root: str
    files: list[SourceFile]
    is_single_file: bool
    is_local: bool
    pattern: tuple[str, ...] = ()

    def would_include(self, path: str) -> bool:
        """Whether a file at this path belongs to the folder or glob."""
        if not PurePosixPath(path).is_relative_to(self.root):
            return False
        names = PurePosixPath(path).relative_to(self.root).parts
        hidden = any(name.startswith((".", "_")) and "=" not in name for name in names)
        return not hidden and not _NOTES.fullmatch(names[-1]) and _matches(names, self.pattern)


def _filesystem(location: str) -> tuple[fs.FileSystem, str]:
    scheme, separator, path = location.partition("://")
    if not separator:
        return fs.LocalFileSystem(), Path(os.path.abspath(Path(location).expanduser())).as_posix()  # noqa: PTH100
    if scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if not (region or endpoint):
            region = fs.resolve_s3_region(path.split("/")[0])
        return fs.S3FileSystem(endpoint_override=endpoint, region=region), path.rstrip("/")
    if scheme == "hf":
        from huggingface_hub import HfFileSystem

        return fs.PyFileSystem(fs.FSSpecHandler(HfFileSystem())), path.rstrip("/")
    raise ManyviewsError(f"Cannot read {scheme}:// locations. Use a local path, s3:// or hf://.")


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether the pattern names the file or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return bool(parts) and PurePosixPath(parts[0]).match(pattern[0]) and _matches(parts[1:], pattern[1:])


def _find(location: str) -> Source:
    filesystem, path = _filesystem(location)
    is_local = isinstance(filesystem, fs.LocalFileSystem)

    def source_file(info: fs.FileInfo, root: str) -> SourceFile:
        relative = PurePosixPath(info.path).relative_to(root).as_posix()
        return SourceFile(filesystem, info.path, relative, info.size, info.mtime_ns)

    info = filesystem.get_file_info(path)
    if info.type == fs.FileType.File:
        return Source(path, [source_file(info, str(PurePosixPath(path).parent))], True, is_local)
    parts = PurePosixPath(path).parts
    fixed = len(parts)
    if info.type == fs.FileType.NotFound:
        fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part)), fixed)
        if fixed == len(parts):
            raise ManyviewsError(f"{location} does not exist.")
    root = str(PurePosixPath(*parts[:fixed]))
    found = filesystem.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    source = Source(root, [], False, is_local, parts[fixed:])
    files = [source_file(info, root) for info in found if info.is_file and source.would_include(info.path)]
    if not files:
        raise ManyviewsError(f"There are no tables in {location}.")
    return replace(source, files=sorted(files, key=lambda file: file.relative))


def find_source(location: str | Path) -> Source:
    """A file, folder or glob, local or on s3:// or hf://."""
    try:
        source = _find(str(location))
    except (OSError, pa.ArrowException) as error:
        raise ManyviewsError(f"Cannot read {location}: {error}") from error
    for file in source.files:
        if split_name(file.relative)[1] is None:
            raise ManyviewsError(
                f"Cannot tell the format of {file.path}. Tables end in {', '.join(FORMATS)}, "
                f"then {', '.join(COMPRESSIONS)} if compressed."
                + ("" if source.is_single_file else " Use a glob to leave other files out.")
            )
    return source
