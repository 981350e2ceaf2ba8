"""A column that only passes through keeps its values, or is refused by name."""

import io
import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from compression import zstd
from hypothesis import given
from hypothesis import strategies as st

from manyviews import ManyviewsError
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source
from manyviews_score.io.tables import TableFile
from manyviews_score.io.writers import WRITERS, WorkbookWriter
from manyviews_score.options import TableFormat

WORDS = ["", "007", 'a "b", c', "two\nlines", "é🙃", "NA"]
MOMENTS = [datetime(2020, 1, 2, 3, 4, 5), datetime(1700, 1, 1)]
SCALARS = [
    (pa.null(), [None]),
    (pa.bool_(), [True, False]),
    (pa.int8(), [-128, 127]),
    (pa.int64(), [-(2**63), 2**63 - 1]),
    (pa.uint64(), [2**64 - 1, 0]),
    *((kind, [0.5, float("nan"), float("-inf")]) for kind in (pa.float16(), pa.float32())),
    (pa.float64(), [0.1, 1e300, 5e-324, float("nan")]),
    *(
        (kind, WORDS)
        for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string()))
    ),
    *((kind, [b"\xff\x00"]) for kind in (pa.binary(), pa.binary(2), pa.binary_view())),
    *(
        (kind(7, 2), [Decimal("-1.10")])
        for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
    ),
    (pa.decimal256(60, 1), [Decimal("1" * 59 + ".5")]),
    *((kind, [date(9999, 12, 31), date(1, 1, 1)]) for kind in (pa.date32(), pa.date64())),
    *((pa.timestamp(unit), MOMENTS) for unit in ("s", "us", "ns")),
    *(
        (pa.timestamp("ms", zone), [MOMENTS[0].replace(tzinfo=UTC)])
        for zone in ("UTC", "+05:30", "Europe/Rome")
    ),
    *((kind, [time(1, 2, 3)]) for kind in (pa.time32("s"), pa.time64("ns"))),
    (pa.duration("s"), [timedelta(seconds=90)]),
    (pa.month_day_nano_interval(), [(1, 2, 3)]),
]


def random_column(chance, rows, depth):
    kind, values = chance.choice(SCALARS)
    if not depth:
        return pa.array([chance.choice([*values, None]) for _ in range(rows)], kind)
    inner, offsets = random_column(chance, rows, depth - 1), pa.array(range(rows + 1), pa.int32())
    keys = pa.array([chance.choice([1, "k"])] * rows)
    ways = [
        lambda: pa.ListArray.from_arrays(offsets, inner),
        lambda: pa.FixedSizeListArray.from_arrays(inner, 1),
        lambda: pa.ListViewArray.from_arrays(offsets[:-1], pa.array([1] * rows, pa.int32()), inner),
        lambda: pa.StructArray.from_arrays([inner], ["a"]),
        lambda: pa.MapArray.from_arrays(offsets, keys, inner),
        lambda: pa.RunEndEncodedArray.from_arrays(offsets[1:], inner),
        lambda: pa.UnionArray.from_sparse(pa.array([0] * rows, pa.int8()), [inner]),
        lambda: pa.array(['{"a": 1}'] * rows, pa.json_()),
    ]
    return chance.choice(ways)()


def same(value, found):
    """Whether what was read back says what the value did, in a format that may have only text for it."""
    if isinstance(value, list) and isinstance(found, dict):
        found = list(found.items())
    if isinstance(value, dict):
        return value.keys() == found.keys() and all(same(value[key], found[key]) for key in value)
    if isinstance(value, list | tuple):
        return len(value) == len(found) and all(map(same, value, found))
    if isinstance(found, str) and not isinstance(value, str | None):
        parsers = {bool: json.loads, timedelta: lambda text: timedelta(seconds=int(text.strip("PTS")))}
        found = parsers.get(type(value), getattr(type(value), "fromisoformat", type(value)))(found)
    return value == found or (value != value and found != found)


def passed_through(path, kind):
    table, written = TableFile(find_source(path).files[0], TableFormat(), Needs("text")), io.BytesIO()
    writer = WRITERS[kind](written, {}, escape_formulas=False)
    for window in table.windows(3):
        writer.write(window)
    writer.close()
    content = written.getvalue()
    if kind == "jsonl":
        return [json.loads(line).get("odd") for line in content.splitlines()]
    if kind in ("csv", "tsv"):
        return pl.read_csv(content, separator="," if kind == "csv" else "\t", infer_schema=False)[
            "odd"
        ].to_list()
    found = (
        pq.read_table(io.BytesIO(content)) if kind == "parquet" else pa.ipc.open_stream(content).read_all()
    )
    return found["odd"].to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("source", ["a.parquet", "a.arrow"])
def test_random_arrow_types(tmp_path, source, kind, capfd):
    chance, outcomes = random.Random(0), []
    for _ in range(300):
        table = pa.table({"text": ["a"] * 7, "odd": random_column(chance, 7, chance.choice([0, 0, 1, 2]))})
        try:
            with (pq.ParquetWriter if "parquet" in source else pa.ipc.new_file)(
                tmp_path / source, table.schema
            ) as file:
                file.write_table(table)
            values = (pq.read_table(tmp_path / source) if "parquet" in source else table)["odd"].to_pylist()
        except (pa.ArrowException, OSError):
            continue  # no such file can exist
        try:
            assert same(values, found := passed_through(tmp_path / source, kind)), (
                table.schema,
                values,
                found,
            )
            outcomes.append(True)
        except ManyviewsError as error:
            assert "'odd'" in str(error), table.schema
            outcomes.append(False)
    assert sum(outcomes) > 0.4 * len(outcomes) > 60
    assert "panic" not in capfd.readouterr().err


JSON_SCALARS = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.sampled_from(WORDS)
JSON_VALUES = st.recursive(
    JSON_SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"a": inner}) | st.just({}),
    max_leaves=4,
)


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(own) for key, own in value.items() if own is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("source", ["a.json", "a.jsonl"])
@given(values=st.lists(JSON_VALUES, min_size=1, max_size=5))
def test_random_json_values(tmp_path_factory, source, kind, values):
    records, path = (
        [json.dumps({"text": "a", "odd": value}) for value in values],
        tmp_path_factory.mktemp("json") / source,
    )
    path.write_text("\n".join(records) if source == "a.jsonl" else f"[{','.join(records)}]")
    try:
        found = passed_through(path, kind)
    except ManyviewsError as error:
        assert (kind in ("csv", "tsv"), "'odd'" in str(error)) == (True, True)
        return
    for value, own in zip(values, found, strict=True):
        own = (
            json.loads(own.replace("inf", "Infinity"))
            if isinstance(own, str) and not isinstance(value, str)
            else own
        )
        assert same(without_nulls(value), without_nulls(own))


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("source", ["a.csv", "a.tsv", "a.xlsx"])
def test_text_cells(tmp_path, source, kind):
    values = [*WORDS[1:], "1234567890123456789", "=1+1", "_x000D_"]
    with (tmp_path / source).open("wb") as file:
        (WRITERS | {"xlsx": WorkbookWriter})[source[2:]](file, {}, False).write(
            pa.table({"text": values, "odd": values})
        )
    assert passed_through(tmp_path / source, kind) == values


@pytest.mark.parametrize(
    ("unit", "ticks"), [("us", 253_402_214_400 * 10**6), ("ns", 1_600_000_000 * 10**9 + 1)]
)
def test_sparks_timestamps(score, unit, ticks):
    table = pa.table({"text": ["a"], "until": pa.array([ticks], pa.timestamp(unit))})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    score("--no-context", source="a.parquet")
    assert pq.read_table("a.scored.parquet")["until"].equals(table["until"])


@pytest.mark.parametrize(
    "odd", [pa.array([2**62], pa.timestamp("ms")), pa.array([b"\xff"]).view(pa.string())]
)
def test_a_column_stops_a_job_only_if_it_is_kept(score, odd):
    pq.write_table(pa.table({"text": ["a"], "odd": odd}), "a.parquet")
    assert "'odd'" in score("--no-context", "--output", "a.csv", source="a.parquet").err
    assert score("--no-context", "--output", "a.csv", "--keep", "text", source="a.parquet").status == 0


JETSTREAM = [
    {"commit": {"record": {"text": "Lovely.", "embed": {}}}},
    {"commit": {"record": {"subject": "a"}}},
    {"kind": 1},
]
REDDIT = [
    {"body": "Lovely.", "edited": False},
    {"body": "[deleted]", "edited": 1420070999},
    {"body": "[removed]"},
]


@pytest.mark.parametrize(
    ("name", "records", "options"),
    [
        ("a.jsonl", JETSTREAM, "--text-column commit.record.text"),
        ("a.parquet", [{"post": {"text": "Lovely."}}, {"post": {}}, {}], "--text-column post.text"),
        ("RC_2015-01.zst", REDDIT, "--text-column body --format jsonl"),
        ("athena/00001_abcde_0", REDDIT[:1] + [{}] * 2, "--text-column body --format parquet"),
    ],
)
def test_dumps(score, name, records, options):
    Path(name).parent.mkdir(exist_ok=True)
    lines = "\n".join(map(json.dumps, records)).encode()
    if "parquet" in name + options:
        pq.write_table(pa.Table.from_pylist(records), name)
    else:
        with (
            zstd.open(name, "wb", options={zstd.CompressionParameter.window_log: 31})
            if "zst" in name
            else Path(name).open("wb") as file
        ):
            file.write(lines)
    source = name.partition("/")[0]
    summary = json.loads(score("--no-context", "--json", *options.split(), source=source).out)
    assert summary["status"] == {"ok": 1, "empty": 2}
    assert pl.read_parquet(summary["output"]).columns[0] == next(iter(records[0]))
    assert (
        "--text-column"
        in score(
            "--no-context",
            "--overwrite",
            *options.replace("column ", "column commit.x").split(),
            source=source,
        ).err
    )
