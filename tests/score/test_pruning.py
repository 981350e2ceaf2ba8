"""`--prune`: which results of removed files go, and which stay."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from outputs import results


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


def test_prune_spares_what_a_broken_link_hides(night):
    Path("lake/day=0").rename("mounted")
    Path("lake/day=0").symlink_to(Path("mounted").resolve())
    night()
    Path("mounted").rename("unmounted")
    assert (night("--prune", "--skip-bad-files")["pruned"], len(results())) == ([], 3)


def test_prune_needs_a_job_that_succeeded(night):
    night()
    shutil.rmtree("lake/day=0")
    Path("lake/day=1/torn.parquet").write_text("torn")
    assert (night("--prune")["pruned"], len(results())) == ([], 3)
    assert night("--prune", "--skip-bad-files")["pruned"] == ["day=0/part.parquet"]


@pytest.mark.parametrize("left", ["", "text,context\n", "text,context\na,b\n"])
def test_prune_takes_most_of_an_output_only_when_told_so(night, left):
    night()
    shutil.rmtree("lake")
    Path("lake").mkdir()
    Path("lake/stray.csv").write_text(left)
    refused = night("--prune")
    assert (refused["exit"], "--prune-most" in refused["err"], len(results()) >= 3) == (2, True, True)
    assert len(night("--prune-most")["pruned"]) == 3


def test_prune_follows_a_compaction_of_the_whole_lake(night):
    night()
    rows = pl.read_parquet("lake/*/*", hive_partitioning=False)
    shutil.rmtree("lake")
    rows.write_parquet("lake/all.parquet", mkdir=True)
    assert (len(night("--prune")["pruned"]), len(pl.read_parquet("out"))) == (3, 60)


def test_the_limit_on_pruning_counts_the_rows_of_the_output_as_it_is_named(night, posts):
    only_first_day = "--where", f"id <= '{posts['id'][19]}'"
    night(*only_first_day, output="filtered")
    night()
    Path("lake/day=0/part.parquet").unlink()
    Path("lake/day=0/empty.csv").touch()
    assert "--prune-most" in night("--prune", *only_first_day, output="filtered")["err"]
    assert "--prune-most" in night("--prune", source="lake/day=0", output="out/day=0")["err"]
