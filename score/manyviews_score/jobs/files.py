"""Scoring one file. The job's own process and each Ray worker do it alike."""

import io
import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.arrays import Array
from manyviews_score.errors import BadFileError, ManyviewsError, listing, log
from manyviews_score.folders import digest
from manyviews_score.format.bundle import Bundle
from manyviews_score.io.places import Place
from manyviews_score.io.sources import SourceFile, blamed
from manyviews_score.io.tables import Table
from manyviews_score.io.writers import WRITERS
from manyviews_score.jobs.layout import Layout
from manyviews_score.jobs.recipe import shaping_options
from manyviews_score.ledger.checkpoints import ROW, Checkpoints
from manyviews_score.ledger.counts import Counts, Setup
from manyviews_score.ledger.entries import Entry
from manyviews_score.ledger.locks import Claim
from manyviews_score.ledger.stamps import BUNDLE_KEY, INPUT_KEY, closing_metadata, columns_digest, same_rows
from manyviews_score.ledger.store import Ledger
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
    claim: Claim
    must_match: bool = False  # a result is there, which only one with the same rows may replace


class Outcome(NamedTuple):
    task: Task
    result: Entry | BadFileError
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
        self.scorer = scorer = Scorer(bundle, cores=cores, **asdict(options.scorer))
        self._options, self.layout = options, Layout(options, bundle.manifest, scorer.columns)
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

    def check_options(self, table: Table, kind: str) -> bool:
        """Refuses a file that lacks a field that they name. False if it is blank, and so proves nothing."""
        gaps, windows = self.layout.gaps(table), table.windows(_CHECKED_ROWS)
        filled = gaps.filled(first := next(windows))
        while gaps.unseen and (window := next(windows, None)) is not None:
            gaps.filled(window)
        self._try(table, first if gaps.unseen else filled, kind)
        return bool(first.num_columns)

    def check(self, task: Task) -> int | None:
        """About how many rows the file has, if it proves the options."""
        with blamed(task.file):
            version = task.file.place.version()
        table = self._table(task.file, version)
        return table.estimated_rows() if self.check_options(table, task.kind) else None

    def _windows(self, table: Table, start: int, stop: float) -> Iterator[pa.Table]:
        gaps = self.layout.gaps(table)
        yield from map(gaps.filled, table.windows(self.scorer.plan.rows, start, stop))
        if gaps.unseen and not start and stop == float("inf"):
            absent = f"{table.file}: No row has {listing(gaps.unseen)}"
            if table.file.is_piped:  # options are checked on any other input first
                raise BadFileError(f"{absent}. Check the option that names it.")
            log.warning("%s, which counts as null", absent)

    def _chunks(
        self, table: Table, kind: str, saved: Checkpoints | None, start: int, stop: float
    ) -> Iterator[_Chunk]:
        plan = self.scorer.plan
        for number, window in enumerate(self._windows(table, start, stop)):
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

    def _metadata(self, input_name: str, checkpoints: Checkpoints | None) -> dict[str, str]:
        scorer, baseline = self.scorer, self.scorer.manifest.baseline
        metadata = {
            BUNDLE_KEY: scorer.manifest.id,
            INPUT_KEY: input_name,
            "manyviews.options": json.dumps(shaping_options(self._options)),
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
        entry: Entry | None = None,
    ) -> tuple[Counts, int]:
        """Also how many rows were scored now. Only a stream has no entry."""
        scorer, counts, rows_scored = self.scorer, Counts(), 0
        metadata = self._metadata(entry.input if entry else table.file.relative, checkpoints)
        chunks = self._chunks(table, kind, checkpoints, 0, float("inf"))
        with closing(WRITERS[kind](sink, metadata, self._options.escape_formulas)) as writer:
            for window, scores, new in self._scored(chunks, checkpoints, advance):
                counts, rows_scored = counts + Counts.of(scores, scorer.manifest.labels), rows_scored + new
                with blamed(table.file):
                    writer.write(
                        result := self.layout.result(table, window, scores.drop(DECIDER, NULL_CONTEXT))
                    )
                counts += Counts(rows_written=len(result))
                sink.flush()
            counts += Counts(escaped_cells=writer.escaped_cells)
            if entry:
                writer.add_metadata(closing_metadata(entry.but(counts=counts)))
        return counts, rows_scored

    @contextmanager
    def _opened(self, task: Task) -> Iterator[tuple[Table, Checkpoints, Entry]]:
        with blamed(task.file):
            entry = task.entry.but(version=task.file.place.version(), setup=self.setup)
        folder = task.work / digest(entry.name) / digest([str(task.file), entry.version, entry.job])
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

    def _check_input(self, task: Task, table: Table, entry: Entry) -> None:
        with blamed(task.file):
            if task.file.place.version() != entry.version:
                raise ManyviewsError("It changed while it was being scored. Run the job again.")
            # Among other results, one without the input's columns would make the folder unreadable.
            would_erase = entry.replaces and entry.replaces.counts and entry.replaces.counts.rows
            if not table.reader.columns and (entry.name or (would_erase and not self._options.overwrite)):
                raise ManyviewsError("It is empty, without even a header. Any earlier result is kept.")

    def _publish(self, task: Task, entry: Entry, finished: Path) -> Entry:
        result = task.ledger.top / entry.name
        if task.must_match and not same_rows(result, Place.of(finished), task.kind):
            raise ManyviewsError(
                f"No record says that this job made {result}, and {task.file} now gives other rows. Pass "
                "--overwrite to score all of this input again, or choose another --output."
            )
        if self._closed:
            raise CancelledError
        if task.kind == "parquet":
            entry = entry.but(columns=columns_digest(pq.read_schema(finished)))
        task.claim.check()
        return task.ledger.publish(entry, finished)

    def score(self, task: Task, advance: Advance = lambda rows: None) -> Outcome:
        """The file's own fault is an outcome. Any other error ends the job."""
        work = task.work / digest(task.entry.name)
        (work / "writing").delete_folder()  # what a kill left half written
        try:
            with self._opened(task) as (table, checkpoints, entry), (work / "writing").scratch() as path:
                with path.open("wb") as sink:
                    counts, rows_scored = self.write(table, sink, task.kind, advance, checkpoints, entry)
                self._check_input(task, table, entry)
                entry = self._publish(task, entry.but(counts=counts), path)
        except BadFileError as error:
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
