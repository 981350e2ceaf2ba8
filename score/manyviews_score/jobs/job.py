"""A scoring job. The file is its unit of work: each result appears whole, and is made once.

docs/architecture.md lists what holds of an output whatever happens to a job.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from manyviews_score.errors import BadFileError, listing, log
from manyviews_score.folders import digest
from manyviews_score.io.sources import Locations, find_sources
from manyviews_score.jobs.destinations import plan_destination
from manyviews_score.jobs.files import Advance, Outcome, Task
from manyviews_score.jobs.inputs import without_results
from manyviews_score.jobs.plan import Item, Orphan, Plan, Step
from manyviews_score.jobs.recipe import Recipe
from manyviews_score.jobs.summary import Files, Progress, Summary
from manyviews_score.jobs.workers import start_workers
from manyviews_score.ledger import marks
from manyviews_score.ledger.counts import Counts, Setup
from manyviews_score.ledger.entries import Entry
from manyviews_score.ledger.locks import Claim, holding
from manyviews_score.ledger.pruning import check_not_most, prune
from manyviews_score.ledger.schemas import unify_schemas
from manyviews_score.ledger.store import Ledger, map_at
from manyviews_score.ledger.survey import Result, State, restore_entry, survey
from manyviews_score.options import JobOptions

_CLAIM_CHECK_SECONDS = 5


def _estimate_rows(check: Callable[[Task], int | None], tasks: Sequence[Task], must_fit: bool) -> int:
    """From the first file that the options fit. Options that fit none are wrong."""
    errors, size = [], sum(task.file.stat.size for task in tasks)
    for task in sorted(tasks, key=lambda task: -task.file.stat.size):
        try:
            if (rows := check(task)) is not None:
                return rows * size // max(1, task.file.stat.size)
        except BadFileError as error:
            errors.append(error)
    if errors and must_fit:
        raise errors[0]
    return 0


def _while_held(claim: Claim, advance: Advance) -> Advance:
    """So that a job that has lost its claim does not first finish a long file."""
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
        # On S3, jobs with different grants may keep different ledgers, and all can write inside the output.
        with_locks = Ledger.inside(self._top) if is_folder and self._top.scheme else self._ledger
        self._locks = with_locks.folder / "locks"
        self._work = self._ledger.work_folder(partition)
        self._job = self.recipe.digest(kind)
        self._command = digest([self._job, partition, [(each.root.name, each.pattern) for each in sources]])
        self._fresh: list[Entry] = []
        self._bad: list[Outcome] = []
        self._rows_scored = 0

    def run(self, progress: Progress) -> Summary:
        with holding(self._locks, self._top, self.destination.partition) as claim:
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
        # A job that fails at its start still leaves these undone. The rest wait, so that a wrong option
        # neither makes a folder nor takes _SUCCESS from a complete one.
        self._begin(early := [item for item in items if item.is_due and plan.results])
        with closing(start_workers(self.recipe.bundle, self.options)) as workers:
            setup = workers.setup
            log.info("Scoring %d file(s) on %s in %s", len(tasks), setup.device, setup.precision)
            progress.start(rows := _estimate_rows(workers.check, tasks, must_fit=not plan.has_run_before))

            def score(own: list[Task]) -> None:
                share = rows * len(own) // max(1, len(tasks))
                with closing(workers.score(own, share, _while_held(claim, progress.advance))) as outcomes:
                    for outcome in outcomes:
                        self._note(outcome)

            # Results in doubt come first, so that nothing is added to another job's output.
            score([task for task in tasks if task.must_match])
            settled = {*(item.entry.name for item in early), *(entry.name for entry in self._fresh)}
            self._begin(item for item in items if item.entry.name not in settled)
            score([task for task in tasks if not task.must_match])
            return setup

    def _note(self, outcome: Outcome) -> None:
        if isinstance(outcome.result, Entry):
            self._fresh.append(outcome.result)
            self._rows_scored += outcome.rows_scored
            before = _total([outcome.task.entry.replaces] if outcome.task.entry.replaces else []).rows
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
        """With this job's new results in place of those that they replaced."""
        earlier = {name: each.entry for name, each in results.items() if each.entry and each.state in states}
        return earlier | {entry.name: entry for entry in self._fresh}

    def _prune(self, plan: Plan, orphans: Sequence[Orphan], claim: Claim) -> list[str]:
        names = [orphan.name for orphan in orphans if orphan.is_of_this_input or self.options.prune_most]
        if not (self.options.prune and names and self._has_succeeded):
            return []
        if not self.options.prune_most:
            check_not_most(
                self._top, claim.partition, list(self._entries(plan.results, *State).values()), names
            )
        prune(self._ledger, names, claim)
        return names

    def _unify_schemas(self, plan: Plan, claim: Claim) -> list[str]:
        entries = self._entries(plan.results, State.INTACT).values()
        differ = len({entry.columns for entry in entries if entry.job == self._job}) > 1
        # Jobs on other partitions may have added results since the plan was made.
        if self.destination.kind == "parquet" and (differ or claim.partition):
            return unify_schemas(self._ledger, plan.results, self._job, claim)
        return []

    def _mark_finished(self, plan: Plan, pruned: Sequence[str]) -> None:
        failed = set() if self._has_succeeded else {outcome.task.entry.name for outcome in self._bad}
        removed = set(pruned)

        def is_finished(name: str) -> bool:
            return name not in failed and (name in removed or plan.answers_for(name))

        made = (entry.name for entry in (*self._fresh, *(item.entry for item in plan.at(Step.KEEP))))
        left = marks.finish(self._top, self.destination.partition, made, is_finished)
        if others := [marks.note_of(name) for name in left if name not in failed]:
            log.warning(
                "There is no _SUCCESS, since an earlier job did not finish: %s. Run a job that includes each "
                "of those inputs, or delete that note if its input is gone",
                listing(others, 3),
            )
