"""Fields that are null or absent in a whole file."""

import io
import json
import sys
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from outputs import results

from manyviews_score.io.places import Place
from manyviews_score.ledger.locks import hold_lock

FULL = {"likes": 7, "is_reply": True, "tags": ["a"], "user": {"age": 30, "name": "x"}, "share": 0.5}
SPARSE = [
    dict.fromkeys(FULL),
    {},
    {"likes": 1, "is_reply": None, "tags": [], "user": {"age": None}, "share": 1},
]


def write(day, *records):
    (path := Path(f"days/day={day}/part.jsonl")).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def post(fields):
    return {"text": "Oh, great.", "context": "Rain."} | fields


@pytest.mark.parametrize("by_partition", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_the_output_reads_as_one_table_whichever_day_comes_first(night, order, by_partition):
    for day, fields in enumerate([*SPARSE, FULL][::order]):
        write(day, post(fields))
        partition = f"day={day}" if by_partition else ""
        assert night(source=f"days/{partition}", output=f"out/{partition}")["files_scored"] == 1
    query = duckdb.sql("FROM 'out/**/*.parquet'")
    for table in (pl.read_parquet("out"), pl.DataFrame(pq.read_table("out")), query.pl()):
        rows = table.sort("day", descending=order < 0)
        assert rows["likes"].to_list() == [None, None, 1, 7]
        assert (rows.select(list(FULL)).row(3, named=True), rows["tags"][2].to_list()) == (FULL, [])
    before = results()
    assert (night(source="days")["files_scored"], results()) == (0, before)


@pytest.mark.parametrize("kind", [pa.null(), pa.string(), pa.float64()])
def test_a_null_column_of_any_type_gives_way(night, kind):
    for day, column in enumerate([pa.nulls(1, kind), pa.array([True])]):
        Path(f"days/day={day}").mkdir(parents=True)
        pq.write_table(
            pa.table({"text": ["a"], "context": ["b"], "new": column}), f"days/day={day}/a.parquet"
        )
    night(source="days")
    assert pl.read_parquet("out")["new"].to_list() == [None, True]
    assert night("--where", "new", source="days", output="filtered")["rows_written"] == 1


@pytest.mark.parametrize("values", [[1, 2, "one"], [1, 2**60 + 1, 0.5], [[1], [2**60 + 1], [0.5]]])
def test_no_value_is_changed_to_fit_and_mending_the_input_mends_the_output(night, values):
    for day, value in enumerate(values):
        write(day, post({"odd": value}))
    assert night(source="days")["type_conflicts"] == ["odd"]
    stored = [pq.ParquetFile(f"out/{name}").read()["odd"][0].as_py() for name in sorted(results())]
    assert repr(stored) == repr(values)
    write(2, post({"odd": values[0]}))
    night(source="days")
    assert pl.read_parquet("out")["odd"].to_list() == [*values[:2], values[0]]


@pytest.mark.parametrize(
    "columns",
    [
        [pa.array([{"age": None}], pa.struct({"age": pa.string()})), pa.array([{"age": 30}])],
        [pa.array([[]], pa.list_(pa.string())), pa.array([[1]])],
        [pa.array(["a"]).dictionary_encode(), pa.array(["b"])],
    ],
)
def test_types_that_no_value_needs_give_way_at_any_depth(night, columns):
    for day, column in enumerate(columns):
        Path(f"days/day={day}").mkdir(parents=True)
        pq.write_table(
            pa.table({"text": ["a"], "context": ["b"], "new": column}), f"days/day={day}/a.parquet"
        )
    night(source="days")
    assert pl.read_parquet("out")["new"].to_list() == [column[0].as_py() for column in columns]


def test_a_partition_fits_its_own_results_while_another_job_runs(night):
    write(0, post(FULL))
    write(1, post({}))
    night(source="days/day=0")
    with hold_lock(Place.of(".out.manyviews/locks"), Place.of("out"), "day=2"):
        night(source="days/day=1", output="out/day=1")
    assert pl.read_parquet("out")["likes"].to_list() == [7, None]


def test_a_field_that_a_whole_file_lacks_is_named(night):
    write(0, post({"lang": "en"}))
    write(1, post({"language": "en"}))
    assert "day=1/part.jsonl: No row has 'lang'" in night("--where", "lang = 'en'", source="days")["err"]


@pytest.mark.parametrize(
    "where", ["likes > 5", "is_reply", "user.age = 30", "ARRAY_CONTAINS(tags, 'a')", "user.name LIKE 'x%'"]
)
def test_where_takes_a_day_without_values(night, where):
    for day, fields in enumerate([*SPARSE, FULL]):
        write(day, post(fields))
    summary = night("--where", where, source="days")
    assert (summary["exit"], summary.get("rows_written")) == (0, 1), summary["err"]


PATH = "--no-context", "--text-column", "record.text"
WITHOUT_PATH = [{"kind": "like"}, {"record": None}, {"record": {"subject": 1}}, {"record": '{"subject": 1}'}]


@pytest.mark.parametrize("record", WITHOUT_PATH)
def test_a_file_with_no_row_on_a_path_is_empty_unless_no_file_has_it(night, record):
    write(0, record, record, record)
    assert "--text-column" in night(*PATH, source="days")["err"]
    write(1, {"record": {"text": "Oh, great."}})
    assert night(*PATH, source="days")["status"] == {"empty": 3, "ok": 1}
    write(2, record)
    assert night(*PATH, source="days/day=2")["status"] == {"empty": 1}


def test_a_path_may_first_occur_late_in_a_file(night):
    pl.DataFrame({"record": ["{}"] * 3000 + ['{"text": "Oh, great."}']}).write_csv("late.csv")
    assert night(*PATH, source="late.csv", output="late.parquet")["status"] == {"empty": 3000, "ok": 1}


class Bursts(io.BytesIO):
    def read1(self, size):
        return self.readline()


@pytest.mark.parametrize("last", [{"record": {"text": "Oh, great."}}, {"kind": "like"}])
def test_a_pipe_may_start_without_a_path_but_not_end_so(score, monkeypatch, last):
    lines = "".join(json.dumps(record) + "\n" for record in ({"kind": "like"}, last))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Bursts(lines.encode())))
    monkeypatch.setattr("select.select", lambda *_: ([], [], []))
    ended = score(*PATH, source="-")
    if "record" in last:
        assert [json.loads(line)["status"] for line in ended.out.splitlines()] == ["empty", "ok"]
    else:
        assert (ended.status, "No row has 'record.text'" in ended.err) == (2, True)
