"""Reading from S3: few requests, side by side, in bounded memory."""

import gzip
import io
from datetime import datetime
from threading import Barrier

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stores import MIB, fetched, numbers, parquet, put, table_at

from manyviews_score.io.readers.base import Needs
from manyviews_score.io.storage import read_ahead
from manyviews_score.io.tables import read_whole
from manyviews_score.options import TableFormat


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
