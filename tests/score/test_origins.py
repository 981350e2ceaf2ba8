"""Knowing a result's origin after a move, without a ledger, and from an earlier release."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest
from outputs import results

STORED = Path(__file__).with_name("stored")


def test_a_result_says_which_input_bundle_and_options_made_it(night, scorer, tmp_path):
    night("--threshold", "0.9", "--keep", "id")
    stamp = pl.read_parquet_metadata("out/day=1/part.parquet")
    assert (stamp["manyviews.input"], stamp["manyviews.bundle_id"]) == (
        "day=1/part.parquet",
        scorer.manifest.id,
    )
    assert json.loads(stamp["manyviews.options"]) == {"threshold": 0.9, "keep": ["id"]}
    assert str(tmp_path) not in str(stamp)


@pytest.mark.parametrize("loses_ledger", [False, True])
@pytest.mark.parametrize("moved", ["lake", "out"])
def test_a_move_costs_nothing(night, land, moved, loses_ledger):
    night()
    Path("disk").mkdir()
    for name in (moved, *([".out.manyviews"] if moved == "out" else [])):
        Path(name).rename(f"disk/{name}")
    lake, out = ("disk/lake", "out") if moved == "lake" else ("lake", "disk/out")
    if loses_ledger:
        shutil.rmtree(Path(out).with_name(".out.manyviews"))
    shutil.rmtree(f"{lake}/day=0")
    land(5, f"{lake}/day=1")
    summary = night("--prune", source=lake, output=out)
    assert (summary["files_scored"], summary["pruned"]) == (1, ["day=0/part.parquet"])
    for day in (1, 2):  # the move is remembered, once no file is left to show it
        land(day + 5, f"{lake}/day={day}")
    assert night(source=lake, output=out)["files_scored"] == 2


def test_a_twin_of_the_same_size_and_time_is_another_lake(night):
    night()
    shutil.copytree("lake", "twin")
    assert night(source="twin")["exit"] == 2
    shutil.rmtree("lake")
    assert night(source="twin")["files_unchanged"] == 3


def test_another_lake_does_not_replace_the_results_of_one_that_is_gone(night, land):
    night()
    before = results()
    shutil.rmtree("lake")
    land(7, "other/day=1")
    assert ("--overwrite" in night(source="other")["err"], results()) == (True, before)


def test_prune_spares_the_results_of_another_lake(night, land):
    land(7, "other/day=7")
    assert (night()["exit"], night("--prune", source="other")["pruned"], len(results())) == (0, [], 4)


@pytest.mark.parametrize("kind", ["parquet", "arrow", "csv", "tsv", "jsonl"])
def test_a_lost_ledger_costs_time_at_worst(night, kind):
    def run(*options):
        shutil.rmtree(f".out.{kind}.manyviews", ignore_errors=True)
        return night(*options, output=f"out.{kind}")

    for path in Path("lake").glob("*/*"):  # empty cells, which must not pass for a header
        pl.read_parquet(path.read_bytes()).with_columns(gap=pl.lit(None, pl.String)).write_parquet(path)
    run()
    before = {path: path.read_bytes() for path in Path(f"out.{kind}").glob("*/*")}
    assert "--overwrite" in run("--threshold", "0.999")["err"]
    assert before == {path: path.read_bytes() for path in before}
    shutil.rmtree("lake/day=0")
    summary = run("--prune")
    assert (summary["files_scored"], summary["pruned"]) == (
        0 if kind == "parquet" else 2,
        [f"day=0/part.{kind}"],
    )
    assert run("--prefix", "new_", "--overwrite")["files_scored"] == 2


def test_an_output_inside_its_lake_outlives_its_ledger(night):
    night(output="lake/out")
    shutil.rmtree("lake/.out.manyviews")
    assert night(output="lake/out")["files_unchanged"] == 3


@pytest.mark.parametrize("loses_ledger", [False, True])
def test_edits_and_copies_of_results_are_neither_replaced_nor_pruned(night, loses_ledger):
    night()
    shutil.copy("out/day=0/part.parquet", "out/day=0/backup.parquet")
    pq.write_table(pq.ParquetFile("out/day=1/part.parquet").read(), "out/day=1/derived.parquet")
    if loses_ledger:
        shutil.rmtree(".out.manyviews")
    assert (night("--prune-most")["pruned"], len(results())) == ([], 5)
    Path("out/day=1/derived.parquet").replace("out/day=1/part.parquet")
    assert "edited since" in night()["err"]


@pytest.fixture
def released(cli, pytestconfig):
    """Unpacks a lake with what a release made of it, and gives a command that scores it."""

    def unpack(release, bundle):
        shutil.unpack_archive(pytestconfig.rootpath / f"tests/export/stored/{bundle}.zip")
        with zipfile.ZipFile(STORED / f"output-{release}.zip") as archive:
            archive.extractall()
        for path in Path().glob(".*.manyviews/results/*.json"):  # its paths and times are this machine's now
            entry = json.loads(path.read_text().replace('"/lake', f'"{Path.cwd()}/lake'))
            os.utime(entry["source"], ns=(0, int(entry["version"].partition("-")[2])))
            path.write_text(json.dumps(entry))

        def run(*options, source="lake", output="out"):
            given = "--input", source, "--output", output, "--bundle", "bundle", "--device", "cpu", "--json"
            result = cli("score", *given, *options)
            return json.loads(result.out or "{}") | {"exit": result.status, "err": result.err}

        return run

    return unpack


@pytest.mark.parametrize("output", ["out", "out.csv"])
@pytest.mark.parametrize("lake", ["lake", "moved"])
def test_an_output_of_format_2_goes_on_without_rescoring(released, land, output, lake):
    run = released("0.3.0", "format-2-table")
    before = {path: path.read_bytes() for path in Path(output).glob("day=[12]/*")}
    Path("lake").rename(lake)
    land(3, lake + "/day={}")
    shutil.rmtree(f"{lake}/day=0")
    summary = run("--prune", source=lake, output=output)
    assert (summary["files_scored"], summary["rows"], len(summary["pruned"])) == (1, 60, 1)
    assert before == {path: path.read_bytes() for path in before}


def test_an_output_of_format_1_is_kept_until_it_is_matched_or_overwritten(released, land):
    run = released("0.2.0", "format-1")
    before = results()
    shutil.rmtree("lake/day=0")
    land(3)
    assert (run("--threshold", "0.9")["exit"], results()) == (2, before)
    assert run("--overwrite")["orphaned_results"] == ["day=0/part.parquet"]
    assert (len(pl.read_parquet("out")), run("--prune")["pruned"]) == (80, ["day=0/part.parquet"])


@pytest.mark.parametrize("left", ["other/new.txt", None])
def test_results_of_another_lake_that_is_gone_are_named_and_need_prune_most(night, land, left):
    land(7, "other/day=7")
    night(source="other")
    shutil.rmtree("other/day=7" if left else "other")
    summary = night("--prune")
    assert (summary["pruned"], summary["orphaned_results"]) == ([], ["day=7/part.parquet"])
    assert night("--prune-most")["pruned"] == ["day=7/part.parquet"]


def test_a_lake_that_lost_its_times_is_known_by_its_rows(night):
    for path in Path("lake").glob("*/*"):
        pl.read_parquet(path.read_bytes()).with_columns(gap=float("nan")).write_parquet(path)
    night()
    shutil.copytree("lake", "moved", copy_function=shutil.copyfile)
    shutil.rmtree("lake")
    shutil.rmtree("moved/day=0")
    assert night(source="moved")["files_scored"] == 2
    assert night("--prune", source="moved")["pruned"] == ["day=0/part.parquet"]


def test_without_a_ledger_a_glob_prunes_no_result_of_a_file_that_it_leaves_out(night, posts):
    posts.head(3).write_ndjson("lake/day=0/more.jsonl")
    night(output="out.csv")
    shutil.rmtree(".out.csv.manyviews")
    assert night("--prune", source="lake/*/*.parquet", output="out.csv")["pruned"] == []


def test_a_job_of_format_2_that_was_killed_while_publishing_goes_on(released, land):
    run = released("0.3.0", "format-2-table")
    for path in Path(".out.manyviews/results").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"counts": None, "seal": None}))
    land(7, "lake/day=1")
    assert run()["files_scored"] == 3
