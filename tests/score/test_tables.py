"""Files as people save them give the clean file's rows, or an error that names the cause."""

import gzip
import json
import lzma
import time
import zipfile
from datetime import datetime
from decimal import Decimal

import huggingface_hub
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from compression import zstd
from faults import failing_after
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

from manyviews import ManyviewsError
from manyviews_score.io.readers import base, json_records, workbook
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_source
from manyviews_score.io.tables import TableFile, read_whole
from manyviews_score.options import TableFormat
from manyviews_score.threads import ordered_map

CLEAN = 'id,text\n007,"Oh, ""great"""\n1234567890123456789,"two\nlines é"\n'
ROWS = [("007", 'Oh, "great"'), ("1234567890123456789", "two\nlines é")]
FRAME = pl.DataFrame(ROWS, ["id", "text"], orient="row")


def read(tmp_path, name, content, **form):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_whole(tmp_path / name, TableFormat(**form), Needs("text"))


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
        ("a.csv.xz", lzma.compress(CLEAN.encode())),
        ("a.csv.zst", zstd.compress(CLEAN.encode()[:9]) + zstd.compress(CLEAN.encode()[9:])),
        (
            "a.csv",
            CLEAN.replace("\n007", '\nId,The post\n"{""ImportId"":""id""}","{""ImportId"":""Q1""}"\n007'),
        ),
        ("a.json", FRAME.write_json()),
        ("a.json", FRAME.write_ndjson()),
        ("a.json", "\ufeff" + json.dumps(FRAME.to_dicts(), indent=1).replace("}\n]", "},\n]")),
        ("a.json", json.dumps({key: {"text": text} for key, text in ROWS}, indent=1)),
        ("a.json", json.dumps({key: {"text": text} for key, text in ROWS})),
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
        ("a.txt", CLEAN, "--format", {"format": "csv"}),
        ("a.xlsx", "not a workbook", "a.xlsx: It is not", None),
        ("a.json", '[{"text": "a"},\n{"text": }]', "Line 2", None),
        ("a.json", '[{"text": "a"}, 3]', "Item 2", None),
        ("a.json", '{"text": {"0": "a", "1": "b"}}', "orient", None),
        ("a.jsonl", '[\n{"text": "a"}, {"text": "b"}]', "--format json", {"format": "json"}),
        ("a.jsonl", '{"text": "a"}, {"text": "b"}\n', "Line 1", None),
        ("a.jsonl", '{"text": ' + "[" * 100_000 + "}", "Line 1", None),
        ("a.jsonl.zst", zstd.compress(b'{"text": "a"}\n' * 999)[:-4], "a.jsonl.zst", None),
        ("a.csv.gz", gzip.compress(CLEAN.encode() * 99)[:-20], "a.csv.gz", None),
        ("a.csv", 'id,text\n1,"a \\"b\\" c"\n2,C:\\d\n', "--escape", {"escape": "\\"}),
        ("a.tsv", 'id\ttext\n1\t"a\n2\tb 27"\n', "line 2.*line 3.*--no-quoting", {"quoting": False}),
        ("a.csv", 'text,n\n"a,1\nb 27",2\nc,3\n', "--multiline", {"multiline": True}),
    ],
    ids=lambda value: str(value)[:20],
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


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path.read_bytes()


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.xlsx"])
def test_an_endless_record_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(base, "MAX_RECORD_CHARS", 1000)
    record = json.dumps({"text": "x" * 5000})
    contents = {"a.csv": "text\n" + "x" * 5000, "a.jsonl": record, "a.json": f"[{record}]"}
    with pytest.raises(ManyviewsError, match="limit"):
        read(tmp_path, name, contents.get(name) or save_workbook(tmp_path / name, a=[["text"], ["x" * 5000]]))


def test_a_huge_document_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    for module in (json_records, workbook):
        monkeypatch.setattr(module, "MAX_DOCUMENT_CHARS", 1000)
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("xl/sharedStrings.xml", " " * 5000)
    for name, content in (("a.json", "[" + "not JSON" * 999), ("a.xlsx", (tmp_path / "bomb").read_bytes())):
        with pytest.raises(ManyviewsError, match="limit"):
            read(tmp_path, name, content)


def test_workbooks(tmp_path):
    when = datetime(2024, 1, 2)
    rows = [["Nightly export"], [], ["id", "Text", "when"], [7, "a", when], [], [8, 404], [9, None, when], []]
    one = save_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], posts=rows)
    assert read(tmp_path, "a.xlsx", one).rows() == [(7, "a", when), (8, "404", None), (9, None, when)]
    two = save_workbook(tmp_path / "a.xlsx", june=rows, july=[["text"], ["b"]])
    with pytest.raises(ManyviewsError, match="--sheet: 'june', 'july'"):
        read(tmp_path, "a.xlsx", two)
    assert read(tmp_path, "a.xlsx", two, sheet="July").rows() == [("b",)]


@pytest.mark.parametrize(
    "content",
    [
        ",body,type\n0,Oh,text\n",
        ",body\nx,text\n",
        "body,type,\nOh,text,a\n",
        "body\ntext\n",
        "kind,\ntext,3\n",
    ],
)
def test_a_data_row_is_never_taken_for_the_header(tmp_path, content):
    table = read(tmp_path, "a.csv", content)
    assert (len(table), "text" in table.columns) == (1, False)


@pytest.mark.parametrize("cell", ["Hello\nWell, world", "Hello\n\n5,000 came", "One\nTwo"])
def test_a_post_of_several_lines_is_one_post(tmp_path, cell):
    table = pl.DataFrame({"id": ["1", "2"], "text": [cell, "Fine, thanks" if "5" in cell else "Fine"]})
    assert read(tmp_path, "a.csv", table.write_csv()).equals(table)


def test_a_bare_na_is_missing_only_where_it_is_read(tmp_path):
    content = '"","text","country"\n"1",NA,NA\n"2","NA",NA\n"3","a,NA,""NA""",x\n'
    assert read(tmp_path, "a.csv", content).rows() == [
        ("1", None, "NA"),
        ("2", "NA", "NA"),
        ("3", 'a,NA,"NA"', "x"),
    ]


@pytest.mark.parametrize(
    ("kind", "log", "location"),
    [
        ("Delta", "t/_delta_log/0.json", "t"),
        ("Delta", "t/_delta_log/0.json", "."),
        ("Delta", "t/_delta_log/0.json", "t/**/*.parquet"),
        ("Hudi", "t/.hoodie/hoodie.properties", "t"),
        ("Iceberg", "t/metadata/v1.metadata.json", "t"),
        ("Iceberg", "t/metadata/v1.metadata.json", "t/data/day=1"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, kind, log, location):
    for name in (log, "t/data/day=1/a.parquet"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("{}")
    with pytest.raises(ManyviewsError, match=kind):
        find_source(tmp_path / location)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_windows_follow_the_size_of_their_rows(tmp_path, name):
    frame = pl.DataFrame({"text": "a long enough post", "blob": [bytes(500_000)] * 200})
    getattr(frame, "write_parquet" if "parquet" in name else "write_ipc")(tmp_path / name)
    file = find_source(tmp_path / name).files[0]
    assert max(map(len, TableFile(file, TableFormat(), Needs("text")).windows(1000))) < 100
    (narrow,) = TableFile(file, TableFormat(), Needs("text", keeps_all=False)).windows(1000)
    assert narrow.shape == (200, 1)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_any_range_of_rows_can_be_read(tmp_path, name):
    frame = pl.select(text=pl.int_range(5000).cast(pl.String))
    frame.write_parquet(tmp_path / "a.parquet", row_group_size=700)
    frame.write_csv(tmp_path / "a.csv")
    table = TableFile(find_source(tmp_path / name).files[0], TableFormat(), Needs("text"))
    for start, stop in ((0, 1), (699, 701), (1400, 4321), (4999, 9999), (5000, 9999), (3, 3)):
        assert pl.DataFrame(pa.concat_tables(table.windows(300, start, stop))).equals(frame[start:stop])


@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream"])
def test_arrow_files_and_streams(tmp_path, writer):
    frame = pl.DataFrame({"text": ["a"] * 3000, "price": [Decimal("1.10")] * 3000})
    getattr(frame, writer)(tmp_path / "a.arrow", compression="zstd")
    assert read_whole(tmp_path / "a.arrow", TableFormat(), Needs("text")).equals(frame)


def test_folders_globs_and_hive_partitions(tmp_path):
    frame = pl.DataFrame({"text": ["a", "b"], "day": ["01", "a b"]})
    frame.write_parquet(tmp_path, partition_by="day")
    for path in tmp_path.rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).select("text").write_parquet(path)
    (tmp_path / "_SUCCESS").touch()
    for location in (tmp_path, tmp_path / "*/*.parquet", tmp_path / "**/*.parquet", tmp_path / "day=*"):
        assert read_whole(location, TableFormat(), Needs("text")).equals(frame)
    with pytest.raises(ManyviewsError, match="no tables"):
        find_source(tmp_path / "*.parquet")


def test_s3(s3):
    for name in "ab":
        s3.put_object(Bucket="posts", Key=f"night/{name}.csv", Body=CLEAN.encode())
    for location, copies in (("night/a.csv", 1), ("night/", 2), ("*/*.csv", 2)):
        assert read_whole(f"s3://posts/{location}", TableFormat(), Needs("text")).rows() == ROWS * copies
    with pytest.raises(ManyviewsError, match="does not exist"):
        find_source("s3://posts/day")


def test_a_slow_consumer_holds_back_the_reading_of_one_huge_row_group(tmp_path):
    texts = pl.select(text=pl.int_range(400_000).hash(0).cast(pl.String).str.pad_end(200, "x"))
    pq.write_table(texts.to_arrow(), tmp_path / "a.parquet", row_group_size=len(texts), compression="none")
    table = TableFile(find_source(tmp_path / "a.parquet").files[0], TableFormat(), Needs("text"))
    before, results = pa.total_allocated_bytes(), ordered_map(lambda window: window, table.windows(2048), 2)
    assert len(next(results)) == 2048
    time.sleep(0.3)
    assert pa.total_allocated_bytes() - before < texts.estimated_size() / 4
    results.close()


def test_the_hub_tells_edits_by_content_and_its_errors_are_named(tmp_path, monkeypatch):
    class Hub(DirFileSystem):
        def info(self, path):
            found = super().info(path)
            return found | {"blob_id": found["type"] == "file" and self.cat(path).hex()}

    monkeypatch.setattr(huggingface_hub, "HfFileSystem", lambda: Hub(str(tmp_path), LocalFileSystem()))
    (tmp_path / "datasets").mkdir()
    versions = set()
    for text in "ab":
        (tmp_path / "datasets/a.csv").write_text(f"text\n{text}\n")
        assert read_whole("hf://datasets", TableFormat(), Needs("text")).rows() == [(text,)]
        versions.add(find_source("hf://datasets/a.csv").files[0].place.version())
    assert len(versions) == 2
    for raised, told in ((type("TransportError", (Exception,), {}), OSError), (ValueError, ManyviewsError)):
        failing_after(monkeypatch, Hub, "info", 0, raised("No"))
        with pytest.raises(told, match="hf://datasets: No"):
            find_source("hf://datasets")


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_that_two_locations_include_keeps_its_partition(tmp_path, order):
    pl.DataFrame({"text": ["a"]}).write_parquet(file := tmp_path / "day=1/a.parquet", mkdir=True)
    assert read_whole([file, tmp_path][::order], TableFormat(), Needs("text")).rows() == [("a", "1")]
