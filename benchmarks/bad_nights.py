"""A state machine of an operator's bad nights with a lake, and what must hold after each job.

It knows the product only by its command line and by the four calls that change files, so it also runs
against an earlier release.
"""

import io
import json
import shutil
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import polars as pl
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import manyviews
from manyviews import cli
from manyviews_score.io.places import Place

DAYS = ["day=1", "day=2", "day=3"]
THRESHOLDS = 0.001, 0.999  # so that every prediction tells which one a job had
KILLED = 130
_PICK = st.integers(0, 11)
_FLAGS = st.sets(st.sampled_from(["--overwrite", "--prune", "--skip-bad-files"])) | st.just({"--prune-most"})
_SELDOM = st.sampled_from([False, False, False, True])
_LEVELS = st.sampled_from(["whole", "whole", "partition in", "partition in and out"])


class Row(NamedTuple):
    id: str
    text: str
    likes: str | None
    prediction: str
    probability: float


class Night(NamedTuple):
    """One job. Files are known by their path in the lake or output, without its extension."""

    scope: str  # the partition that it was given, with its slash, or nothing
    flags: set
    threshold: float
    status: int
    summary: dict
    said: str
    before: dict
    after: dict

    def sees(self, name):
        return name.startswith(self.scope)


@contextmanager
def dying_after(changes):
    """From that change of a file on, every one fails, so nothing is tidied up: as after a kill."""
    made, threads = count(), set(threading.enumerate())

    def mortal(original):
        def call(*arguments):
            if next(made) >= changes:
                raise KeyboardInterrupt
            return original(*arguments)

        return call

    with ExitStack() as stack:
        for name in ("write", "receive", "delete", "delete_folder"):
            stack.enter_context(mock.patch.object(Place, name, mortal(getattr(Place, name))))
        yield
        while set(threading.enumerate()) - threads:
            time.sleep(0.001)


def run_command(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            cli.run(cli.app, list(map(str, arguments)))
        except SystemExit as end:
            out.seek(0)
            return end.code or 0, json.loads(out.read() or "{}"), err.getvalue()
    raise AssertionError("The command did not exit")


def _name(path, folder):
    return path.relative_to(folder).with_suffix("").as_posix()


class BadNights(RuleBasedStateMachine):
    """Set `bundle` and `posts` in a subclass. `seen` counts what the runs have met."""

    bundle: Path
    posts: pl.DataFrame
    seen: Counter

    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory()
        self.numbers, self.root = count(), Path(self.folder.name)
        self.rows = {}  # of each sound input
        self.bad, self.edited = set(), set()
        self.owed = set()  # the inputs that a failed job has left without their result
        self.in_doubt = set()  # the results that nothing may tie to their input any more
        self.threshold, self.overwrite_was_cut_short = THRESHOLDS[0], False

    def teardown(self):
        self.folder.cleanup()

    @initialize(kind=st.sampled_from(["parquet", "parquet", "csv"]))
    def first_night(self, kind):
        self.kind, self.lake, self.output = kind, self.root / "lake", self.root / f"scored.{kind}"
        self.scorers = {cut: manyviews.Scorer(self.bundle, device="cpu", threshold=cut) for cut in THRESHOLDS}
        posts = self.posts.select("text", "context")
        low, high = (self.scorers[cut].score(posts)["prediction"] for cut in THRESHOLDS)
        self.posts = posts.filter((low != high).fill_null(False))
        self.predictions = {cut: self._fresh(self._new_rows(1), cut)[0].prediction for cut in THRESHOLDS}
        for day in DAYS:
            self.add(day, "jsonl", 4, has_likes=day != DAYS[0])
        self.job("whole", 0, set(), False, None)

    # The lake

    def _inputs(self):
        return sorted(self.lake.glob("*/*"))

    def _pick_input(self, pick):
        paths = self._inputs()
        return paths[pick % len(paths)]

    def _write(self, path, rows):
        path.parent.mkdir(parents=True, exist_ok=True)
        rows.write_parquet(path) if path.suffix == ".parquet" else rows.write_ndjson(path)
        self.rows[name := _name(path, self.lake)] = rows
        self.bad.discard(name)

    def _new_rows(self, size, has_likes=True):
        start = next(self.numbers) * 10
        rows = self.posts.sample(size, seed=start).select("text", "context")
        return rows.with_columns(id=pl.int_range(start, start + size), likes=7 if has_likes else None)

    def _spoil(self, path, content):
        path.write_bytes(content)
        self.rows.pop(name := _name(path, self.lake), None)
        self.bad.add(name) if content or path.suffix == ".parquet" else self.bad.discard(name)

    def _remove(self, path):
        path.unlink()
        self.rows.pop(name := _name(path, self.lake), None)
        self.bad.discard(name)

    @rule(
        day=st.sampled_from(DAYS),
        ending=st.sampled_from(["jsonl", "parquet"]),
        size=st.integers(2, 9),
        has_likes=st.booleans(),
    )
    def add(self, day, ending, size, has_likes):
        self._write(self.lake / day / f"{next(self.numbers)}.{ending}", self._new_rows(size, has_likes))

    @rule(pick=_PICK, size=st.integers(2, 9))
    def change(self, pick, size):
        self._write(self._pick_input(pick), self._new_rows(size))

    @rule(pick=_PICK, content=st.sampled_from([b"", b"torn"]))
    def empty_or_damage(self, pick, content):
        self._spoil(self._pick_input(pick), content)

    @precondition(lambda self: self.rows)
    @rule(pick=_PICK, whole_lake=st.booleans())
    def compact(self, pick, whole_lake):
        day = sorted(self.rows)[pick % len(self.rows)].partition("/")[0]
        paths = [
            path
            for path in self._inputs()
            if _name(path, self.lake) in self.rows and (whole_lake or path.parent.name == day)
        ]
        rows = pl.concat((self.rows[_name(path, self.lake)] for path in paths), how="vertical_relaxed")
        for path in paths:
            self._remove(path)
        self._write(self.lake / day / f"{next(self.numbers)}.parquet", rows)

    @precondition(lambda self: len(self._inputs()) > 1)
    @rule(pick=_PICK, all_others=st.booleans())
    def remove(self, pick, all_others):
        chosen = self._pick_input(pick)
        for path in self._inputs():
            if (path != chosen) == all_others:
                self._remove(path)

    # The output

    def _results(self):
        return {_name(path, self.output): path for path in self.output.glob(f"*/*.{self.kind}")}

    def _contents(self):
        read = pl.read_parquet if self.kind == "parquet" else pl.read_csv
        return {name: self._essence(read(path.read_bytes())) for name, path in self._results().items()}

    @staticmethod
    def _essence(scored):
        columns = pl.col("id", "text", "likes", "prediction").cast(pl.String)
        return list(map(Row._make, scored.select(columns, pl.col("probability").cast(pl.Float32)).rows()))

    def _fresh(self, rows, threshold):
        return self._essence(self.scorers[threshold].score(rows))

    def _ledger(self):
        return self.output.with_name(f".{self.output.name}.manyviews")

    @rule(keeps_times=st.booleans())
    def move_lake(self, keeps_times):
        moved = self.root / f"disk{next(self.numbers)}" / "lake"
        shutil.copytree(self.lake, moved, copy_function=shutil.copy2 if keeps_times else shutil.copyfile)
        shutil.rmtree(self.lake)
        self.lake = moved
        self.in_doubt |= self._results().keys()

    @rule(with_ledger=st.booleans())
    def move_output(self, with_ledger):
        (folder := self.root / f"disk{next(self.numbers)}" / "deeper").mkdir(parents=True)
        for path in (self.output, *([self._ledger()] if with_ledger else [])):
            if path.exists():
                path.rename(folder / path.name)
        self.output = folder / self.output.name
        self.in_doubt |= self._results().keys()

    @rule()
    def lose_ledger(self):
        shutil.rmtree(self._ledger(), ignore_errors=True)
        if self.kind != "parquet":
            self.in_doubt |= self._results().keys()

    @precondition(lambda self: self._results())
    @rule(pick=_PICK)
    def edit_result(self, pick):
        name, path = sorted(self._results().items())[pick % len(self._results())]
        edited = getattr(pl, f"read_{self.kind}")(path.read_bytes())
        getattr(edited.with_columns(text=pl.lit(f"edit {next(self.numbers)}")), f"write_{self.kind}")(path)
        self.edited.add(name)

    # Jobs

    @rule(level=_LEVELS, pick=_PICK, flags=_FLAGS, other_options=_SELDOM)
    def plain_job(self, level, pick, flags, other_options):
        self.job(level, pick, flags, other_options, None)

    @rule(flags=_FLAGS)
    def nightly_job(self, flags):
        self.job("whole", 0, flags, False, None)

    @rule(level=_LEVELS, pick=_PICK, flags=_FLAGS, other_options=_SELDOM, changes=st.integers(0, 20))
    def killed_job(self, level, pick, flags, other_options, changes):
        self.change(pick, 3)  # so that it has work
        self.job(level, pick, flags, other_options, changes)

    def job(self, level, pick, flags, other_options, changes):
        day = "" if level == "whole" else self._pick_input(pick).parent.name
        output = self.output / day if level == "partition in and out" else self.output
        threshold = next(cut for cut in THRESHOLDS if (cut != self.threshold) == other_options)
        options = (
            "--bundle",
            self.bundle,
            "--device",
            "cpu",
            "--json",
            "--no-escape-formulas",
            "--threshold",
            threshold,
            *sorted(flags),
        )
        before = self._contents()
        with dying_after(float("inf") if changes is None else changes):
            ending = run_command("score", "--input", self.lake / day, "--output", output, *options)
        night = Night(day and f"{day}/", flags, threshold, *ending, before, self._contents())
        fresh = {name: self._fresh(rows, threshold) for name, rows in self.rows.items() if night.sees(name)}
        assert night.status in (0, 2, KILLED), night.said
        self.seen[{0: "jobs that succeeded", 2: "jobs that failed", KILLED: "jobs killed"}[night.status]] += 1
        self.nothing_vanished_unasked(night)
        self.nothing_was_replaced_unasked(night, fresh)
        if night.status == 0:
            self.output_is_a_fresh_jobs(night, fresh)
        elif night.status == 2 and not night.summary:
            self.refusal_had_a_reason(night, fresh)
        self.success_means_nothing_is_owed(night, fresh)
        self.edited = {name for name in self.edited if night.after.get(name) == night.before[name]}
        if "--overwrite" in flags:
            self.threshold = threshold
            self.overwrite_was_cut_short |= not night.summary

    # What must hold

    def nothing_vanished_unasked(self, night):
        if not (gone := night.before.keys() - night.after.keys()):
            return
        self.seen["results pruned"] += len(gone)
        assert night.flags & {"--prune", "--prune-most"}, f"{gone} vanished without --prune"
        assert night.status != 2, f"A job that failed pruned {gone}"
        assert all(night.sees(name) and name not in {*self.rows, *self.bad} for name in gone), gone
        sizes = {name: len(rows) for name, rows in (night.before | night.after).items()}
        is_most = sum(sizes[name] for name in gone) > sum(sizes.values()) / 2
        assert not is_most or "--prune-most" in night.flags, f"--prune deleted most of the output: {gone}"

    def _is_anothers(self, night, name):
        """Edited, or made with another threshold."""
        return name in self.edited or night.before[name][0].prediction != self.predictions[night.threshold]

    def nothing_was_replaced_unasked(self, night, fresh):
        for name, rows in night.after.items():
            if rows != night.before.get(name):
                assert rows == fresh.get(name), f"{name} is not what this job makes of its input"
                if name in night.before and self._is_anothers(night, name):
                    assert "--overwrite" in night.flags, f"{name} was replaced without --overwrite"

    def output_is_a_fresh_jobs(self, night, fresh):
        for name, rows in fresh.items():
            assert night.after.get(name) == rows, f"{name} is {night.after.get(name)}, and not {rows}"
        named = {name.removesuffix(f".{self.kind}") for name in night.summary["orphaned_results"]}
        extra = {name for name in night.after if night.sees(name)} - fresh.keys() - self.bad
        assert extra - self.edited <= named, f"{extra - named} are orphans that nobody named"
        if "--overwrite" not in night.flags:
            due = [n for n in fresh if n in self.in_doubt or night.before.get(n) != fresh[n]]
            assert night.summary["files_scored"] <= len(due), "It scored what was up to date"
        elif not self.overwrite_was_cut_short:
            assert night.summary["files_scored"] == len(fresh), "--overwrite did not score all again"
        self.in_doubt -= fresh.keys()
        if not night.scope:
            assert (self.output / "_SUCCESS").exists()
        if self.kind == "parquet" and night.after and not night.summary["stale_results"] and not self.edited:
            assert len(pl.read_parquet(self.output)) == sum(map(len, night.after.values()))

    def refusal_had_a_reason(self, night, fresh):
        if "--prune-most" in night.said:
            return
        if not fresh and any(f"/{name}." in night.said for name in self.bad):  # the options fit no file
            return
        is_new_job = all(self._is_anothers(night, name) for name in night.before if night.sees(name))
        in_the_way = (n for n in night.before if is_new_job or n in fresh or n in self.edited | self.in_doubt)
        others = [name for name in in_the_way if self._is_anothers(night, name)]
        # Nothing tells a changed input from another lake's file where nothing ties a result to either.
        changed = [name for name in self.in_doubt & fresh.keys() if night.before.get(name) != fresh[name]]
        if "--overwrite" in night.flags:
            assert self.edited and "no job wrote" in night.said, night.said
        assert others or changed, night.said

    def success_means_nothing_is_owed(self, night, fresh):
        has_begun = night.summary or night.after != night.before
        if has_begun:
            outdated = {name for name in fresh if night.after.get(name) != fresh[name]}
            bad = set() if "--skip-bad-files" in night.flags else set(filter(night.sees, self.bad))
            self.owed = {name for name in self.owed if not night.sees(name)} | outdated | bad
        else:  # a job that was killed at its very end may have cleared what the lake no longer has
            self.owed = {name for name in self.owed if not night.sees(name) or night.status != KILLED}
        for mark in self.output.rglob("_SUCCESS"):
            folder = "" if mark.parent == self.output else f"{mark.parent.name}/"
            assert not any(name.startswith(folder) for name in self.owed), f"{mark} survives {self.owed}"
