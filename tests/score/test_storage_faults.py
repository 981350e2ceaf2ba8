"""Whether an error is a file's fault or the storage's."""

import errno
import socket
import zipfile
from pathlib import Path

import pytest
from stores import (
    numbers,
    parquet,
    put,
    table_at,
)

from manyviews_score.errors import BadFileError, ManyviewsError, needs_extra
from manyviews_score.io.places import Place
from manyviews_score.io.sources import find_source, wrap_file_errors
from manyviews_score.io.storage.faults import is_outage


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet", "a.arrow", "a.xlsx"])
def test_an_archived_object_is_that_files_fault(server, name):
    place = put(server, name, bytes(1000), StorageClass="GLACIER")
    with pytest.raises(BadFileError, match=f"{name}: It is archived") as raised:
        list(table_at(place).windows(10))
    assert not is_outage(raised.value)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
@pytest.mark.parametrize(
    "failure",
    [
        (503, "SlowDown"),
        (500, "InternalError"),
        (400, "ExpiredToken"),
        (403, "InvalidAccessKeyId"),
        (403, "SignatureDoesNotMatch"),
        (403, "RequestTimeTooSkewed"),
    ],
    ids=lambda failure: failure[1],
)
def test_failing_storage_or_credentials_are_no_files_fault(server, name, failure):
    table = table_at(put(server, name, parquet(numbers(1, 1)) if "parquet" in name else b"text\n" * 200))
    for healthy in range(4 if "parquet" in name else 2):  # from each HEAD and each GET on
        server.requests.clear()
        server.failure = lambda *_, healthy=healthy: len(server.requests) >= healthy and failure
        with pytest.raises(OSError, match=name) as raised:
            list(table.windows(10))
        assert is_outage(raised.value)


def test_an_outage_while_looking_for_a_log_is_not_passed_over(server):
    put(server, "lake/data/a.csv")
    server.failure = lambda method, key: "metadata" in key and (503, "SlowDown")
    with pytest.raises(OSError, match="lake/data") as raised:
        find_source("s3://posts/lake/data")
    assert is_outage(raised.value)


def os_error(name):
    return OSError(getattr(errno, name), name)


@pytest.mark.parametrize(
    "error",
    [
        *map(os_error, ["EIO", "EMFILE", "ENFILE", "ENOMEM", "ESTALE", "ENOTCONN", "EHOSTDOWN", "ETIMEDOUT"]),
        *map(os_error, ["ENODEV", "EHOSTUNREACH", "ENETDOWN", "ECONNRESET", "ENOSPC", "EAGAIN"]),
        ModuleNotFoundError("No module named '_zstd'", name="_zstd"),
        MemoryError(),
        socket.gaierror(socket.EAI_AGAIN, "No name server"),
        RuntimeError("can't start new thread"),
    ],
    ids=repr,
)
def test_a_broken_machine_is_never_blamed_on_a_file(error):
    def wrapped_by_a_library():
        try:
            raise error
        except Exception:
            raise zipfile.BadZipFile("File is not a zip file")  # noqa: B904

    def blamed_twice():
        with wrap_file_errors("inner"), needs_extra("train"):
            raise error

    for fail in (wrapped_by_a_library, blamed_twice):
        with pytest.raises(OSError) as raised, wrap_file_errors("a.csv"):
            fail()
        assert is_outage(raised.value)


@pytest.mark.parametrize(
    "error",
    [
        *map(os_error, ["ENOENT", "EACCES", "EISDIR", "ELOOP"]),
        OSError("Invalid gzip header"),
        ManyviewsError("The header repeats 'AWS Error SLOW_DOWN'."),
    ],
    ids=repr,
)
def test_a_files_own_fault_is_blamed_on_it(error):
    with pytest.raises(BadFileError, match=r"a\.csv"), wrap_file_errors("a.csv"):
        raise error


def test_a_broken_mount_is_not_taken_for_a_missing_file(tmp_path, monkeypatch):
    def disconnected(*_, **__):
        raise os_error("ENOTCONN")

    (tmp_path / "a").touch()
    folder = Place.of(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", disconnected)
        for call in (folder.files, (folder / "a").version):
            with pytest.raises(OSError, match="ENOTCONN"):
                call()
