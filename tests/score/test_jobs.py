"""The score command: outputs, what it may replace, and continuing after a failure."""

import csv
import errno
import io
import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from faults import failing_after
from polars.testing import assert_frame_equal

import manyviews
from manyviews_score.io import tables
from manyviews_score.io.places import Place
from manyviews_score.jobs.files import FileScorer
from manyviews_score.ledger.checkpoints import Checkpoints
from manyviews_score.ledger.locks import hold_lock
from manyviews_score.runtime import precisions, windows
from manyviews_score.runtime.scorer import Scorer
from manyviews_score.threads import usable_cores


def test_output_summary_and_metadata(score, scorer, posts):
    result = score("--json")
    summary = json.loads(result.out)
    assert_frame_equal(pl.read_parquet("posts.scored.parquet"), scorer.score(posts))
    assert (summary["rows"], summary["status"], summary["precision"]) == (360, {"ok": 360}, "int8")
    assert sum(summary["decision_share"].values()) == pytest.approx(1)
    metadata = pl.read_parquet_metadata("posts.scored.parquet")
    assert (metadata["manyviews.bundle_id"], float(metadata["manyviews.threshold"])) == (
        scorer.manifest.id,
        scorer.threshold,
    )
    assert "on cpu in int8" in result.err


def test_other_columns_pass_through_exactly(score):
    columns = {
        "Text": pa.array(["a", None]).dictionary_encode(),
        "context": [None, "c"],
        "id": pa.array([2**64 - 1, 7], pa.uint64()),
        "price": [Decimal("1.10"), None],
        "nested": [{"tags": ["x"]}, None],
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
        "when": pa.array([datetime(2020, 1, 1, tzinfo=UTC), None], pa.timestamp("ms", "UTC")),
    }
    pq.write_table(pa.table(columns), "odd.parquet")
    assert "Null contexts: 1" in score(source="odd.parquet").out
    assert pq.read_table("odd.scored.parquet").select(list(columns)).equals(pq.read_table("odd.parquet"))
    assert "--keep" in score("--output", "odd.csv", source="odd.parquet").err
    assert score("--output", "odd.jsonl", "--keep", "id", "--prefix", "x_", source="odd.parquet").status == 0
    first = json.loads(Path("odd.jsonl").read_text().splitlines()[0])
    assert (list(first)[:2], first["id"]) == (["id", "x_prediction"], 2**64 - 1)


def test_csv_cells_never_run_as_formulas(score):
    texts = ["=1+1", "+SUM(A1)", "-2+3", "@user hi", "\t=1", " =1", "-3", "plain", "a;=1"]
    pl.DataFrame({"text": texts, "=head": 1}).write_parquet("risky.parquet")
    assert "runs them: 7." in score("--no-context", "--output", "risky.csv", source="risky.parquet").out
    score("--no-context", "--output", "raw.csv", "--no-escape-formulas", source="risky.parquet")
    assert pl.read_csv("raw.csv")["text"].to_list() == texts
    with Path("risky.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[1] == "'=head"
    assert [row[0] for row in rows] == [f"'{text}" for text in texts[:6]] + texts[6:]


@pytest.mark.parametrize("name", ["none.parquet", "none.csv", "none.jsonl"])
def test_an_empty_table_gives_an_empty_result(score, scorer, posts, name):
    getattr(posts.clear(), "write_" + name.split(".")[1].replace("jsonl", "ndjson"))(name)
    assert score(source=name).status == 0
    result = pl.read_parquet("none.scored.parquet")
    assert (len(result), result.columns[-len(scorer.columns) :]) == (0, scorer.columns)


def test_only_overwrite_replaces_a_different_result(score):
    assert (score().status, score().status) == (0, 0)
    before = Path("posts.scored.parquet").read_bytes()
    refused = score("--aggregation", "majority")
    assert (refused.status, "--overwrite" in refused.err) == (2, True)
    assert Path("posts.scored.parquet").read_bytes() == before
    assert score("--aggregation", "majority", "--overwrite").status == 0
    assert Path("posts.scored.parquet").read_bytes() != before


def test_inputs_and_foreign_files_are_never_replaced(score, posts):
    Path("link.parquet").symlink_to("posts.parquet")
    for folder in ("in", "mine"):
        Path(folder).mkdir()
        posts.write_parquet(f"{folder}/a.parquet")
    cases = [
        ("posts.parquet", "posts.parquet"),
        ("posts.parquet", "link.parquet"),
        ("in", "in"),
        ("in", "."),
        ("in", "mine"),
    ]
    for source, output in cases:
        assert score("--output", output, "--overwrite", source=source).status == 2
    assert all(pl.read_parquet(path).equals(posts) for path in Path().rglob("*.parquet"))


def test_a_second_job_on_the_same_output_is_refused(score):
    with hold_lock(Place.of(".posts.scored.parquet.manyviews/locks"), Place.of("posts.scored.parquet")):
        assert "Another manyviews job" in score().err


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (Checkpoints, "add", OSError(errno.ENOSPC, "No space left on device")),
        (Checkpoints, "add", KeyboardInterrupt()),
        (tables, "with_nested", ConnectionResetError("Connection reset")),
        (Scorer, "score_window", OSError("The device fell off the bus")),
    ],
)
def test_a_failure_in_any_stage_ends_the_job_and_the_same_command_continues(
    score, scorer, posts, monkeypatch, owner, name, error
):
    with monkeypatch.context() as patch:
        failing_after(patch, owner, name, 5, error)
        assert score().status == (1 if isinstance(error, OSError) else 130)
    assert not Path("posts.scored.parquet").exists()
    assert json.loads(score("--json").out)["rows_resumed"] >= 150
    assert_frame_equal(pl.read_parquet("posts.scored.parquet"), scorer.score(posts))


@pytest.mark.parametrize("change", ["input", "options", "bundle"])
def test_results_of_different_jobs_never_mix(score, posts, monkeypatch, change, trainer):
    with monkeypatch.context() as patch:
        failing_after(patch, Checkpoints, "add", 3, KeyboardInterrupt())
        score()
    options = ["--no-context"] if change == "options" else []
    if change == "input":
        posts.reverse().write_parquet("posts.parquet")
    elif change == "bundle":
        options = ["--bundle", manyviews.export(trainer(), out="other").folder]
    assert json.loads(score("--json", *options).out)["rows_resumed"] == 0


@pytest.mark.parametrize("where", ["probability >= 0.5", "Status = 'ok' AND id LIKE 'p0%'"])
def test_where_keeps_only_matching_rows(score, scorer, posts, where):
    summary = json.loads(score("--where", where, "--keep", "text", "--json").out)
    wanted = scorer.score(posts).filter(pl.sql_expr(where.replace("Status", "status"))).drop("id", "context")
    assert_frame_equal(pl.read_parquet("posts.scored.parquet"), wanted)
    assert (summary["rows"], 0 < summary["rows_written"] == len(wanted) < 360) == (360, True)


@pytest.mark.parametrize(
    "options",
    [["--keep", "nope"], ["--text-column", "nope"]]
    + [
        ["--where", text]
        for text in ("nope > 1", "(", "probability", "id > 5", "probability > AVG(probability)")
    ],
)
def test_a_wrong_option_is_found_before_any_scoring(score, monkeypatch, options):
    monkeypatch.setattr(FileScorer, "_scored", None)
    result = score(*options, "--skip-bad-files")
    assert (result.status, options[0] in result.err) == (2, True)


def test_a_job_resumes_in_other_windows_and_another_precision(score, posts, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(precisions, "fastest_first", lambda device: ["fp32"])
        failing_after(patch, Checkpoints, "add", 4, KeyboardInterrupt())
        score()
    monkeypatch.setitem(windows._MOST_ROWS, "core", 70)
    assert json.loads(score("--json").out)["rows_resumed"] == 200
    assert pl.read_parquet_metadata("posts.scored.parquet")["manyviews.precision"] == "fp32,int8"
    assert pl.read_parquet("posts.scored.parquet")["id"].equals(posts["id"])


def test_chunks_bound_the_work_and_keep_the_order(score, scorer, posts, monkeypatch):
    long = posts.with_columns(pl.col("text").repeat_by(1 + pl.int_range(pl.len()) % 9).list.join(" "))
    long.write_parquet("posts.parquet")
    sizes, add = [], Checkpoints.add
    monkeypatch.setitem(windows._CHUNK_FLOPS, "core", 200 * scorer.manifest.provenance.flops_per_token)
    monkeypatch.setattr(
        Checkpoints, "add", lambda self, scores: sizes.append(len(scores)) or add(self, scores)
    )
    score()
    assert (sum(sizes), len(sizes) > 16 / usable_cores()) == (360, True)
    assert_frame_equal(pl.read_parquet("posts.scored.parquet"), scorer.score(long))


def piped(bundle, *options, **streams):
    command = [sys.executable, "-m", "manyviews", "score", "--bundle", bundle, "--device", "cpu", *options]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **streams)


def test_a_pipe_gets_its_scores_before_it_ends(bundle):
    with piped(bundle, "--input", "-", "--no-context") as job:
        for record in ({"text": "Oh, great.", "n": 1}, {"n": "two"}):
            job.stdin.write(json.dumps(record).encode() + b"\n")
            job.stdin.flush()
            found = json.loads(job.stdout.readline())
            assert (found["n"], found["status"]) == (record["n"], "ok" if "text" in record else "empty")
        assert job.communicate()[0] == b""
    assert job.returncode == 0


@pytest.mark.parametrize("kind", ["csv", "parquet", "arrow"])
def test_other_formats_go_through_a_pipe(bundle, scorer, posts, kind):
    name, given = kind.replace("arrow", "ipc_stream"), io.BytesIO()
    getattr(posts, f"write_{name}")(given)
    out, _ = piped(bundle, "--input", "-", "--output", "-", "--format", kind).communicate(given.getvalue())
    assert_frame_equal(getattr(pl, f"read_{name}")(out), scorer.score(posts), check_dtypes=False)
