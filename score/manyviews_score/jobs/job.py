"""A scoring job: files in, files out, resumable."""

import os
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

import polars as pl
import pyarrow as pa

from manyviews_score.errors import ManyviewsError, log, needs_extra
from manyviews_score.folders import digest, publish, workspace
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.naming import choose_perspectives
from manyviews_score.io.columns import check_no_clash, require_column
from manyviews_score.io.sources import Source, find_source
from manyviews_score.io.tables import Table
from manyviews_score.io.writers import WRITERS
from manyviews_score.jobs.destinations import check_replaceable, plan_destination
from manyviews_score.jobs.journal import Journal, Receipt, Setup, stamps
from manyviews_score.jobs.summary import Counts, Summary, measure_drift
from manyviews_score.jobs.workers import LocalWorkers, Scored, Task, Workers
from manyviews_score.options import JobOptions
from manyviews_score.runtime.scorer import DECIDER, NULL_CONTEXT


class Progress:
    """Receives the job's progress. This one ignores it."""

    def start(self, total: int) -> None: ...

    def advance(self, rows: int) -> None: ...


def _start_workers(bundle: Bundle, options: JobOptions, earlier: Setup | None) -> Workers:
    if earlier:
        options = replace(options, scorer=replace(options.scorer, precision=earlier.precision))
    if options.engine == "local":
        return LocalWorkers(bundle, options)
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    if options.ray_address is None:
        # Ray reads these on import. The second keeps a local instance on the loopback interface.
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with needs_extra("ray"):
        from manyviews_score.jobs.ray_workers import RayWorkers
    return RayWorkers(bundle, options)


def _beside_input(table: Table, window: pa.Table, scores: pl.DataFrame, options: JobOptions) -> pa.Table:
    """The window's kept columns, then its scores."""
    if options.keep:
        for key, value in table.file.partition.items():
            if key not in window.column_names:
                window = window.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(window)))
        kept = [require_column(window.column_names, name, "Check --keep.") for name in options.keep]
        window = window.select(list(dict.fromkeys(kept)))
    added = scores.drop(DECIDER, NULL_CONTEXT).to_arrow()
    names = [options.prefix + name for name in added.column_names]
    check_no_clash(window.column_names, names)
    fields = [field.with_name(name) for field, name in zip(added.schema, names, strict=True)]
    return pa.table([*window.columns, *added.columns], schema=pa.schema([*window.schema, *fields]))


class Job:
    def __init__(self, location: str | Path, output: str | Path | None, options: JobOptions) -> None:
        self._started = time.perf_counter()
        self.location, self.options = location, options
        self.source = find_source(location)
        self.destination = plan_destination(self.source, output)
        # Opened once, so that an export that replaces it during the job cannot pass for it.
        self.bundle = Bundle(options.bundle)
        manifest = self.bundle.manifest
        chosen = choose_perspectives(manifest, options.scorer.perspectives)
        self.perspectives = [manifest.perspectives[index].name for index in chosen]
        self.rule = options.scorer.aggregation or manifest.default_rule
        self._rows_scored = 0  # by this process, and not found in the journal

    def _fingerprint(self, source: Source) -> str:
        """Everything that the result depends on."""
        options = self.options
        inputs = [(file.path, file.size, file.modified) for file in source.files]
        deciding = [self.rule, self.perspectives, options.scorer.threshold, options.scorer.precision]
        layout = [asdict(options.columns), asdict(options.form), options.keep, options.prefix]
        return digest([self.bundle.manifest.id, inputs, deciding, layout])

    def run(self, progress: Progress) -> Summary:
        job, target = self._fingerprint(self.source), self.destination.path
        with workspace(target) as work:
            journal = Journal(work)
            receipt = journal.receipt()
            if receipt and receipt.vouches_for(job, target) and not self.options.overwrite:
                log.info("%s is already this job's result", target)
            else:
                check_replaceable(self.destination, receipt, self.options.overwrite)
                previous, receipt = receipt, self._stage(job, journal, progress)
                if self._fingerprint(find_source(self.location)) != job:
                    raise ManyviewsError(f"{self.location} changed during the job. Run it again.")
                check_replaceable(self.destination, previous, self.options.overwrite)
                journal.sign(receipt)
                publish(journal.staged, target)
            journal.clear()
        return self._summary(receipt)

    def _stage(self, job: str, journal: Journal, progress: Progress) -> Receipt:
        """Write every output file that the journal's staging folder still lacks."""
        earlier = journal.earlier_setup(job)
        with closing(_start_workers(self.bundle, self.options, earlier)) as workers:
            setup = workers.setup(job)
            if earlier:
                log.info("Continuing the unfinished job")
                setup = earlier.model_copy(update={"device": setup.device})
            else:
                journal.begin(setup)
            log.info("Scoring on %s in %s", setup.device, setup.precision)
            counts, tasks = Counts(), []
            for number, file in enumerate(self.source.files):
                if finished := journal.finished(number, self.destination.names[number]):
                    counts += finished
                else:
                    table = Table(file, self.options.form, self.options.columns.text)
                    tasks.append(Task(number, table, setup.window_rows, journal.saved_windows(number)))
            progress.start(sum(task.table.estimated_rows() for task in tasks))
            with closing(workers.score(tasks, progress.advance)) as scored:
                for task, windows in groupby(scored, lambda window: window.task):
                    counts += self._write(task, windows, journal, setup, progress)
        return Receipt(setup=setup, counts=counts, files=stamps(journal.staged))

    def _write(
        self, task: Task, windows: Iterable[Scored], journal: Journal, setup: Setup, progress: Progress
    ) -> Counts:
        name, counts = self.destination.names[task.number], Counts()
        metadata = {
            "manyviews.bundle_id": self.bundle.manifest.id,
            "manyviews.precision": setup.precision,
            "manyviews.aggregation": self.rule,
            "manyviews.threshold": "" if setup.threshold is None else repr(setup.threshold),
        }
        (journal.staged / name).parent.mkdir(parents=True, exist_ok=True)
        with closing(WRITERS[self.destination.kind](journal.staged / name, metadata)) as writer:
            for _, number, window, scores in windows:
                if scores is None:
                    scores = journal.load(task.number, number)
                    progress.advance(len(scores))
                else:
                    journal.save(task.number, number, scores)
                    self._rows_scored += len(scores)
                counts += Counts.of(scores, self.bundle.manifest.labels)
                with task.table.blamed():
                    joined = _beside_input(task.table, window, scores, self.options)
                writer.write(joined)
        journal.finish(task.number, name, counts)
        return counts

    def _summary(self, receipt: Receipt) -> Summary:
        counts, seconds = receipt.counts, time.perf_counter() - self._started
        decided = max(1, sum(counts.decisions.values()))
        return Summary(
            **receipt.setup.model_dump(include={"device", "precision", "threshold"}),
            output=str(self.destination.path),
            rows=counts.rows,
            status=dict(sorted(counts.status.items())),
            null_contexts=counts.null_contexts,
            rows_resumed=counts.rows - self._rows_scored,
            seconds=round(seconds, 3),
            rows_per_second=round(self._rows_scored / seconds, 1),
            bundle_id=self.bundle.manifest.id,
            aggregation=self.rule,
            drift=measure_drift(counts, self.bundle.manifest, self.rule, self.options.scorer),
            decision_share={
                name: counts.decisions.get(i, 0) / decided for i, name in enumerate(self.perspectives)
            },
        )
