"""Places on a disk and on S3: the requests they make, the rights they need, and whose fault an error is."""

import errno
import gzip
import io
import os
import pickle
import socket
import subprocess
import sys
import zipfile
from datetime import datetime
from pathlib import Path
from threading import Barrier

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyviews_score.errors import BadFileError, ManyviewsError, needs_extra
from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source, wrap_file_errors
from manyviews_score.io.storage import read_ahead, s3
from manyviews_score.io.storage.faults import is_outage
from manyviews_score.io.tables import TableFile, read_whole
from manyviews_score.options import TableFormat

MIB = 2**20
either_answer_for_missing_keys = pytest.mark.parametrize("hides_missing", [False, True])


@pytest.fixture
def server(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    return s3_server


@pytest.fixture(params=["disk", "s3"])
def top(request, tmp_path):
    if request.param == "disk":
        return Place.of(tmp_path / "top")
    request.getfixturevalue("server")
    return Place.of("s3://posts/top")


def put(server, key, content=b"text\na\n", **options):
    server.client.put_object(Bucket="posts", Key=key, Body=content, **options)
    return Place.of(f"s3://posts/{key}")


def table_at(place, keeps_all=True):
    return TableFile(find_source(str(place)).files[0], TableFormat(), Needs("text", keeps_all=keeps_all))


def parquet(frame, **options):
    pq.write_table(frame, content := io.BytesIO(), **options)
    return content.getvalue()


def numbers(columns, mib):
    """Random, so that the file is as large as the table."""
    values = np.random.default_rng(0).random((columns, mib * MIB // 8 // columns))
    return pa.table(list(values), ["text", *map(str, range(1, columns))])


def fetched(server):
    return [seen.size for seen in server.requests if seen.method == "GET"]


def check_writing_listing_and_deleting(top):
    assert (top.stat(), top.is_folder(), top.files(), top.direct_files()) == (None, False, {}, {})
    file = top / "a"
    file.write(b"1")
    first = file.version()
    with top.scratch() as path:
        path.write_bytes(b"22")
        file.receive(path)
    (top / "day=1/empty").write(b"")
    assert (file.read(), file.stat().size, file.is_folder(), top.is_folder()) == (b"22", 2, False, True)
    assert file.version() != first
    assert (sorted(top.files()), list(top.direct_files())) == (["a", "day=1/empty"], ["a"])
    assert {pickle.loads(pickle.dumps(file)), file} == {file}
    for _ in range(2):  # what is gone already is no error
        file.delete()
        (top / "day=1").delete_folder()
    assert top.files() == {}
    for call in (file.read, file.version):
        with pytest.raises(FileNotFoundError):
            call()


def test_every_storage_keeps_the_same_promises(top):
    check_writing_listing_and_deleting(top)
    assert not (top / "day=1").is_folder()


def test_versions_keep_the_form_that_ledgers_hold(server, tmp_path):
    (path := tmp_path / "a").write_bytes(b"abc")
    os.utime(path, ns=(0, 5 * 10**9))
    assert Place.of(path).version() == "3-5000000000"
    assert put(server, "a", b"abc").version() == '"900150983cd24fb0d6963f7d28e17f72"'


def test_a_listing_follows_links_and_names_broken_ones(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a").touch()
    for name, target in {"linked": "real", "real/up": "..", "broken": "gone", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    assert sorted(Place.of(tmp_path).files()) == ["broken", "linked/a", "loop", "real/a"]


def test_a_bucket_is_asked_for_its_own_region(monkeypatch):
    monkeypatch.setattr(s3.fs, "resolve_s3_region", lambda bucket: "eu-west-1")
    monkeypatch.setattr(s3.fs, "S3FileSystem", dict)
    settings = s3._connect.__wrapped__("posts", "", "", "us-east-1", "", "")
    assert (settings["region"], settings["retry_strategy"].max_attempts) == ("eu-west-1", 8)


# Reading


@pytest.mark.parametrize(
    ("columns", "group_rows", "most"), [(2, 5000, 6), (2, None, 8), (40, 500, 6), (40, None, 16)]
)
def test_parquet_is_fetched_once_in_few_requests(server, columns, group_rows, most):
    frame = numbers(columns, 24)
    content = parquet(frame, row_group_size=group_rows or len(frame), use_dictionary=False)
    assert pa.concat_tables(table_at(put(server, "a.parquet", content)).windows(8192)).equals(frame)
    assert len(fetched(server)) <= most
    assert sum(fetched(server)) < len(content) + MIB


def test_requests_are_made_side_by_side(server):
    place, together = put(server, "a", bytes(3 * MIB)), Barrier(3, timeout=10)
    with place.open([[range(at * MIB, at * MIB + 9) for at in range(3)]]) as ahead:
        server.failure = lambda *_: together.wait() < 0  # it answers only once three are waiting
        assert ahead.read(9) == bytes(9)
    assert not together.broken


@pytest.mark.slow
@pytest.mark.parametrize("group_rows", [20_000, None])
def test_only_what_is_asked_for_is_fetched(server, group_rows):
    frame = numbers(3, 36)
    place = put(server, "a.parquet", parquet(frame, row_group_size=group_rows or len(frame)))

    def cost(read):
        server.requests.clear()
        read()
        return sum(fetched(server)) / MIB

    assert cost(table_at(place).estimated_rows) < 0.2
    assert 12 < cost(lambda: list(table_at(place, keeps_all=False).windows(8192))) < 17
    if group_rows:
        assert cost(lambda: list(table_at(place).windows(100, len(frame) - 100))) < 2
    assert cost(lambda: list(table_at(place).windows(100, 0, 100))) < 7


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "arrow", "arrows"])
def test_other_formats_are_fetched_in_few_requests(server, kind):
    random = np.random.default_rng(0)
    frame, content = pl.DataFrame({"text": [random.bytes(2000).hex() for _ in range(3000)]}), io.BytesIO()
    writers = {"jsonl": frame.write_ndjson, "arrow": frame.write_ipc, "arrows": frame.write_ipc_stream}
    writers.get(kind, frame.write_csv)(content)
    place = put(
        server, f"a.{kind}", gzip.compress(content.getvalue(), 1) if "gz" in kind else content.getvalue()
    )
    assert read_whole(str(place), TableFormat(), Needs("text")).equals(frame)
    assert len(fetched(server)) <= 6
    assert table_at(place).estimated_rows() == pytest.approx(3000, rel=0.2)


def test_nested_columns_old_timestamps_and_empty_files_are_read_from_s3(server):
    frame = pa.table({"text": ["a", "b"], "by": [{"at": datetime(9999, 1, 1), "tags": ["x"]}, None]})
    for rows in (frame, frame[:0]):
        place = put(
            server, "a.parquet", parquet(rows, use_deprecated_int96_timestamps=True, row_group_size=1)
        )
        assert pa.concat_tables(table_at(place).windows(10)).equals(rows)
    assert [len(window) for window in table_at(put(server, "a.csv", b"")).windows(10)] == [0]


@pytest.mark.parametrize("columns", [1, 8, 200])
def test_memory_is_bounded_whatever_the_size_of_a_row_group(monkeypatch, columns):
    class Counted(bytes):
        alive = most = 0

        def __del__(self):
            Counted.alive -= len(self)

    def get(size, offset):
        Counted.alive += size
        Counted.most = max(Counted.most, Counted.alive)
        return Counted(size)

    monkeypatch.setattr(read_ahead, "MOST_HELD_BYTES", 4 * MIB)
    monkeypatch.setattr(read_ahead, "_REQUESTS", 1)  # so that the counts need no lock
    length, step = 40 * MIB // columns, 2**14
    parts = [range(at * length, (at + 1) * length) for at in range(columns)]
    with read_ahead.ReadAhead(get, 40 * MIB, [parts]) as file:
        for offset in range(0, length - step, step):
            for part in parts:
                file.seek(part.start + offset)
                file.read(step)
    assert MIB < Counted.most <= 4 * MIB + step


ranges = st.builds(range, st.integers(-5, 300), st.integers(-5, 300))


@given(st.none() | st.lists(st.lists(ranges, max_size=4), max_size=3), st.lists(ranges, max_size=20))
def test_any_reads_give_the_files_bytes_whatever_was_expected(stages, reads):
    content = bytes(range(256))
    sizes = {"MOST_HELD_BYTES": 64, "_FIRST_BYTES": 8, "_LEAST_BYTES": 4, "_MOST_BYTES": 32, "_GAP_BYTES": 3}
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(read_ahead, name, size)
        with read_ahead.ReadAhead(pa.BufferReader(content).read_at, len(content), stages) as file:
            for wanted in reads:
                start = file.seek(abs(wanted.start))
                assert file.read(len(wanted)) == content[start : start + len(wanted)]


# Writing


@pytest.mark.parametrize("content", [b"", b"a", bytes(MIB)], ids=len)
def test_a_small_file_is_written_in_one_request(server, content):
    place = Place.of("s3://posts/out/a")
    place.write(content)
    with place.parent.scratch() as path:
        path.write_bytes(content)
        place.receive(path)
    assert [seen[:2] for seen in server.requests] == [("PUT", "out/a")] * 2
    assert (server.stored(), place.read()) == (["out/a"], content)


def test_deleted_folders_leave_no_marker_each(server):
    for name in "abc":
        put(server, f"out/work/{name}/part").parent.delete_folder()
    assert server.stored() == ["out/work/"]  # pyarrow always marks the folder that it deleted from
    Place.of("s3://posts/out/work/never").delete_folder()
    Place.of("s3://posts/out/other/never").delete()
    assert server.stored() == ["out/work/"]


RECEIVE_ACROSS_DEVICES = """
import errno, os, shutil, sys
from pathlib import Path
from manyviews_score.io.places import Place

def replace(source, target, original=Path.replace):
    if target.parent not in source.parents:
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
    return original(source, target)

def killed_halfway(source, target):
    target.write_bytes(b"ne")
    os._exit(9)

Path.replace = replace
if sys.argv[3] == "kill":
    shutil.copyfile = killed_halfway
Place.of(sys.argv[2]).receive(Path(sys.argv[1]))
"""


@pytest.mark.parametrize("then_across", [True, False])
def test_a_file_is_received_whole_across_devices(tmp_path, then_across):
    def receive(ending):
        return subprocess.call([sys.executable, "-c", RECEIVE_ACROSS_DEVICES, finished, target, ending])

    finished, target = tmp_path / "finished", tmp_path / "mount/a.parquet"
    finished.write_bytes(b"new")
    Place.of(target).write(b"old")
    assert (receive("kill"), target.read_bytes()) == (9, b"old")
    if then_across:
        assert receive("finish") == 0
    else:
        Place.of(target).receive(finished)
    assert (target.read_bytes(), list(target.parent.iterdir()), finished.exists()) == (
        b"new",
        [target],
        False,
    )


# Grants


@either_answer_for_missing_keys
@pytest.mark.parametrize(
    ("location", "granted"),
    [
        ("lake", "lake/"),
        ("lake/**/*.csv", "lake/"),
        ("lake/data", "lake/data/"),
        ("lake/data/day=1", "lake/data/day=1/"),
        ("lake/data/day=1/a.csv", "lake/data/day=1/a.csv"),
    ],
)
def test_reading_needs_no_right_outside_the_input(server, location, granted, hides_missing):
    put(server, "lake/data/day=1/a.csv")
    server.grant(read=[granted], hides_missing=hides_missing)
    assert read_whole(f"s3://posts/{location}", TableFormat(), Needs("text"))["text"].to_list() == ["a"]


@either_answer_for_missing_keys
def test_a_log_that_may_be_seen_still_refuses_its_table(server, hides_missing):
    for key in ("lake/_delta_log/0.json", "lake/day=1/a.csv"):
        put(server, key)
    server.grant(read=["lake/"], hides_missing=hides_missing)
    with pytest.raises(ManyviewsError, match="Delta"):
        find_source("s3://posts/lake/day=1")


@either_answer_for_missing_keys
@pytest.mark.parametrize("prefix", ["scored", "team/scored"])
def test_writing_needs_no_right_outside_the_output(server, prefix, hides_missing):
    server.grant(write=[f"{prefix}/"], hides_missing=hides_missing)
    top = Place.of(f"s3://posts/{prefix}")
    check_writing_listing_and_deleting(top)
    (top / "day=2/a").write(b"a")
    top.delete_folder()
    assert top.files() == {}
    assert all(key.startswith(f"{prefix}/") for key in server.stored())


@either_answer_for_missing_keys
def test_a_lack_of_access_is_neither_a_missing_file_nor_an_outage(server, hides_missing):
    hidden, listed, readable = (put(server, f"{folder}/a.csv") for folder in ("hidden", "listed", "lake"))
    server.grant(read=["lake/"], list_only=["listed/"], hides_missing=hides_missing)
    denied = [hidden.stat, hidden.parent.is_folder, hidden.parent.files, hidden.read, hidden.version]
    denied += [hidden.delete, hidden.parent.delete_folder, listed.read, listed.version, listed.delete]
    denied += [readable.delete, readable.parent.delete_folder, lambda: readable.write(b"")]
    for call in denied:
        with pytest.raises(OSError, match="ACCESS_DENIED") as raised:
            call()
        assert not is_outage(raised.value)
    for location in ("", "hidden", "hidden/a.csv", "hidden/*.csv", "listed", "listed/a.csv"):
        with pytest.raises(BadFileError, match="ACCESS_DENIED"):
            read_whole(f"s3://posts/{location}", TableFormat(), Needs("text"))
    with pytest.raises(BadFileError, match="does not exist"):
        find_source("s3://posts/lake/b.csv")
    assert len(server.stored()) == 3


# Faults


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
