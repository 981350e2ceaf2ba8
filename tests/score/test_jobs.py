"""The score command: outputs, what it may replace, and continuing after a failure."""

import csv
import errno
import json
import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import manyviews
from benchmarks.inputs import recombined
from manyviews_score import folders
from manyviews_score.folders import workspace
from manyviews_score.io.tables import Table
from manyviews_score.jobs import workers
from manyviews_score.jobs.journal import Journal
from manyviews_score.runtime.scorer import Scorer
from manyviews_score.runtime.windows import WindowPlan

SMALL_WINDOWS = """
from manyviews_score.runtime import windows
windows._MOST_ROWS["core"] = 64
from manyviews.cli import score_main
score_main()
"""


@pytest.fixture
def score(cli, bundle, posts, monkeypatch):
    posts.write_parquet("posts.parquet")
    monkeypatch.setattr(workers, "window_plan", lambda *_: WindowPlan(50, 2))
    return lambda *options, source="posts.parquet": cli(
        "score", "--input", source, "--bundle", bundle, "--device", "cpu", *options
    )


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
    score("--no-context", "--output", "risky.csv", source="risky.parquet")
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
        ("in", "in/out"),
        ("in", "mine"),
    ]
    for source, output in cases:
        assert score("--output", output, "--overwrite", source=source).status == 2
    assert all(pl.read_parquet(path).equals(posts) for path in Path().rglob("*.parquet"))


def test_a_second_job_on_the_same_output_is_refused(score):
    with workspace(Path("posts.scored.parquet")):
        assert "Another manyviews job" in score().err


def failing_after(monkeypatch, owner, name, calls, error):
    original, count = getattr(owner, name), iter(range(10**6))

    def flaky(*arguments):
        if next(count) >= calls:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, flaky)


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (Journal, "save", OSError(errno.ENOSPC, "No space left on device")),
        (Journal, "save", KeyboardInterrupt()),
        (Table, "_joined", OSError("Connection reset")),
        (Scorer, "score_window", OSError("The device fell off the bus")),
    ],
)
def test_a_failure_in_any_stage_ends_the_job_and_the_same_command_continues(
    score, scorer, posts, monkeypatch, owner, name, error
):
    with monkeypatch.context() as patch:
        failing_after(patch, owner, name, 4, error)
        assert score().status
    assert not Path("posts.scored.parquet").exists()
    assert json.loads(score("--json").out)["rows_resumed"] >= 150
    assert_frame_equal(pl.read_parquet("posts.scored.parquet"), scorer.score(posts))


@pytest.mark.parametrize("change", ["input", "options", "bundle"])
def test_results_of_different_jobs_never_mix(score, posts, monkeypatch, change, trainer):
    with monkeypatch.context() as patch:
        failing_after(patch, Journal, "save", 3, KeyboardInterrupt())
        score()
    options = ["--no-context"] if change == "options" else []
    if change == "input":
        posts.reverse().write_parquet("posts.parquet")
    elif change == "bundle":
        options = ["--bundle", manyviews.export(trainer(), out="other").folder]
    assert json.loads(score("--json", *options).out)["rows_resumed"] == 0


@pytest.fixture
def night(tmp_path, posts):
    """A partitioned folder of inputs, and its rows in order."""

    def write(count):
        rows = recombined(posts, count)
        for number, part in enumerate(rows.iter_slices(count // 4)):
            (tmp_path / f"night/hour={number}").mkdir(parents=True)
            part.write_parquet(tmp_path / f"night/hour={number}/part.parquet")
        return rows

    return write


def start(bundle, folder, *options):
    command = [
        sys.executable,
        "-c",
        SMALL_WINDOWS,
        "--input",
        "night",
        "--bundle",
        bundle,
        "--device",
        "cpu",
        "--json",
        *options,
    ]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def scored_night(folder):
    return pl.read_parquet(sorted(folder.glob("night.scored/*/part.parquet")), hive_partitioning=False)


def progress_marks(folder):
    return {
        str(Path(place, name))
        for place, _, names in os.walk(folder / ".night.scored.manyviews")
        for name in names
    }


def test_thirty_kills_lose_double_and_reorder_nothing(bundle, scorer, night, tmp_path):
    rows, moments = night(40_000), random.Random(0)
    for _ in range(30):
        before = progress_marks(tmp_path)
        with start(bundle, tmp_path) as job:
            # Timed from its first write, so that the kills fall in the work and not in the start-up.
            while job.poll() is None and progress_marks(tmp_path) == before:
                time.sleep(0.002)
            time.sleep(moments.uniform(0, 0.06))
            job.kill()
        assert job.returncode == -9
    out, _ = start(bundle, tmp_path).communicate()
    assert 0 < json.loads(out)["rows_resumed"] < len(rows)
    assert_frame_equal(scored_night(tmp_path), scorer.score(rows))


def actors_of(job):
    children = psutil.Process(job.pid).children(recursive=True)
    return [child for child in children if "MapWorker" in "".join(child.cmdline()[:1])]


def test_ray_gives_the_local_scores_through_a_killed_worker_and_a_resume(
    score, bundle, scorer, night, tmp_path, monkeypatch
):
    rows = night(8000)
    with monkeypatch.context() as patch:
        failing_after(patch, Journal, "save", 50, KeyboardInterrupt())
        score(source="night")
    before = progress_marks(tmp_path)
    with start(bundle, tmp_path, "--engine", "ray") as job:
        while job.poll() is None and len(progress_marks(tmp_path) - before) < 3:
            time.sleep(0.01)
        assert job.poll() is None, job.stderr.read()
        actors_of(job)[0].kill()
        out, err = job.communicate(timeout=240)
    assert job.returncode == 0, err
    assert json.loads(out)["rows_resumed"] == 2500
    assert_frame_equal(scored_night(tmp_path), scorer.score(rows))


@pytest.mark.parametrize("step", ["flush_to_disk", "remove"])
def test_a_crash_while_replacing_a_folder_never_brings_the_old_result_back(score, night, monkeypatch, step):
    night(200)
    score(source="night")
    again = ["--prefix", "new_", "--overwrite"]
    with monkeypatch.context() as patch:
        failing_after(patch, folders, step, 0, KeyboardInterrupt())
        assert score(*again, source="night").status
    assert score(*again, source="night").status == 0
    assert scored_night(Path())["new_status"].count() == 200
