"""Folders of files that change from night to night."""

import os
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from faults import failing_after
from outputs import results, successes
from polars.testing import assert_frame_equal

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.places import Place
from manyviews_score.jobs import workers
from manyviews_score.jobs.files import FileScorer
from manyviews_score.ledger.store import Ledger
from manyviews_score.runtime.scorer import Scorer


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


@pytest.mark.slow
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


def edit(path):
    pq.write_table(pq.ParquetFile(path).read()[:3], path)  # which keeps all of the metadata


def test_overwrite_lasts_for_its_own_command(night):
    night()
    Path("lake/day=0/torn.parquet").write_text("torn")
    assert [night("--overwrite")["files_scored"] for _ in range(2)] == [3, 3]
    edit("out/day=1/part.parquet")
    before = results()
    assert ("edited since" in night()["err"], results()) == (True, before)


def test_an_overwrite_that_was_cut_short_continues_only_under_the_flag(night, monkeypatch):
    night()
    monkeypatch.setattr(workers, "_FILES_IN_FLIGHT", 1)
    with monkeypatch.context() as patch:
        failing_after(patch, Ledger, "publish", 2, KeyboardInterrupt())
        night("--prefix", "new_", "--overwrite")
    assert "--overwrite" in night("--prefix", "new_")["err"]
    assert night("--prefix", "new_", "--overwrite")["files_scored"] == 1


@pytest.mark.parametrize("content", ["", "\n", "\n" * 1000])
def test_an_input_that_is_emptied_keeps_its_result(night, posts, content):
    posts.head(5).write_ndjson(path := Path("lake/day=0/more.jsonl"))
    night()
    night(source=path, output="one.parquet")
    before = results()
    path.write_text(content)
    summary = night()
    assert (results(), "day=0/more." in str([summary["orphaned_results"], summary["bad_files"]])) == (
        before,
        True,
    )
    assert (night(source=path, output="one.parquet")["exit"], len(pl.read_parquet("one.parquet"))) == (2, 5)


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        (["lake/day=0", "lake/day=2"], ["day=0/part.parquet", "day=2/part.parquet"]),
        (["lake/day=0/part.parquet", "lake/day=[02]"], ["day=0/part.parquet", "day=2/part.parquet"]),
        (["jan", "feb"], ["feb/part.parquet", "jan/part.parquet"]),
    ],
)
def test_several_inputs_are_all_read_once(night, score, land, inputs, names):
    land(0, "jan")
    land(2, "feb")
    first, second = inputs
    assert night("--input", second, source=first)["rows"] == 40
    assert (sorted(results()), night("--input", first, source=second)["files_scored"]) == (names, 0)
    assert len(score("--input", second, "--output", "-", source=first).out.splitlines()) == 40


def test_an_output_that_holds_its_ledger_reads_as_one_table_after_a_failure(night, monkeypatch):
    monkeypatch.setattr(Place, "is_root", property(lambda place: place.name == "out"))
    with monkeypatch.context() as patch:
        failing_after(patch, Ledger, "publish", 0, KeyboardInterrupt())
        night(source="lake/day=1", output="out/day=1")
    assert any(stat.size for stat in Place.of("out/.manyviews").files().values())
    assert (night()["exit"], len(pl.read_parquet("out")), night()["files_scored"]) == (0, 60, 0)


def test_a_partition_has_its_outputs_format(night):
    night(source="lake/day=1", output="out.csv/day=1")
    assert (night(output="out.csv")["files_scored"], len(pl.read_csv("out.csv/*/*.csv"))) == (2, 60)


def test_a_device_that_fails_is_not_the_files_fault(night, monkeypatch):
    failing_after(monkeypatch, Scorer, "score_window", 1, ManyviewsError("The device is broken"))
    ended = night("--skip-bad-files")
    assert (ended["exit"], "Not scored" in ended["err"], successes()) == (2, False, [])


def test_a_bad_files_old_result_stops_no_later_job(night, land):
    night()
    Path("lake/day=0/part.parquet").write_text("torn")
    assert night("--prefix", "new_", "--overwrite", "--skip-bad-files")["exit"] == 0
    land(3)
    later = night("--prefix", "new_", "--skip-bad-files")
    assert (later["exit"], later["files_scored"], later["stale_results"]) == (0, 1, ["day=0/part.parquet"])
    land(0)
    assert "--overwrite" in night("--prefix", "new_")["err"]


def test_no_result_gets_a_name_that_readers_pass_over(night, land):
    land(5, "_late")
    assert "pass over '_late/part.parquet'" in night("--input", "_late")["err"]


def test_an_input_that_loses_all_its_rows_is_named(night, posts):
    night()
    posts.clear().write_parquet("lake/day=0/part.parquet")
    assert "day=0/part.parquet had 20 rows" in night()["err"]


def test_an_input_that_is_saved_in_another_format_is_a_changed_one(night, posts):
    night()
    Path("lake/day=0/part.parquet").unlink()
    posts.head(3).write_csv("lake/day=0/part.csv")
    assert (night()["files_scored"], len(pl.read_parquet("out"))) == (1, 43)


def test_a_clash_of_names_says_whose_result_is_there(night, land):
    night()
    land(7, "other/day=1")
    assert "/lake/day=1/part.parquet, and" in night(source="other")["err"]


def test_an_unfinished_output_is_not_sampled_without_a_word(night, cli):
    Path("lake/day=0/part.parquet").write_text("torn")
    night()
    assert "'day=0/part.parquet'" in cli("sample", "--input", "out", "--size", 5, "--output", "s.csv").err
