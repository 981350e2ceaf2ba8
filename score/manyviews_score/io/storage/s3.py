"""S3, where each request is slow and a grant may cover one prefix only."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial

import pyarrow as pa
from pyarrow import fs

from manyviews_score.io.storage.base import Storage
from manyviews_score.io.storage.faults import is_denied, is_garbled, unless_outage
from manyviews_score.io.storage.read_ahead import ReadAhead, Stages

S3_SETTINGS = (
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_MAX_ATTEMPTS",
)
_ATTEMPTS, _CONNECT_SECONDS, _REQUEST_SECONDS = 8, 10, 60
_ERROR_BYTES = 2**14  # room for any error that S3 answers with


@cache
def _connect(
    bucket: str, s3_endpoint: str, endpoint: str, region: str, default_region: str, attempts: str
) -> fs.FileSystem:
    endpoint, region = s3_endpoint or endpoint, region or default_region
    if not endpoint:
        with suppress(OSError):  # pyarrow follows no redirect, so look up the bucket's region
            region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        endpoint_override=endpoint or None,
        region=region or None,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_REQUEST_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(int(attempts or _ATTEMPTS)),
        allow_delayed_open=True,  # a small file is one PUT, and not a multipart upload
    )


class S3(Storage):
    """pyarrow starts most calls with a HEAD of the bare key. A grant on `lake/*` denies that for `lake`, and
    S3 may deny it for a missing key too. So a denial is checked against listings, which the grant allows.
    """

    def filesystem(self, path: str) -> fs.FileSystem:
        return _connect(path.partition("/")[0], *(os.environ.get(name, "") for name in S3_SETTINGS))

    def version(self, path: str) -> str:
        with self._object(path) as file:  # S3's times are whole seconds
            return file.metadata()["ETag"].decode()

    def _listed_info(self, path: str) -> fs.FileInfo:
        """Finds what is at the path by listing, without a HEAD. Raises if the path lies outside the grant."""
        with suppress(FileNotFoundError):
            self.filesystem(path).get_file_info(fs.FileSelector(path))
            return fs.FileInfo(path, fs.FileType.Directory)
        folder, _, name = path.rpartition("/")
        with unless_outage():  # the granted prefix's own parent cannot be listed
            if folder and (stat := self.listing(folder, recursive=False).get(name)):
                return fs.FileInfo(path, fs.FileType.File, size=stat.size, mtime_ns=stat.modified)
        return fs.FileInfo(path, fs.FileType.NotFound)

    def info(self, path: str) -> fs.FileInfo:
        try:
            return super().info(path)
        except OSError as error:
            if not is_denied(error):
                raise
        return self._listed_info(path)

    @contextmanager
    def _telling_missing_from_denied(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_denied(error) and not self._listed_info(path).is_file:
                raise FileNotFoundError(f"s3://{path} does not exist.") from None
            raise

    def _object(self, path: str) -> pa.NativeFile:
        with self._telling_missing_from_denied(path):
            return self.filesystem(path).open_input_file(path)

    def _get(self, path: str, file: pa.NativeFile, size: int, offset: int) -> bytes:
        try:
            return file.read_at(size, offset)
        except OSError as error:
            if not (is_denied(error) or is_garbled(error)):
                raise
            failure = error
        # pyarrow parses a GET's error from the buffer that was meant for the content. Unless that is large
        # and zeroed, an archived object or a bad key looks like a plain denial, so ask again with such a one.
        self._object(path).readinto(bytearray(_ERROR_BYTES))
        raise failure

    def open(self, path: str, stages: Stages | None) -> pa.NativeFile:
        file = self._object(path)  # never closed: requests under way may outlive the reader
        return pa.PythonFile(ReadAhead(partial(self._get, path, file), file.size(), stages), mode="r")

    def delete(self, path: str) -> None:
        with self._telling_missing_from_denied(path):
            super().delete(path)

    def delete_folder(self, path: str) -> None:
        try:
            super().delete_folder(path)
        except OSError as error:
            if not is_denied(error):
                raise
            for name in self.files(path):
                with suppress(FileNotFoundError):
                    self.delete(f"{path}/{name}")
