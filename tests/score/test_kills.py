"""Real processes that are killed, interrupted, or run side by side."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import manyviews
from benchmarks.inputs import recombined

SMALL_WINDOWS = """
import os
from manyviews_score.io.places import Place
from manyviews_score.ledger import checkpoints
from manyviews_score.runtime import windows
windows._MOST_ROWS["core"], checkpoints._LOCAL_SECONDS = 64, 0.005
if step := os.environ.get("DIE_AT"):
    def die_at(method, original):
        def call(place, *arguments):
            if step == f"before {method} {place.name.rpartition('.')[2]}":
                os.kill(os.getpid(), 9)
            original(place, *arguments)
            if step == f"after {method} {place.name.rpartition('.')[2]}":
                os.kill(os.getpid(), 9)
        setattr(Place, method, call)
    for method in ("write", "receive", "delete", "delete_folder"):
        die_at(method, getattr(Place, method))
from manyviews.cli import score_main
score_main()
"""


@pytest.fixture
def start(bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-c", SMALL_WINDOWS, "--input", "lake", "--output", "out", "--bundle", bundle]
    return lambda *options: subprocess.Popen(
        [*command, "--device", "cpu", "--json", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def land(day, rows):
    Path(f"lake/day={day}").mkdir(parents=True, exist_ok=True)
    rows.write_parquet(f"lake/day={day}/part.parquet", row_group_size=1000)


def marks(ending=""):
    return {
        Path(place, name)
        for place, _, names in os.walk(".out.manyviews")
        for name in names
        if name.endswith(ending)
    }


def wait_for_work(job, ending="", count=1):
    before = marks(ending)
    while job.poll() is None and len(marks(ending) - before) < count:
        time.sleep(0.002)


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        "after delete _SUCCESS",
        "before write json",
        "before receive parquet",
        "after receive parquet",
        "after delete parquet",
        "after delete json",
        "before write _SUCCESS",
        "before delete_folder work",
    ],
)
def test_a_kill_aimed_at_each_step_of_publishing(start, scorer, posts, monkeypatch, step):
    for day in (1, 2):
        land(day, posts.head(day))
    start().communicate()
    shutil.rmtree("lake/day=1")
    land(2, posts.tail(9))
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AT", step)
        assert start("--prune").wait() == -signal.SIGKILL
    assert not Path("out/_SUCCESS").exists()
    land(3, posts.tail(5))
    start("--prune").communicate()
    assert_frame_equal(
        pl.read_parquet("out"), scorer.score(pl.read_parquet("lake")), check_column_order=False
    )


@pytest.mark.slow
def test_a_killed_jobs_claim_stops_no_other_and_a_live_one_does(start, posts):
    land(1, recombined(posts, 30_000))
    with start() as job:
        wait_for_work(job, ".arrow")
        job.send_signal(signal.SIGSTOP)
        assert "Another manyviews job" in start().communicate()[1]
        job.kill()
    assert json.loads(start().communicate()[0])["rows"] == 30_000


@pytest.mark.slow
def test_ctrl_c_keeps_what_was_scored(start, posts):
    land(1, recombined(posts, 30_000))
    with start() as job:
        wait_for_work(job, ".arrow")
        job.send_signal(signal.SIGINT)
        _, err = job.communicate()
    assert (job.returncode, "Traceback" in err, Path("out/_SUCCESS").exists()) == (130, False, False)
    assert 0 < json.loads(start().communicate()[0])["rows_resumed"] < 30_000


STALLED = """
import os, signal, threading, polars
from manyviews_score.threads import ordered_map
def stall(*_):
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    threading.Event().wait()
try:
    next({})
except KeyboardInterrupt:
    os._exit(130)
"""


@pytest.mark.parametrize("stalled", ["ordered_map(stall, [1], 1)", "ordered_map(str, map(stall, [1]), 1)"])
def test_ctrl_c_does_not_wait_for_work_or_input(stalled):
    assert subprocess.run([sys.executable, "-c", STALLED.format(stalled)], timeout=120).returncode == 130


@pytest.mark.slow
def test_ray_splits_a_file_and_outlives_a_killed_worker(start, scorer, posts):
    rows = recombined(posts, 40_000)
    land(1, rows.head(100))
    land(2, rows.tail(-100))
    Path("lake/torn.parquet").write_text("torn")
    with start("--engine", "ray", "--skip-bad-files") as job:
        wait_for_work(job, ".arrow")
        children = psutil.Process(job.pid).children(recursive=True)
        while job.poll() is None and not (
            busy := [c for c in children if c.is_running() and "ray::_work" in "".join(c.cmdline())]
        ):
            time.sleep(0.002)
        busy[0].kill()
        out, err = job.communicate(timeout=240)
    assert (job.returncode, "Trying again" in err, len(json.loads(out)["bad_files"])) == (0, True, 1), err
    assert_frame_equal(pl.read_parquet("out").drop("day"), scorer.score(rows))


@pytest.mark.slow
def test_ray_explains_as_the_python_api_does(start, bundle, posts):
    land(1, posts)
    with start("--engine", "ray", "--explain") as job:
        _, err = job.communicate(timeout=240)
    assert job.returncode == 0, err
    explained = manyviews.Scorer(bundle, device="cpu", explain=True).score(posts)
    assert_frame_equal(pl.read_parquet("out").drop("day"), explained)


def test_ray_client_is_refused_with_what_to_do(score):
    assert "ray job submit" in score("--ray-address", "ray://127.0.0.1:1").err
