"""Scoring one file, in the job's process or on a Ray worker."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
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
from manyviews_score.io.sources import SourceFile, wrap_file_errors
from manyviews_score.io.tables import TableFile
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
from manyviews_score.runtime.scorer import Scorer
from manyviews_score.runtime.windows import plan_chunks
from manyviews_score.threads import ordered_map

Advance = Callable[[int], None]  # reports that this many more rows are done
_CHECKED_ROWS = 1024
_SWITCH_SECONDS = 0.0005  # at Python's default, a text reader holds the GIL for 5 ms while batches wait


@dataclass(frozen=True)
class Task:
    file: SourceFile
    entry: Entry  # as far as it is known before scoring
    ledger: Ledger
    work: Place
    kind: str
    claim: Claim
    must_match: bool = False  # an existing result of unknown origin may be replaced only by equal rows


class Outcome(NamedTuple):
    task: Task
    result: Entry | BadFileError
    rows_scored: int = 0  # in this run, so without those resumed from checkpoints


class _Chunk(NamedTuple):
    """The part of a window that is scored in one call."""

    window: pa.Table
    posts: pl.DataFrame  # of the whole window
    start: int  # the window's first row in the file
    rows: Array  # to score, counted from the window's start
    saved: pl.DataFrame | None  # the window's scores from checkpoints
    is_last: bool  # in its window


def check_until_one_fits[T, R](
    files: Iterable[T], check: Callable[[T], R | None], must_fit: bool = True
) -> R | None:
    """Checks a job's options on one file after another, and returns the first answer that is not None.

    An error on one file shows only that the file may be bad. If no file fits, the options are taken to be
    wrong, and under `must_fit` the first error is raised.
    """
    errors = []
    for file in files:
        try:
            if (answer := check(file)) is not None:
                return answer
        except BadFileError as error:
            errors.append(error)
    if errors and must_fit:
        raise errors[0]
    return None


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
        self._last_table: tuple[tuple[SourceFile, str], TableFile] | None = None

    def _table(self, file: SourceFile, version: str) -> TableFile:
        """Caches the last table, since inferring a JSON file's types takes a pass over it."""
        last = self._last_table
        if last is None or last[0] != (file, version):
            last = self._last_table = (file, version), self.layout.table(file)
        return last[1]

    @cached_property
    def _no_scores(self) -> pl.DataFrame:
        return self.scorer.score_window(pl.DataFrame(schema={"text": pl.String}))

    def _dry_run(self, table: TableFile, window: pa.Table, kind: str) -> None:
        """Reads and writes a few rows with null scores, so that a wrong option fails before any scoring."""
        head = window[:_CHECKED_ROWS]
        with wrap_file_errors(table.file), closing(WRITERS[kind](io.BytesIO(), {})) as writer:
            self.layout.posts(table, head)
            null_scores = pl.DataFrame(schema=self.scorer.schema).clear(len(head))
            writer.write(self.layout.result(table, head, null_scores, kind))

    def check_options(self, table: TableFile, kind: str) -> bool:
        """Raises if the file lacks a field that the options name. False if it is blank, and so no test."""
        missing = self.layout.missing_fields(table)
        windows = table.windows(_CHECKED_ROWS)
        first = next(windows)
        filled = missing.filled(first)
        while missing.unseen and (window := next(windows, None)) is not None:
            missing.filled(window)
        # If a field occurs nowhere in the file, the unfilled window raises the error that names it.
        self._dry_run(table, first if missing.unseen else filled, kind)
        return bool(first.num_columns)

    def check(self, task: Task) -> int | None:
        """Checks the options on this file, and returns its estimated row count. None if it is blank."""
        with wrap_file_errors(task.file):
            version = task.file.place.version()
        table = self._table(task.file, version)
        return table.estimated_rows() if self.check_options(table, task.kind) else None

    def _windows(self, table: TableFile, start: int, stop: float) -> Iterator[pa.Table]:
        missing = self.layout.missing_fields(table)
        yield from map(missing.filled, table.windows(self.scorer.plan.rows, start, stop))
        read_whole_file = start == 0 and stop == float("inf")
        if missing.unseen and read_whole_file:
            absent = f"{table.file}: No row has {listing(missing.unseen)}"
            if table.file.is_piped:  # a pipe could not be checked beforehand, so this may be a typo
                raise BadFileError(f"{absent}. Check the option that names it.")
            log.warning("%s, which counts as null", absent)

    def _chunks(
        self, table: TableFile, kind: str, saved: Checkpoints | None, start: int, stop: float
    ) -> Iterator[_Chunk]:
        """Splits the rows that no checkpoint covers into chunks. Every window gives at least one."""
        plan = self.scorer.plan
        for number, window in enumerate(self._windows(table, start, stop)):
            if not number:
                self._dry_run(table, window, kind)
            with wrap_file_errors(table.file):
                posts = self.layout.posts(table, window)
            known = saved.between(start, start + len(window)) if saved else None
            rows = np.arange(len(window))
            if known is not None:
                rows = np.setdiff1d(rows, known[ROW].to_numpy() - start)
            chunks = plan_chunks(posts, rows, self.scorer.manifest, plan.chunk_tokens)
            for chunk_rows in chunks:
                yield _Chunk(window, posts, start, chunk_rows, known, is_last=chunk_rows is chunks[-1])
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
                    new = sum(map(len, parts))
                    advance(len(whole) - new)
                    if whole is not scores:  # a lone chunk is in row order already
                        whole = whole.sort(ROW)
                    yield chunk.window, whole.drop(ROW), new
                    parts = []

    def _metadata(self, input_name: str, checkpoints: Checkpoints | None) -> dict[str, str]:
        scorer = self.scorer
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
        # The baseline was measured with all perspectives, so it does not apply to a subset.
        base_rates = {
            each.name: baseline.mean_probability
            for each in scorer.questions
            if (baseline := each.description.baseline) and each.selected.has_all_perspectives
        }
        if scorer.manifest.has_several_questions:
            metadata["manyviews.threshold"] = json.dumps(
                {each.name: each.threshold for each in scorer.questions}
            )
            metadata["manyviews.base_rates"] = json.dumps(base_rates)
        elif base_rates:
            metadata["manyviews.base_rates"] = json.dumps(*base_rates.values())
        return metadata

    def write(
        self,
        table: TableFile,
        sink: IO[bytes],
        kind: str,
        advance: Advance,
        checkpoints: Checkpoints | None = None,
        entry: Entry | None = None,
    ) -> tuple[Counts, int]:
        """Scores a table into `sink`. Returns its counts, and how many rows were not in checkpoints.

        `entry` is None for a stream, which has no ledger.
        """
        scorer, counts, rows_scored = self.scorer, Counts(), 0
        metadata = self._metadata(entry.input if entry else table.file.relative, checkpoints)
        chunks = self._chunks(table, kind, checkpoints, 0, float("inf"))
        with closing(WRITERS[kind](sink, metadata, self._options.escape_formulas)) as writer:
            for window, scores, new in self._scored(chunks, checkpoints, advance):
                counts += Counts.of(scores, [each.selected for each in scorer.questions])
                rows_scored += new
                with wrap_file_errors(table.file):
                    result = self.layout.result(table, window, scores[scorer.columns], kind)
                    writer.write(result)
                counts += Counts(rows_written=len(result))
                sink.flush()
            counts += Counts(escaped_cells=writer.escaped_cells)
            if entry:
                writer.add_metadata(closing_metadata(entry.updated(counts=counts)))
        return counts, rows_scored

    @contextmanager
    def _opened(self, task: Task) -> Iterator[tuple[TableFile, Checkpoints, Entry]]:
        with wrap_file_errors(task.file):
            entry = task.entry.updated(version=task.file.place.version(), setup=self.setup)
        folder = task.work / digest(entry.name) / digest([str(task.file), entry.version, entry.job])
        checkpoints = Checkpoints(folder, self.scorer.precision)
        self._open.add(checkpoints)
        try:
            yield self._table(task.file, entry.version), checkpoints, entry
        except BaseException:
            with suppress(OSError):
                checkpoints.save()
            raise
        finally:
            self._open.discard(checkpoints)

    def score_part(self, task: Task, part: int, parts: int) -> int:
        """Scores one of `parts` equal ranges of rows into checkpoints. Returns how many rows were new."""
        with self._opened(task) as (table, checkpoints, _):
            rows = table.estimated_rows()
            stop = rows * (part + 1) // parts if part + 1 < parts else float("inf")
            chunks = self._chunks(table, task.kind, checkpoints, rows * part // parts, stop)
            rows_scored = sum(new for *_, new in self._scored(chunks, checkpoints, lambda rows: None))
            checkpoints.save()
            return rows_scored

    def _check_input(self, task: Task, table: TableFile, entry: Entry) -> None:
        with wrap_file_errors(task.file):
            if task.file.place.version() != entry.version:
                raise ManyviewsError("It changed while it was being scored. Run the job again.")
            if table.reader.columns:
                return
            # In a folder, a result without the input's columns would stop the folder reading as one table.
            is_in_folder = bool(entry.name)
            would_erase_rows = entry.replaces and entry.replaces.counts and entry.replaces.counts.rows
            if is_in_folder or (would_erase_rows and not self._options.overwrite):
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
            entry = entry.updated(columns=columns_digest(pq.read_schema(finished)))
        task.claim.check()
        return task.ledger.publish(entry, finished)

    def score(self, task: Task, advance: Advance = lambda rows: None) -> Outcome:
        """Scores and publishes one file. A BadFileError is returned as the outcome; others are raised."""
        work = task.work / digest(task.entry.name)
        (work / "writing").delete_folder()  # what a kill left half written
        try:
            with self._opened(task) as (table, checkpoints, entry), (work / "writing").scratch() as path:
                with path.open("wb") as sink:
                    counts, rows_scored = self.write(table, sink, task.kind, advance, checkpoints, entry)
                self._check_input(task, table, entry)
                entry = self._publish(task, entry.updated(counts=counts), path)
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
