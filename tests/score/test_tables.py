"""Files as people save them give the clean file's rows, or an error that names the cause."""

import gzip
import time
from decimal import Decimal

import boto3
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

from manyviews import ManyviewsError
from manyviews_score.io.readers import base
from manyviews_score.io.sources import find_source
from manyviews_score.io.tables import Table, read_whole
from manyviews_score.options import TableFormat
from manyviews_score.threads import ordered_map

CLEAN = 'id,text\n007,"Oh, ""great"""\n1234567890123456789,"two\nlines é"\n'
ROWS = [("007", 'Oh, "great"'), ("1234567890123456789", "two\nlines é")]


def read(tmp_path, name, content, **form):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_whole(tmp_path / name, TableFormat(**form), "text")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeff" + CLEAN),
        ("a.csv", CLEAN.replace('"\n', '"\r\n').replace("text\n", "text\r\n")),
        ("a.csv", CLEAN.replace(',"', ';"').replace("id,", "id;")),
        ("a.csv", "sep=;\n" + CLEAN.replace(',"', ';"').replace("id,", "id;")),
        ("a.tsv", CLEAN.replace(',"', '\t"').replace("id,", "id\t")),
        ("a.csv", CLEAN.replace("id,text", " ID , Text ")),
        ("a.csv", CLEAN.replace("\n007", "\n\n,\n007") + "\n,\n"),
        ("a.csv", "Nightly export,\n\n" + CLEAN),
        ("a.jsonl", pl.DataFrame(ROWS, ["id", "text"], orient="row").write_ndjson().replace("\n", "\r")),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        (
            "a.jsonl",
            "\ufeff"
            + pl.DataFrame(ROWS, ["id", "text"], orient="row").write_ndjson().replace("\n", "\r\n\n"),
        ),
    ],
)
def test_ordinary_variants(tmp_path, name, content):
    assert read(tmp_path, name, content).rows() == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message", "fix"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        ("a.csv", CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        ("a.csv", CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        ("a.csv", 'id,text\n1,"never closed\n2,lost\n', "Line 2.*--no-quoting", {"quoting": False}),
        ("a.csv", "id,text\n1,a\n2,b,c\n", "Line 3: 3 cells", None),
        ("a.csv", "text,text\na,b\n", "repeats 'text'", None),
        ("a.csv", CLEAN + CLEAN, "repeats the header", None),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "Line 2", None),
        ("a.jsonl", '{"text": "a"}\n[1]\n', "Line 2", None),
        ("a.parquet", "not parquet", "a.parquet", None),
        ("a.xlsx", "", "Cannot tell the format", None),
    ],
)
def test_errors_name_the_cause_and_the_option(tmp_path, name, content, message, fix):
    with pytest.raises(ManyviewsError, match=message):
        read(tmp_path, name, content)
    if fix:
        assert len(read(tmp_path, name, content, **fix)) == 2


def test_json_lines_keep_late_fields_big_ids_and_rows_with_lone_surrogates(tmp_path):
    last = r'{"id": 9223372036854775807, "text": "\ud800 \ud83d\ude43 \\ud800", "late": {"a": [1]}}'
    table = read(tmp_path, "a.jsonl", '{"id": 1, "text": null}\n' * 20_000 + last)
    assert table.row(-1) == (2**63 - 1, "\ufffd 🙃 \\ud800", {"a": [1]})


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MAX_RECORD_CHARS", 1000)
    with pytest.raises(ManyviewsError, match="limit"):
        read(tmp_path, "a.csv", "text\n" + "x" * 5000)


@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream"])
def test_arrow_files_and_streams(tmp_path, writer):
    frame = pl.DataFrame({"text": ["a"] * 3000, "price": [Decimal("1.10")] * 3000})
    getattr(frame, writer)(tmp_path / "a.arrow", compression="zstd")
    assert read_whole(tmp_path / "a.arrow", TableFormat(), "text").equals(frame)


def test_folders_globs_and_hive_partitions(tmp_path):
    frame = pl.DataFrame({"text": ["a", "b"], "day": ["01", "a b"]})
    frame.write_parquet(tmp_path, partition_by="day")
    for path in tmp_path.rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).select("text").write_parquet(path)
    (tmp_path / "_SUCCESS").touch()
    for location in (tmp_path, tmp_path / "*/*.parquet", tmp_path / "**/*.parquet", tmp_path / "day=*"):
        assert read_whole(location, TableFormat(), "text").equals(frame)
    with pytest.raises(ManyviewsError, match="no tables"):
        find_source(tmp_path / "*.parquet")


def test_s3(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "ACCESS_KEY_ID": "x",
        "SECRET_ACCESS_KEY": "x",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for name, value in (settings | {"ENDPOINT_URL": endpoint, "ENDPOINT_URL_S3": endpoint}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    try:
        client = boto3.client("s3")
        client.create_bucket(Bucket="posts")
        for name in "ab":
            client.put_object(Bucket="posts", Key=f"night/{name}.csv", Body=CLEAN.encode())
        for location, copies in (("night/a.csv", 1), ("night/", 2), ("*/*.csv", 2)):
            assert read_whole(f"s3://posts/{location}", TableFormat(), "text").rows() == ROWS * copies
        with pytest.raises(ManyviewsError, match="does not exist"):
            find_source("s3://posts/day")
    finally:
        server.stop()


def test_a_slow_consumer_holds_back_the_reading_of_one_huge_row_group(tmp_path):
    texts = pl.select(text=pl.int_range(400_000).hash(0).cast(pl.String).str.pad_end(200, "x"))
    pq.write_table(texts.to_arrow(), tmp_path / "a.parquet", row_group_size=len(texts), compression="none")
    table = Table(find_source(tmp_path / "a.parquet").files[0], TableFormat(), "text")
    before, results = pa.total_allocated_bytes(), ordered_map(lambda window: window, table.windows(2048), 2)
    assert len(next(results)) == 2048
    time.sleep(0.3)
    assert pa.total_allocated_bytes() - before < texts.estimated_size() / 4
    results.close()
