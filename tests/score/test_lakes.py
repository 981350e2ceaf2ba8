"""Folders of files that change from night to night."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from faults import failing_after
from polars.testing import assert_frame_equal

from manyviews_score.folders import digest
from manyviews_score.io.places import Place
from manyviews_score.jobs.files import FileScorer
from manyviews_score.ledger.store import Ledger
from manyviews_score.ledger.locks import holding


@pytest.fixture
def land(posts):
    def write(day, lake="lake/day={}"):
        (path := Path(lake.format(day), "part.parquet")).parent.mkdir(parents=True, exist_ok=True)
        posts[20 * day : 20 * day + 20].write_parquet(path)

    return write


@pytest.fixture
def night(score, land):
    """Scores a lake of three days into `out`. Its summary has the exit status and messages too."""
    for day in range(3):
        land(day)

    def run(*options, source="lake", output="out"):
        result = score("--json", "--output", output, *options, source=source)
        return json.loads(result.out or "{}") | {"exit": result.status, "err": result.err}

    return run


def results(folder="out"):
    return {
        str(p.relative_to(folder)): (p.read_bytes(), p.stat().st_mtime_ns)
        for p in Path(folder).rglob("*.parquet")
    }


def test_a_rerun_scores_only_new_and_changed_files(night, land, posts):
    night()
    before = results()
    land(3)
    posts.tail(7).write_parquet("lake/day=0/part.parquet")
    summary = night()
    assert [summary[key] for key in ("files_scored", "files_unchanged", "rows", "rows_resumed")] == [
        2,
        2,
        67,
        40,
    ]
    assert {name for name, found in results().items() if found != before.get(name)} == {
        "day=0/part.parquet",
        "day=3/part.parquet",
    }
    assert (night()["files_scored"], night()["rows"]) == (0, 67)


def test_the_output_reads_as_it_is(night):
    Path("lake/day=1/empty.csv").touch()
    night()
    assert (
        len(pl.read_parquet("out"))
        == len(pq.read_table("out"))
        == len(duckdb.sql("FROM 'out/**/*.parquet'"))
        == 60
    )
    assert Path("out/_SUCCESS").exists()
    Path("out/.DS_Store").write_text("Finder")
    assert (night()["files_unchanged"], night("--overwrite")["exit"]) == (4, 0)


def test_only_prune_deletes_and_only_within_the_input(night):
    night()
    shutil.rmtree("lake/day=0")
    assert night()["orphaned_results"] == night("--overwrite")["orphaned_results"] == ["day=0/part.parquet"]
    assert (
        night("--prune", source="lake/day=1")["pruned"]
        == night("--prune", source="lake/day=[12]")["pruned"]
        == []
    )
    assert len(results()) == 3
    assert night("--prune")["pruned"] == ["day=0/part.parquet"]
    assert sorted(os.listdir("out")) == ["_SUCCESS", "day=1", "day=2"]  # noqa: PTH208


@pytest.mark.parametrize("output", ["out", "out/day=1"])
def test_one_partition_leaves_the_others_alone(night, output):
    assert night(source="lake/day=1", output=output)["exit"] == 0
    assert night()["files_scored"] == 2
    before = results()
    assert night("--overwrite", source="lake/day=1", output=output)["files_scored"] == 1
    assert [name for name, found in results().items() if found != before[name]] == ["day=1/part.parquet"]


def test_folders_that_are_no_partitions_never_replace_each_other(night, land):
    for day in (1, 2):
        land(day, "plain/{}")
    assert (night(source="plain/1")["exit"], night(source="plain/2")["exit"]) == (0, 2)
    assert (night(source="plain")["files_scored"], night(source="plain/2")["files_scored"]) == (1, 0)
    assert pl.read_parquet("out")["id"].n_unique() == len(pl.read_parquet("out")) == 40


def test_other_options_need_overwrite_and_what_is_not_redone_is_named(night, land):
    night()
    shutil.rmtree("lake/day=0")
    land(3)
    for source in ("lake", "lake/day=3"):
        assert "--overwrite" in night("--threshold", "0.9", source=source)["err"]
    assert len(results()) == 3
    assert night("--threshold", "0.9", "--overwrite")["stale_results"] == ["day=0/part.parquet"]
    again = night("--threshold", "0.9")
    assert (again["exit"], again["files_scored"], again["stale_results"]) == (0, 0, ["day=0/part.parquet"])


def test_bad_files_are_named_and_stop_no_other(night, land):
    Path("lake/day=0/part.parquet").write_text("torn")
    Path("lake/day=1/link.parquet").symlink_to("nowhere")
    Path("lake/day=1/notes.txt").write_text("a")
    failed = night()
    assert (failed["exit"], len(failed["bad_files"]), len(results())) == (2, 3, 2)
    assert all(name in failed["err"] for name in ("day=0/part.parquet", "link.parquet", "notes.txt"))
    assert not Path("out/_SUCCESS").exists()
    land(0)
    mended = night("--skip-bad-files")
    assert (mended["exit"], mended["files_scored"], Path("out/_SUCCESS").exists()) == (0, 1, True)


def test_a_file_that_lands_or_changes_during_a_job_waits_for_the_next(night, land, posts, monkeypatch):
    write = FileScorer.write

    def meddling(self, table, *rest):
        written = write(self, table, *rest)
        if "day=1" in str(table.file):
            land(3)
            posts.tail(5).write_parquet(str(table.file))
        return written

    with monkeypatch.context() as patch:
        patch.setattr(FileScorer, "write", meddling)
        assert "changed while" in night()["err"]
    assert sorted(results()) == ["day=0/part.parquet", "day=2/part.parquet"]
    assert (night()["files_scored"], len(pl.read_parquet("out"))) == (2, 65)


def test_earlier_results_inside_the_input_are_not_scored(night, score):
    score(source="lake/day=0/part.parquet")
    assert [night(output="lake/out")["rows"] for _ in range(2)] == [60, 60]


def test_a_result_that_was_deleted_is_redone_and_one_that_was_edited_is_kept(night):
    night()
    Path("out/day=0/part.parquet").unlink()
    os.utime("out/day=1/part.parquet", (0, 0))
    assert night()["files_scored"] == 1
    pl.read_parquet("out/day=2/part.parquet").head(3).write_parquet("out/day=2/part.parquet")
    assert "edited since" in night()["err"]


@pytest.mark.parametrize("options", [[], ["--prefix", "new_", "--overwrite"]])
@pytest.mark.parametrize(
    ("owner", "name"), [(Ledger, "record"), (Place, "receive"), (Place, "delete_folder"), (Place, "delete")]
)
@pytest.mark.parametrize("calls", range(4))
def test_a_failure_at_each_step_of_publishing(
    night, land, scorer, posts, monkeypatch, owner, name, calls, options
):
    night()
    land(3)
    posts.tail(9).write_parquet("lake/day=1/part.parquet")
    shutil.rmtree("lake/day=0")
    with monkeypatch.context() as patch:
        failing_after(patch, owner, name, calls, KeyboardInterrupt())
        night("--prune", *options)
    assert night("--prune", *options)["exit"] == 0
    wanted = scorer.score(pl.read_parquet("lake"), prefix="new_" if options else "")
    assert_frame_equal(pl.read_parquet("out"), wanted, check_column_order=False)


def test_s3_keeps_the_same_promises(night, s3, posts):
    def put(day, rows):
        rows.write_parquet("part")
        s3.upload_file("part", "posts", f"lake/day={day}/part.parquet")

    def run(*options):
        return night(*options, source="s3://posts/lake", output="s3://posts/out")

    for day in range(3):
        put(day, posts[day : day + 2])
    assert (run()["files_scored"], run()["files_scored"], run("--prefix", "x")["exit"]) == (3, 0, 2)
    put(1, posts[1:3].reverse())
    s3.delete_object(Bucket="posts", Key="lake/day=0/part.parquet")
    summary = run("--prune")
    assert (summary["files_scored"], summary["pruned"]) == (1, ["day=0/part.parquet"])
    out = Place.of("s3://posts/out")
    assert sorted(out.files()) == ["_SUCCESS", "day=1/part.parquet", "day=2/part.parquet"]
    assert (
        pq.read_table(out.path, filesystem=out.filesystem)["id"].to_pylist()
        == posts["id"][[2, 1, 2, 3]].to_list()
    )
    assert night(source="posts.parquet", output="s3://posts/one.csv")["rows"] == 360


def test_a_second_job_on_s3_is_refused_until_the_first_is_gone(night, s3):
    lock = Place.of("s3://posts/.out.manyviews/lock")
    (lock / "elsewhere-1").write(b"")
    assert "Another manyviews job" in night(output="s3://posts/out")["err"]
    (lock / "elsewhere-1").delete()
    with holding(lock, lock):
        (own,) = lock.files()
    (lock / f"{own.partition('-')[0]}-{2**22 + 1}").write(b"")  # a process of this machine that is dead
    assert night(output="s3://posts/out")["exit"] == 0


def test_storage_that_is_down_is_not_the_users_mistake(night, s3, monkeypatch):
    def throttled(*_):
        raise OSError("When reading information for key: AWS Error SLOW_DOWN during HeadObject operation")

    monkeypatch.setattr(Place, "version", throttled)
    assert night("--skip-bad-files")["exit"] == 1


@pytest.fixture
def released(cli, pytestconfig, monkeypatch):
    """A lake as release 0.2.0 scored it, with the receipt moved to today's folder."""
    with zipfile.ZipFile(pytestconfig.rootpath / "tests/export/stored/format-1.zip") as archive:
        archive.extractall()
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "output-0.2.0.zip") as archive:
        archive.extractall()
    receipt = json.loads((path := Path(".out.manyviews/receipt.json")).read_text())
    for name, (_, modified) in receipt["files"].items():
        os.utime(Path("out", name), ns=(modified, modified))
    facts = json.loads(Path("fingerprint.json").read_text())
    assert digest(facts) == receipt["setup"]["job"]
    for own in facts[1]:
        own[0] = str(Path(own[0].removeprefix("/")).resolve())
        os.utime(own[0], ns=(own[2], own[2]))
    receipt["setup"]["job"] = digest(facts)
    path.write_text(json.dumps(receipt))
    return lambda *options: cli(
        "score", "--input", "lake", "--output", "out", "--bundle", "bundle", "--json", *options
    )


def test_an_output_of_the_last_release_is_taken_over(released, land):
    before = results()
    land(3)
    assert released("--threshold", "0.9").status == 2
    summary = json.loads(released().out)
    assert (summary["files_scored"], summary["rows"], results().items() > before.items()) == (1, 80, True)


def test_it_loses_no_day_that_has_aged_out(released):
    before = results()
    shutil.rmtree("lake/day=0")
    assert json.loads(released().out)["orphaned_results"] == ["day=0/part.parquet"]
    assert (len(results()), results()["day=0/part.parquet"]) == (3, before["day=0/part.parquet"])


def test_it_can_be_taken_over_one_partition_at_a_time(released, land):
    before = results()
    land(3)
    assert json.loads(released("--input", "lake/day=3").out)["files_scored"] == 1
    assert (json.loads(released("--prune").out)["files_scored"], results().items() > before.items()) == (
        0,
        True,
    )


def test_a_lake_that_was_moved_is_done_but_a_twin_of_the_same_size_and_time_is_not(night):
    night()
    shutil.copytree("lake", "twin")
    assert night(source="twin")["exit"] == 2
    shutil.rmtree("lake")
    assert night(source="twin")["files_unchanged"] == 3


def test_it_is_not_replaced_by_another_input_with_the_same_names(released, land):
    for day in range(3):
        land(day, "other/day={}")
    assert "--overwrite" in released("--input", "other").err


def test_prune_spares_what_a_broken_link_hides(night):
    Path("lake/day=0").rename("mounted")
    Path("lake/day=0").symlink_to(Path("mounted").resolve())
    night()
    Path("mounted").rename("unmounted")
    assert (night("--prune", "--skip-bad-files")["pruned"], len(results())) == ([], 3)
