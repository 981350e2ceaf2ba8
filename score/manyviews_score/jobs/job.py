"""A scoring job. The file is its unit of work: each result appears whole, and is made once.

docs/architecture.md lists the invariants that an output keeps, whatever happens to a job.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from manyviews_score.errors import listing, log
from manyviews_score.folders import digest
from manyviews_score.io.sources import Locations, find_sources
from manyviews_score.jobs.destinations import plan_destination
from manyviews_score.jobs.files import Advance, Outcome, Task, check_until_one_fits
from manyviews_score.jobs.inputs import without_results
from manyviews_score.jobs.plan import Item, Orphan, Plan, Step
from manyviews_score.jobs.recipe import Recipe
from manyviews_score.jobs.summary import Files, Progress, Summary
from manyviews_score.jobs.workers import start_workers
from manyviews_score.ledger import marks
from manyviews_score.ledger.counts import Counts, Setup
from manyviews_score.ledger.entries import Entry
from manyviews_score.ledger.locks import Claim, hold_lock
from manyviews_score.ledger.pruning import check_not_most, prune
from manyviews_score.ledger.schemas import schemas_differ, unify_schemas
from manyviews_score.ledger.store import Ledger, map_at
from manyviews_score.ledger.survey import Result, State, entries_of, restore_entry, survey
from manyviews_score.options import JobOptions

_CLAIM_CHECK_SECONDS = 5


def _check_and_estimate_rows(
    check: Callable[[Task], int | None], tasks: Sequence[Task], must_fit: bool
) -> int:
    """Checks the options, and extrapolates the job's row count from the largest file that they fit."""
    total_bytes = sum(task.file.stat.size for task in tasks)

    def extrapolate(task: Task) -> int | None:
        rows = check(task)
        return None if rows is None else rows * total_bytes // max(1, task.file.stat.size)

    largest_first = sorted(tasks, key=lambda task: -task.file.stat.size)
    return check_until_one_fits(largest_first, extrapolate, must_fit) or 0


def _while_held(claim: Claim, advance: Advance) -> Advance:
    """Wraps `advance` to check the lock at intervals, so that a job that lost it stops within a file."""
    checked = time.monotonic()

    def checking(rows: int) -> None:
        nonlocal checked
        if time.monotonic() - checked >= _CLAIM_CHECK_SECONDS:
            checked = time.monotonic()
            claim.check()
        advance(rows)

    return checking


def _total(entries: Sequence[Entry]) -> Counts:
    return sum((entry.counts or Counts() for entry in entries), Counts())


class Job:
    def __init__(self, locations: Locations, output: str | Path | None, options: JobOptions) -> None:
        sources = find_sources(locations)
        self.options, self.destination = options, plan_destination(sources, output)
        self.sources = [without_results(source, self.destination) for source in sources]
        self.recipe, self._top = Recipe(options), self.destination.top
        kind, partition = self.destination.kind, self.destination.partition
        is_folder = self.destination.is_folder
        self._ledger = Ledger.of_folder(self._top, kind) if is_folder else Ledger.beside(self._top)
        # On S3, jobs with different permissions may use different ledgers. Locks go inside the output,
        # where every job can write, so that all of them see each other's.
        with_locks = Ledger.inside(self._top) if is_folder and self._top.scheme else self._ledger
        self._locks = with_locks.folder / "locks"
        self._work = self._ledger.work_folder(partition)
        self._job = self.recipe.digest(kind)
        self._command = digest([self._job, partition, [(each.root.name, each.pattern) for each in sources]])
        self._fresh: list[Entry] = []
        self._bad: list[Outcome] = []
        self._rows_scored = 0

    def run(self, progress: Progress) -> Summary:
        """Locks the output, plans, scores, prunes, unifies schemas and marks success, in that order."""
        with hold_lock(self._locks, self._top, self.destination.partition) as claim:
            attempt = self._ledger.begin_overwrite(self._command) if self.options.overwrite else None
            results = survey(self._ledger, self.destination.is_folder)
            plan = Plan(self.sources, self.destination, results, self.recipe, attempt)
            plan.check_allowed()
            self._record(plan.to_record())
            kept = [item.entry for item in plan.at(Step.KEEP)]
            has_work = plan.at(Step.MATCH, Step.SCORE) or not kept
            setup = self._score(plan, claim, progress) if has_work else kept[-1].setup
            self._record(plan.inherited() if self._fresh else [])
            orphans = plan.orphans(outcome.task.entry.name for outcome in self._bad)
            pruned = self._prune(plan, orphans, claim)
            conflicts = self._unify_schemas(plan, claim)
            claim.check()
            self._ledger.clear_work(claim.partition)
            if self.destination.is_folder:
                self._mark_finished(plan, pruned)
            self._ledger.end_overwrite(self._command)
        replaced = {*pruned, *(entry.name for entry in self._fresh)}
        files = Files(
            files_scored=len(self._fresh),
            files_unchanged=len(plan.at(Step.KEEP, Step.SKIP)),
            bad_files={str(outcome.task.file): str(outcome.result) for outcome in self._bad},
            stale_results=[name for name in plan.stale() if name not in replaced],
            orphaned_results=[name for name, _ in orphans if name not in replaced],
            pruned=pruned,
            type_conflicts=conflicts,
        )
        fresh = _total(self._fresh)
        assert setup is not None
        return self.recipe.summary(
            self.destination.place, setup, files, fresh + _total(kept), fresh, self._rows_scored
        )

    @property
    def _has_succeeded(self) -> bool:
        return not self._bad or self.options.skip_bad_files

    def _record(self, results: Sequence[Result]) -> None:
        map_at(self._top, partial(restore_entry, self._ledger), results)

    def _begin(self, items: Iterable[Item]) -> None:
        if self.destination.is_folder:
            marks.begin(self._top, [item.entry.name for item in items])

    def _score(self, plan: Plan, claim: Claim, progress: Progress) -> Setup:
        items = plan.at(Step.MATCH, Step.SCORE)
        shared = self._ledger, self._work, self.destination.kind, claim
        tasks = [Task(item.file, item.entry, *shared, must_match=item.step is Step.MATCH) for item in items]
        # Missing or outdated results of an existing output are noted as unfinished at once, since they are
        # that even if the job cannot start. The others are noted after the options have been checked, so
        # that a wrong option neither creates a folder nor removes _SUCCESS from a complete one.
        early = [item for item in items if item.is_due and plan.results]
        self._begin(early)
        with closing(start_workers(self.recipe.bundle, self.options)) as workers:
            setup = workers.setup
            log.info("Scoring %d file(s) on %s in %s", len(tasks), setup.device, setup.precision)
            rows = _check_and_estimate_rows(workers.check, tasks, must_fit=not plan.has_run_before)
            progress.start(rows)

            def score(batch: list[Task]) -> None:
                batch_rows = rows * len(batch) // max(1, len(tasks))
                advance = _while_held(claim, progress.advance)
                with closing(workers.score(batch, batch_rows, advance)) as outcomes:
                    for outcome in outcomes:
                        self._note(outcome)

            # Results of unknown origin are verified first, so that nothing is added to another job's output.
            score([task for task in tasks if task.must_match])
            settled = {*(item.entry.name for item in early), *(entry.name for entry in self._fresh)}
            self._begin(item for item in items if item.entry.name not in settled)
            score([task for task in tasks if not task.must_match])
            return setup

    def _note(self, outcome: Outcome) -> None:
        if isinstance(outcome.result, Entry):
            self._fresh.append(outcome.result)
            self._rows_scored += outcome.rows_scored
            replaced = outcome.task.entry.replaces
            before = _total([replaced]).rows if replaced else 0
            if before and not _total([outcome.result]).rows:
                log.warning(
                    "%s had %s rows, and now has none. Nor has its result", outcome.task.file, f"{before:,}"
                )
        elif self.destination.is_folder:
            self._bad.append(outcome)
            log.warning("Not scored: %s", outcome.result)
        else:
            raise outcome.result

    def _entries(self, results: dict[str, Result], *states: State) -> dict[str, Entry]:
        """The entries of the results in these states, updated with those that this job has written."""
        return entries_of(results, *states) | {entry.name: entry for entry in self._fresh}

    def _prune(self, plan: Plan, orphans: Sequence[Orphan], claim: Claim) -> list[str]:
        names = [orphan.name for orphan in orphans if orphan.is_of_this_input or self.options.prune_most]
        if not (self.options.prune and names and self._has_succeeded):
            return []
        if not self.options.prune_most:
            entries = list(self._entries(plan.results, *State).values())
            check_not_most(self._top, claim.partition, entries, names)
        prune(self._ledger, names, claim)
        return names

    def _unify_schemas(self, plan: Plan, claim: Claim) -> list[str]:
        """Returns the columns that have no common type. It lists the output again only if it must."""
        if self.destination.kind != "parquet":
            return []
        entries = self._entries(plan.results, State.INTACT).values()
        # A job on one partition always looks, since jobs on others may have added results meanwhile.
        if claim.partition or schemas_differ(entries, self._job):
            return unify_schemas(self._ledger, plan.results, self._job, claim)
        return []

    def _mark_finished(self, plan: Plan, pruned: Sequence[str]) -> None:
        failed = set() if self._has_succeeded else {outcome.task.entry.name for outcome in self._bad}
        removed = set(pruned)

        def is_finished(name: str) -> bool:
            return name not in failed and (name in removed or plan.is_responsible_for(name))

        kept = [item.entry for item in plan.at(Step.KEEP)]
        made = [entry.name for entry in (*self._fresh, *kept)]
        left = marks.finish(self._top, self.destination.partition, made, is_finished)
        if others := [marks.note_of(name) for name in left if name not in failed]:
            log.warning(
                "There is no _SUCCESS, since an earlier job did not finish: %s. Run a job that includes each "
                "of those inputs, or delete that note if its input is gone",
                listing(others, 3),
            )
