"""`_SUCCESS`: it stands only over a folder whose every file was scored."""

import shutil
from pathlib import Path

import pytest
from outputs import successes

from manyviews_score.jobs import workers
from manyviews_score.jobs.files import FileScorer


@pytest.mark.parametrize(("failing", "other"), [("", "day=1"), ("day=1", "")])
def test_success_at_no_level_survives_a_failure_under_it(night, land, failing, other):
    def run(partition):
        return night(source=f"lake/{partition}", output=f"out/{partition}")["exit"]

    assert (run("day=1"), run("day=2"), run(""), successes()) == (0, 0, 0, [".", "day=1", "day=2"])
    Path("lake/day=1/part.parquet").write_text("torn")
    assert (run(failing), successes()) == (2, ["day=2"])
    land(0)
    assert "day=1/.part.parquet.unfinished" in night(source="lake/day=0")["err"]
    assert successes() == ["day=2"]
    land(1)
    assert (run(other), successes()) == (0, [".", "day=1", "day=2"])


def test_a_job_on_other_files_does_not_vouch_for_a_bad_one(night, land, posts):
    posts.head(3).write_csv("lake/day=0/more.csv")
    Path("lake/day=0/part.parquet").write_text("torn")
    land(7, "other/day=7")
    night()
    assert (night(source="lake/*/*.csv")["exit"], night(source="other")["exit"], successes()) == (0, 0, [])


def test_a_wrong_option_takes_no_success_away(night):
    night()
    assert (night("--overwrite", "--text-column", "typo")["exit"], successes()) == (2, ["."])


@pytest.mark.parametrize(("folder", "message"), [("out", "was removed"), (".out.manyviews", "lost its lock")])
def test_no_success_follows_a_removal_during_the_job(night, monkeypatch, folder, message):
    publish = FileScorer._publish

    def removing(self, task, *rest):
        if "day=2" in task.entry.name:
            shutil.rmtree(folder)
        return publish(self, task, *rest)

    monkeypatch.setattr(workers, "_FILES_IN_FLIGHT", 1)
    monkeypatch.setattr(FileScorer, "_publish", removing)
    ended = night()
    assert (ended["exit"], message in ended["err"], successes()) == (1, True, [])
