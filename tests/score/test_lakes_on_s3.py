"""A lake and its output on S3."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from manyviews_score.io.places import Place


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("hides_missing", [False, True])
@pytest.mark.parametrize("output", ["scored", "scored.csv"])
def test_a_grant_on_the_two_prefixes_is_enough(night, s3_server, output, hides_missing):
    def run(*options, partition=""):
        return night(
            *options, source=f"s3://posts/lake/{partition}", output=f"s3://posts/{output}/{partition}"
        )

    for path in Path("lake").glob("*/*"):
        s3_server.client.upload_file(str(path), "posts", path.as_posix())
    s3_server.grant(read=["lake/"], write=[f"{output}/"], hides_missing=hides_missing)
    assert (run(partition="day=1")["files_scored"], run()["files_scored"], run()["files_scored"]) == (1, 2, 0)
    s3_server.client.delete_object(Bucket="posts", Key="lake/day=0/part.parquet")
    summary = run("--prune", "--overwrite")
    assert (summary["files_scored"], len(summary["pruned"])) == (2, 1)
    filled = [name for name, stat in Place.of(f"s3://posts/{output}").files().items() if stat.size]
    assert output != "scored" or sorted(filled) == ["day=1/part.parquet", "day=2/part.parquet"]


def test_storage_that_is_down_is_not_the_users_mistake(night, s3, monkeypatch):
    def throttled(*_):
        raise OSError("When reading information for key: AWS Error SLOW_DOWN during HeadObject operation")

    monkeypatch.setattr(Place, "version", throttled)
    assert night("--skip-bad-files")["exit"] == 1
