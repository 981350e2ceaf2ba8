"""Scoring one file. The job's own process and each Ray worker do it alike."""

import io
import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import digest
from manyviews_score.format.bundle import Bundle
from manyviews_score.io.places import Place
from manyviews_score.io.sources import SourceFile, blamed
from manyviews_score.io.tables import Table
from manyviews_score.io.writers import WRITERS
from manyviews_score.jobs.layout import Layout
from manyviews_score.ledger.checkpoints import ROW, Checkpoints
from manyviews_score.ledger.counts import Counts, Setup
from manyviews_score.ledger.entries import Entry, Ledger
from manyviews_score.options import JobOptions
from manyviews_score.runtime.scorer import DECIDER, NULL_CONTEXT, Scorer
from manyviews_score.runtime.windows import plan_chunks
from manyviews_score.threads import ordered_map

Advance = Callable[[int], None]
_CHECKED_ROWS = 1024
_SWITCH_SECONDS = 0.0005  # by default, a text reader would keep each batch waiting 5 ms for the interpreter


@dataclass(frozen=True)
class Task:
    file: SourceFile
    entry: Entry  # as far as it is known before scoring
    ledger: Ledger
    work: Place
    kind: str


class Outcome(NamedTuple):
    task: Task
    result: Entry | ManyviewsError
    rows_scored: int = 0  # now, and not found in a checkpoint


class _Chunk(NamedTuple):
    window: pa.Table
    posts: pl.DataFrame
    start: int
    rows: Array
    saved: pl.DataFrame | None
    is_last: bool


class FileScorer:
    def __init__(self, bundle: Bundle, options: JobOptions, cores: int | None = None) -> None:
        self._options, self.layout = options, Layout(options, bundle.manifest)
        self.scorer = scorer = Scorer(bundle, cores=cores, **asdict(options.scorer))
        self.setup = Setup(
            device=",".join(scorer.devices), precision=scorer.precision, threshold=scorer.threshold
        )
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._repeats = scorer.repeats()
        self._open: set[Checkpoints] = set()
        self._closed = False
        self._last_table: tuple[tuple[SourceFile, str], Table] | None = None

    def _table(self, file: SourceFile, version: str) -> Table:
        """The last one is remembered, since finding a JSON file's types takes a pass over it."""
        last = self._last_table
        if last is None or last[0] != (file, version):
            last = self._last_table = (file, version), self.layout.table(file)
        return last[1]

    @cached_property
    def _no_scores(self) -> pl.DataFrame:
        return self.scorer.score_window(pl.DataFrame(schema={"text": pl.String}))

    def _try(self, table: Table, window: pa.Table, kind: str) -> None:
        """Do all but the scoring, so that a wrong option costs no work."""
        head = window[:_CHECKED_ROWS]
        with blamed(table.file), closing(WRITERS[kind](io.BytesIO(), {})) as writer:
            self.layout.posts(table, head)
            writer.write(
                self.layout.result(table, head, pl.DataFrame(schema=self.scorer.schema).clear(len(head)))
            )

    def check(self, task: Task) -> int | None:
        """About how many rows the file has. None if it has no columns either, and so proves nothing."""
        with blamed(task.file):
            version = task.file.place.version()
        table = self._table(task.file, version)
        self._try(table, window := next(table.windows(_CHECKED_ROWS)), task.kind)
        return table.estimated_rows() if window.num_columns else None

    def _chunks(
        self, table: Table, kind: str, saved: Checkpoints | None, start: int, stop: float
    ) -> Iterator[_Chunk]:
        plan = self.scorer.plan
        for number, window in enumerate(table.windows(plan.rows, start, stop)):
            if not number:
                self._try(table, window, kind)
            with blamed(table.file):
                posts = self.layout.posts(table, window)
            known = saved.between(start, start + len(window)) if saved else None
            rows = np.arange(len(window))
            rows = rows if known is None else np.setdiff1d(rows, known[ROW].to_numpy() - start)
            chunks = plan_chunks(posts, rows, self.scorer.manifest, plan.chunk_tokens)
            yield from (_Chunk(window, posts, start, own, known, own is chunks[-1]) for own in chunks)
            start += len(window)

    def _scored(
        self, chunks: Iterator[_Chunk], checkpoints: Checkpoints | None, advance: Advance
    ) -> Iterator[tuple[pa.Table, pl.DataFrame, int]]:
        """Each window, its scores, and how many of those are new."""

        def score(chunk: _Chunk) -> tuple[_Chunk, pl.DataFrame]:
            posts = chunk.posts if len(chunk.rows) == len(chunk.posts) else chunk.posts[chunk.rows]
            scores = self.scorer.score_window(posts, self._repeats) if len(posts) else self._no_scores
            scores = scores.hstack([pl.Series(ROW, chunk.start + chunk.rows)])
            if checkpoints and len(scores):
                checkpoints.add(scores)
            advance(len(scores))
            return chunk, scores

        parts: list[pl.DataFrame] = []
        with closing(ordered_map(score, chunks, self.scorer.plan.in_flight)) as results:
            for chunk, scores in results:
                parts.append(scores)
                if chunk.is_last:
                    whole = pl.concat(parts if chunk.saved is None else [*parts, chunk.saved])
                    advance(len(whole) - (new := sum(map(len, parts))))
                    yield chunk.window, (whole if whole is scores else whole.sort(ROW)).drop(ROW), new
                    parts = []

    def _metadata(self, checkpoints: Checkpoints | None) -> dict[str, str]:
        scorer, baseline = self.scorer, self.scorer.manifest.baseline
        metadata = {
            "manyviews.bundle_id": scorer.manifest.id,
            "manyviews.precision": ",".join(checkpoints.precisions if checkpoints else [scorer.precision]),
            "manyviews.aggregation": scorer.rule,
            "manyviews.threshold": "" if scorer.threshold is None else repr(scorer.threshold),
        }
        if self._options.where:
            metadata["manyviews.where"] = self._options.where
        if baseline and len(scorer.chosen) == len(scorer.manifest.perspectives):  # it is of all together
            metadata["manyviews.base_rates"] = json.dumps(baseline.mean_probability)
        return metadata

    def write(
        self,
        table: Table,
        sink: IO[bytes],
        kind: str,
        advance: Advance,
        checkpoints: Checkpoints | None = None,
    ) -> tuple[Counts, int]:
        """Also how many rows were scored now."""
        scorer, counts, rows_scored, rows_written = self.scorer, Counts(), 0, 0
        metadata = self._metadata(checkpoints)
        chunks = self._chunks(table, kind, checkpoints, 0, float("inf"))
        with closing(WRITERS[kind](sink, metadata, self._options.escape_formulas)) as writer:
            for window, scores, new in self._scored(chunks, checkpoints, advance):
                counts, rows_scored = counts + Counts.of(scores, scorer.manifest.labels), rows_scored + new
                with blamed(table.file):
                    writer.write(
                        result := self.layout.result(table, window, scores.drop(DECIDER, NULL_CONTEXT))
                    )
                rows_written += len(result)
                sink.flush()
        return counts + Counts(rows_written=rows_written, escaped_cells=writer.escaped_cells), rows_scored

    @contextmanager
    def _opened(self, task: Task) -> Iterator[tuple[Table, Checkpoints, Entry]]:
        with blamed(task.file):
            entry = task.entry.model_copy(update={"version": task.file.place.version(), "setup": self.setup})
        folder = task.work / digest(entry.name) / digest([entry.source, entry.version, entry.job])
        self._open.add(checkpoints := Checkpoints(folder, self.scorer.precision))
        try:
            yield self._table(task.file, entry.version), checkpoints, entry
        except BaseException:
            with suppress(OSError):
                checkpoints.save()
            raise
        finally:
            self._open.discard(checkpoints)

    def score_part(self, task: Task, part: int, parts: int) -> int:
        """Leave the scores of a share of the file's rows in checkpoints. Returns how many are new."""
        with self._opened(task) as (table, checkpoints, _):
            rows = table.estimated_rows()
            stop = rows * (part + 1) // parts if part + 1 < parts else float("inf")
            chunks = self._chunks(table, task.kind, checkpoints, rows * part // parts, stop)
            rows_scored = sum(new for *_, new in self._scored(chunks, checkpoints, lambda rows: None))
            checkpoints.save()
            return rows_scored

    def score(self, task: Task, advance: Advance = lambda rows: None) -> Outcome:
        work = task.work / digest(task.entry.name)
        (work / "writing").delete_folder()  # what a kill left half written
        try:
            with self._opened(task) as (table, checkpoints, entry), (work / "writing").scratch() as path:
                with path.open("wb") as sink:
                    counts, rows_scored = self.write(table, sink, task.kind, advance, checkpoints)
                with blamed(task.file):
                    if task.file.place.version() != entry.version:
                        raise ManyviewsError("It changed while it was being scored. Run the job again.")
                if self._closed:  # the job has given up its lock
                    raise CancelledError
                # Among other results, one without the input's columns would make the folder unreadable.
                is_blank = bool(entry.name) and not table.reader.columns
                entry = task.ledger.publish(
                    entry.model_copy(update={"counts": counts}), None if is_blank else path
                )
        except ManyviewsError as error:
            return Outcome(task, error)
        work.delete_folder()
        return Outcome(task, entry, rows_scored)

    def close(self) -> None:
        """Stop whatever is still being scored, and keep what is done of it."""
        self._closed = True
        self.scorer.engine.close()
        for checkpoints in list(self._open):
            with suppress(OSError):
                checkpoints.save()
