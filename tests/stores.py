"""Files on a disk or on the local S3 server, for the tests of storage."""

import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source
from manyviews_score.io.tables import TableFile
from manyviews_score.options import TableFormat

MIB = 2**20
either_answer_for_missing_keys = pytest.mark.parametrize("hides_missing", [False, True])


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
