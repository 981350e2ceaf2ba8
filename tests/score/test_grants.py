"""The rights that reading and writing need on S3."""

import pytest
from stores import check_writing_listing_and_deleting, either_answer_for_missing_keys, put

from manyviews_score.errors import BadFileError, ManyviewsError
from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source
from manyviews_score.io.storage.faults import is_outage
from manyviews_score.io.tables import read_whole
from manyviews_score.options import TableFormat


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
