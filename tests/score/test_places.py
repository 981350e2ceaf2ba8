"""Listing, writing and deleting, on a disk and on S3."""

import os
import subprocess
import sys

import pytest
from stores import MIB, check_writing_listing_and_deleting, put

from manyviews_score.io.places import Place
from manyviews_score.io.storage import s3


@pytest.fixture(params=["disk", "s3"])
def top(request, tmp_path):
    if request.param == "disk":
        return Place.of(tmp_path / "top")
    request.getfixturevalue("server")
    return Place.of("s3://posts/top")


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
