"""A scoring job: files in, files out, resumable."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

import polars as pl
import pyarrow as pa

from manyviews_score.bundle import Bundle
from manyviews_score.columns import check_no_clash, require_column
from manyviews_score.destinations import Destination, check_replaceable, plan_destination
from manyviews_score.errors import ManyviewsError, needs_extra
from manyviews_score.folders import digest, flush_to_disk, publish, workspace
from manyviews_score.journal import Counts, Journal, Receipt, Setup, stamps
from manyviews_score.manifest import Record
from manyviews_score.options import JobOptions, Precision, Rule
from manyviews_score.outputs import WRITERS
from manyviews_score.scorer import DECIDER, NULL_CONTEXT, choose_perspectives
from manyviews_score.sources import Source, find_source
from manyviews_score.tables import Table
from manyviews_score.workers import LocalWorkers, Scored, Task, Workers

log = logging.getLogger("manyviews")


class Summary(Record):
    output: str
    rows: int
    status: dict[str, int]
    null_contexts: int
    rows_resumed: int
    seconds: float
    rows_per_second: float
    bundle_id: str
    device: str
    precision: Precision
    aggregation: Rule
    threshold: float | None
    decision_share: dict[str, float]


class Progress:
    """Receives the job's progress. This one ignores it."""

    def start(self, total: int) -> None: ...

    def advance(self, rows: int) -> None: ...


def _merge(parts: Iterable[Counts]) -> Counts:
    status, decisions, null_contexts = Counter[str](), Counter[int](), 0
    for part in parts:
        status.update(part.status)
        decisions.update(part.decisions)
        null_contexts += part.null_contexts
    return Counts(status=status, decisions=decisions, null_contexts=null_contexts)


def _count(scores: pl.DataFrame) -> Counts:
    return Counts(
        status=dict(scores["status"].value_counts().iter_rows()),
        decisions=dict(scores[DECIDER].drop_nulls().value_counts().iter_rows()),
        null_contexts=int(scores[NULL_CONTEXT].sum()),
    )


class Job:
    def __init__(self, location: str | Path, output: str | Path | None, options: JobOptions) -> None:
        self._started = time.perf_counter()
        self.location, self.options = location, options
        self.source: Source = find_source(location)
        self.destination: Destination = plan_destination(self.source, output)
        # Opened once, so that an export that replaces it during the job cannot pass for it.
        self.bundle = Bundle(options.scorer.bundle)
        self.manifest = manifest = self.bundle.manifest
        self.tables = [Table(file, options.form, options.columns.text) for file in self.source.files]
        chosen = choose_perspectives(manifest, options.scorer.perspectives)
        self.perspectives = [manifest.perspectives[index].name for index in chosen]
        self.rule = options.scorer.aggregation or manifest.default_rule
        self._resumed = 0

    def _fingerprint(self, source: Source) -> str:
        """Everything that the result depends on."""
        options = self.options
        return digest(
            [
                self.manifest.id,
                [(file.path, file.size, file.modified) for file in source.files],
                [self.rule, self.perspectives, options.scorer.threshold, options.scorer.precision],
                [asdict(options.columns), asdict(options.form), options.keep, options.prefix],
            ]
        )

    def run(self, progress: Progress) -> Summary:
        job, target = self._fingerprint(self.source), self.destination.path
        with workspace(target) as work:
            journal = Journal(work)
            receipt = journal.receipt()
            current = (
                receipt and receipt.setup.job == job and target.exists() and receipt.files == stamps(target)
            )
            if receipt and current and not self.options.overwrite:
                log.info("%s is already this job's result", target)
                self._resumed = sum(receipt.counts.status.values())
            else:
                check_replaceable(self.destination, receipt, self.options.overwrite)
                setup, counts = self._score(job, journal, progress)
                if self._fingerprint(find_source(self.location)) != job:
                    raise ManyviewsError(
                        f"{self.location} changed while it was being scored. Run the job again."
                    )
                check_replaceable(self.destination, receipt, self.options.overwrite)
                receipt = Receipt(setup=setup, counts=counts, files=stamps(journal.staged))
                journal.sign(receipt)
                publish(journal.staged, target)
            journal.clear()
        return self._summary(receipt)

    def _workers(self, earlier: Setup | None) -> Workers:
        options = self.options
        if earlier:
            options = replace(options, scorer=replace(options.scorer, precision=earlier.precision))
        if options.engine == "local":
            return LocalWorkers(self.bundle, options)
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        if options.ray_address is None:
            # Ray reads these on import. The second keeps a local instance on the loopback interface.
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        with needs_extra("ray"):
            from manyviews_score.ray_workers import RayWorkers
        return RayWorkers(self.bundle, options)

    def _score(self, job: str, journal: Journal, progress: Progress) -> tuple[Setup, Counts]:
        earlier = journal.earlier_setup(job)
        with closing(self._workers(earlier)) as workers:
            setup = earlier or workers.setup(job)
            if earlier:
                log.info("Continuing the unfinished job")
            else:
                journal.begin(setup)
            setup = setup.model_copy(update={"device": workers.setup(job).device})
            log.info("Scoring on %s in %s", setup.device, setup.precision)
            finished = {n: journal.finished(n, name) for n, name in enumerate(self.destination.names)}
            counts = [part for part in finished.values() if part]
            self._resumed = sum(_merge(counts).status.values())
            tasks = [
                Task(number, self.tables[number], setup.window_rows, journal.saved_windows(number))
                for number, part in finished.items()
                if part is None
            ]
            progress.start(sum(task.table.estimated_rows() for task in tasks))
            with closing(workers.score(tasks, progress.advance)) as scored:
                for number, windows in groupby(scored, lambda window: window.table):
                    counts.append(self._write(number, windows, journal, setup, progress.advance))
        return setup, _merge(counts)

    def _write(
        self,
        number: int,
        windows: Iterable[Scored],
        journal: Journal,
        setup: Setup,
        advance: Callable[[int], None],
    ) -> Counts:
        table, counts = self.tables[number], Counts()

        def joined() -> Iterator[pa.Table]:
            nonlocal counts
            for _, index, window, scores in windows:
                if scores is None:
                    scores = journal.load(number, index)
                    self._resumed += len(scores)
                    advance(len(scores))
                else:
                    journal.save(number, index, scores)
                counts = _merge([counts, _count(scores)])
                with table.blamed():
                    result = self._join(table, window, scores)
                yield result

        path = journal.staged / self.destination.names[number]
        path.parent.mkdir(parents=True, exist_ok=True)
        metadata = {
            "manyviews.bundle_id": self.manifest.id,
            "manyviews.precision": setup.precision,
            "manyviews.aggregation": self.rule,
            "manyviews.threshold": "" if setup.threshold is None else repr(setup.threshold),
        }
        WRITERS[self.destination.kind](path, joined(), metadata)
        flush_to_disk(path)
        journal.finish(number, self.destination.names[number], counts)
        return counts

    def _join(self, table: Table, window: pa.Table, scores: pl.DataFrame) -> pa.Table:
        if self.options.keep:
            for key, value in table.file.partition.items():
                if key not in window.column_names:
                    window = window.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(window)))
            kept = [require_column(window.column_names, name, "Check --keep.") for name in self.options.keep]
            window = window.select(list(dict.fromkeys(kept)))
        added = scores.drop(DECIDER, NULL_CONTEXT).to_arrow()
        names = [self.options.prefix + name for name in added.column_names]
        check_no_clash(window.column_names, names)
        fields = [field.with_name(name) for field, name in zip(added.schema, names, strict=True)]
        return pa.table([*window.columns, *added.columns], schema=pa.schema([*window.schema, *fields]))

    def _summary(self, receipt: Receipt) -> Summary:
        counts, seconds = receipt.counts, time.perf_counter() - self._started
        rows, decided = sum(counts.status.values()), max(1, sum(counts.decisions.values()))
        return Summary(
            output=str(self.destination.path),
            rows=rows,
            status=dict(sorted(counts.status.items())),
            null_contexts=counts.null_contexts,
            rows_resumed=self._resumed,
            seconds=round(seconds, 3),
            rows_per_second=round((rows - self._resumed) / seconds, 1),
            bundle_id=self.manifest.id,
            device=receipt.setup.device,
            precision=receipt.setup.precision,
            aggregation=self.rule,
            threshold=receipt.setup.threshold,
            decision_share={
                name: counts.decisions.get(i, 0) / decided for i, name in enumerate(self.perspectives)
            },
        )
