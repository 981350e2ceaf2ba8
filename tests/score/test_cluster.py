"""A real Ray cluster of a head and two workers."""

import json
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.cluster import ADDRESSES, can_make_namespaces, ip, running_cluster
from benchmarks.inputs import recombined

pytestmark = pytest.mark.cluster
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(scope="module")
def cluster():
    if not can_make_namespaces():
        pytest.skip("needs `ip` and the right to make network namespaces")
    with running_cluster() as running:
        assert not any(ip(f"-n {space} route show default") for space in running.spaces.values())
        yield running


@pytest.fixture
def lake(tmp_path, posts, bundle):
    """Its rows, and the command that scores them."""
    rows = recombined(posts, 60_000)
    (tmp_path / "lake").mkdir()
    rows.head(500).write_csv(tmp_path / "lake/a.csv")
    rows.tail(-500).cast({"id": pl.String}).write_parquet(tmp_path / "lake/b.parquet", row_group_size=5000)
    return rows.cast({"id": pl.String}), [
        "score",
        "--input",
        tmp_path / "lake",
        "--bundle",
        bundle,
        "--json",
        "--engine",
        "ray",
    ]


def test_ray_job_submit_gives_the_local_scores(cluster, lake, scorer, tmp_path):
    rows, command = lake
    job = cluster.start(
        "head", "ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--", *command, **PIPES
    )
    out, err = job.communicate(timeout=300)
    assert (job.returncode, "Ray, 2 CPU(s)" in out) == (0, True), out + err
    assert_frame_equal(pl.read_parquet(tmp_path / "lake.scored"), scorer.score(rows))


def score_into(output, cluster, command):
    options = "--ray-address", "auto", "--skip-bad-files", "--output", output
    job = cluster.start("head", *command, *options, **PIPES)
    out, err = job.communicate(timeout=300)
    return job.returncode, out, err


def test_a_node_that_cannot_see_the_output_leaves_the_job_to_the_other(cluster, lake, scorer):
    (rows, command), output = lake, cluster.hidden_from("first") / "out"
    status, out, err = score_into(output, cluster, command)
    assert (status, err.count(f"{ADDRESSES['first']} gets no more tasks: It cannot see")) == (0, 1), err
    assert (json.loads(out)["bad_files"], (output / "_SUCCESS").exists()) == ({}, True)
    assert "Trying again" not in err
    assert_frame_equal(pl.read_parquet(output), scorer.score(rows))


def test_an_output_that_no_node_can_see_is_the_machines_fault(cluster, lake):
    output = cluster.hidden_from("first", "second") / "out"
    status, _, err = score_into(output, cluster, lake[1])
    assert (status, (output / "_SUCCESS").exists()) == (1, False), err
    assert all(f"- {ADDRESSES[node]}: It cannot see" in err for node in ("first", "second"))


def test_a_worker_dies_during_the_job(cluster, lake, scorer, tmp_path):
    rows, command = lake
    job = cluster.start("head", *command, "--ray-address", f"{ADDRESSES['head']}:6379", **PIPES)
    while job.poll() is None and len(list(Path(tmp_path, ".lake.scored.manyviews").rglob("*.arrow"))) < 3:
        time.sleep(0.01)
    cluster.kill("second")
    out, err = job.communicate(timeout=300)
    assert (job.returncode, "was lost" in err) == (0, True), err
    assert json.loads(out)["rows"] == len(rows)
    assert_frame_equal(pl.read_parquet(tmp_path / "lake.scored"), scorer.score(rows))
