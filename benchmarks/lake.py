"""Jobs on lakes: a rerun, Ctrl-C, wide rows, bad nights, and the driver's share of the work on Ray."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import polars as pl
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from benchmarks.bad_nights import BadNights
from benchmarks.cluster import running_cluster
from benchmarks.contest import run_parts
from benchmarks.pipeline import tiny_bundle

_HISTORIES = 300
QUIET = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}


def command(bundle, source, *options):
    return [
        sys.executable,
        "-m",
        "manyviews",
        "score",
        "--bundle",
        bundle.folder,
        "--input",
        source,
        "--json",
        *options,
    ]


def run(*arguments):
    started = time.perf_counter()
    summary = json.loads(subprocess.run(command(*arguments), check=True, **QUIET).stdout)
    return summary, time.perf_counter() - started


def empty_folder(contest):
    shutil.rmtree(folder := contest.work.resolve() / "lakes", ignore_errors=True)
    folder.mkdir()
    return folder


def rerun(contest):
    folder = empty_folder(contest)
    bundle, parts = tiny_bundle(contest), list(pl.read_parquet(contest.input(200_000)).iter_slices(99))

    def land(day):
        (folder / f"lake/day={day}").mkdir(parents=True)
        parts[day].write_parquet(folder / f"lake/day={day}/part.parquet")

    for day in range(2000):
        land(day)
    yield f"2,000 files of 99 rows: {run(bundle, folder / 'lake')[1]:.1f} s"
    before = {path: path.read_bytes() for path in folder.glob("lake.scored/*/*")}
    land(2000)
    summary, seconds = run(bundle, folder / "lake")
    same = sum(path.read_bytes() == content for path, content in before.items())
    yield f"with one more: {seconds:.1f} s, {summary['files_scored']} scored, {same:,} byte for byte the same"


def interrupt(contest):
    folder = empty_folder(contest)
    bundle, posts = contest.bundle("roberta-base"), pl.read_parquet(contest.input(30_000))
    posts.with_columns(pl.col("text").repeat_by(40).list.join(" ")).write_parquet(folder / "long.parquet")
    for wait in (5, 8, 11):
        with subprocess.Popen(command(bundle, folder / "long.parquet"), **QUIET) as job:
            time.sleep(wait)
            job.send_signal(signal.SIGINT)
            started = time.perf_counter()
        seconds = time.perf_counter() - started
        saved = sum(len(pl.read_ipc(path.read_bytes())) for path in folder.rglob("*.arrow"))
        yield f"Ctrl-C after {wait} s of long posts: stopped in {seconds:.2f} s, {saved:,} rows saved so far"


def wide(contest):
    folder = empty_folder(contest)
    random = np.random.default_rng(0)
    blobs = pl.Series("image", [random.bytes(500_000) for _ in range(2000)])
    pl.read_parquet(contest.input(2000)).with_columns(blobs).write_parquet(folder / "wide.parquet")
    for options in ([], ["--keep", "id"]):
        peak = contest.time_job(tiny_bundle(contest), folder / "wide.parquet", *options)["peak_mb"]
        yield f"2,000 rows of 500 KB {' '.join(options)}: peak {peak:,.0f} MB"


def cluster(contest):
    folder = empty_folder(contest)
    bundle = contest.bundle("taught")
    with running_cluster() as running:
        for count in (20_000, 200_000):
            options = "--output", folder / f"{count}.parquet", "--no-deduplicate", "--ray-address", "auto"
            job = running.start("head", *command(bundle, contest.input(count).resolve(), *options), **QUIET)
            summary, usage = json.loads(job.stdout.read()), os.wait4(job.pid, 0)[2]
            used = usage.ru_utime + usage.ru_stime
            yield f"{count:,} rows on two workers: {summary['seconds']:.1f} s, driver {used:.1f} CPU s"
    summary, _ = run(bundle, contest.input(count), "--output", folder / "local.parquet", "--no-deduplicate")
    equal = pl.read_parquet(folder / "local.parquet").equals(pl.read_parquet(folder / f"{count}.parquet"))
    yield f"{count:,} rows locally: {summary['seconds']:.1f} s, equal to the cluster's: {equal}"


def nights(contest):
    posts, seen = pl.read_parquet(contest.args.corpora / "epic/test.parquet"), Counter()
    given = {"bundle": contest.bundle("instant").folder, "posts": posts, "seen": seen}
    long = settings(
        max_examples=_HISTORIES,
        stateful_step_count=50,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(type("Nights", (BadNights,), given), settings=long)
    met = ", ".join(f"{times:,} {what}" for what, times in seen.items())
    yield f"{_HISTORIES} histories broke no invariant: {met}"


if __name__ == "__main__":
    run_parts(__doc__, rerun, interrupt, wide, nights, cluster)
