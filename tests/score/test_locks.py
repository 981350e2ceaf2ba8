"""One job at a time on an output, on a disk and on S3."""

import time

import pytest
from outputs import results

from manyviews_score.errors import LeaseLostError
from manyviews_score.io.places import Place
from manyviews_score.jobs.files import FileScorer
from manyviews_score.ledger import locks
from manyviews_score.ledger.locks import BusyError, hold_lock


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Place.of(tmp_path / "locks")
    request.getfixturevalue("s3")
    return Place.of("s3://posts/locks")


def test_a_claim_covers_the_folders_in_it_and_above_it(folder, monkeypatch):
    monkeypatch.setattr(locks, "_TRIES", 1)
    with hold_lock(folder, folder, "day=1"):
        for overlapping in ("", "day=1", "day=1/hour=2"):
            with pytest.raises(BusyError), hold_lock(folder, folder, overlapping):
                pass
        with hold_lock(folder, folder, "day=11") as sibling:
            sibling.check()
    assert not folder.files()


@pytest.mark.parametrize(("held", "wanted"), [("", "day=1"), ("day=1", "")])
def test_jobs_at_two_levels_do_not_run_together(night, held, wanted):
    with hold_lock(Place.of(".out.manyviews/locks"), Place.of("out"), held):
        assert "Another manyviews job" in night(source=f"lake/{wanted}", output=f"out/{wanted}")["err"]


def test_a_lease_holds_until_its_job_is_dead_or_it_lapses(s3, monkeypatch):
    folder = Place.of("s3://posts/locks")
    (folder / f"lock-{locks._machine()}-{2**22 + 1}-0").write(b"")  # no process has that number
    with hold_lock(folder, folder) as first:
        monkeypatch.setattr(locks, "_EXPIRY_SECONDS", 0)
        with hold_lock(folder, folder), pytest.raises(LeaseLostError):
            first.check()


def test_a_lease_that_was_taken_is_not_renewed(s3, monkeypatch):
    monkeypatch.setattr(locks, "_RENEW_SECONDS", 0.3)
    with hold_lock(folder := Place.of("s3://posts/locks"), folder) as claim:
        claim.place.delete()
        time.sleep(0.7)
        assert not folder.files()


def test_a_job_that_has_lost_its_claim_stops(night, monkeypatch):
    write = FileScorer.write

    def losing(*arguments):
        folder = Place.of(".out.manyviews/locks")
        for name in folder.files():
            (folder / name).delete()
        return write(*arguments)

    monkeypatch.setattr(FileScorer, "write", losing)
    ended = night("--skip-bad-files")
    assert (ended["exit"], "lost its lock" in ended["err"], results()) == (1, True, {})
