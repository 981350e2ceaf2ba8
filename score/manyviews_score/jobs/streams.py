"""Scoring from standard input or to standard output. A pipe cannot be read again, so nothing resumes."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.places import Place, Stat
from manyviews_score.io.sources import SourceFile, StandardInput, find_files, split_name
from manyviews_score.io.writers import WRITERS
from manyviews_score.jobs.destinations import output_kind
from manyviews_score.jobs.files import FileScorer, check_until_one_fits
from manyviews_score.jobs.recipe import Recipe
from manyviews_score.jobs.summary import Files, Progress, Summary
from manyviews_score.ledger.counts import Counts
from manyviews_score.ledger.entries import Entry
from manyviews_score.ledger.store import Ledger
from manyviews_score.options import STANDARD_STREAM, JobOptions


@contextmanager
def _standard_input(kind: str, written_as: str) -> Iterator[SourceFile]:
    """Standard input as a file.

    It is copied to disk first if its format needs seeking, or if the output format needs the types of all
    rows before the first is written.
    """
    if kind in ("csv", "tsv", "arrow") or kind == written_as == "jsonl":
        yield StandardInput(Place("", ""), f"input.{kind}", Stat(0, None))
        return
    with tempfile.NamedTemporaryFile(prefix="manyviews-") as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
        copy.flush()
        yield StandardInput(Place.of(copy.name), f"input.{kind}", Stat(copy.tell(), None))


@contextmanager
def _new_file(place: Place, overwrite: bool) -> Iterator[IO[bytes]]:
    if place.stat() and not overwrite:
        raise ManyviewsError(f"{place} exists. Pass --overwrite to replace it.")
    with place.parent.scratch() as path:
        with path.open("wb") as file:
            yield file
        place.receive(path)


def _choose_formats(output: str | Path | None, options: JobOptions) -> tuple[str, str]:
    """The format of standard input, and that of the output."""
    piped, given = output in (None, STANDARD_STREAM), options.form.format or "jsonl"
    kind = given if piped else output_kind(str(output))
    if kind == "json":
        kind = "jsonl"
    if kind is None or kind not in WRITERS:
        raise ManyviewsError(
            f"Cannot write {given if piped else output}. The formats are {', '.join(WRITERS)}."
        )
    return given, kind


def score_stream(
    locations: Sequence[str],
    output: str | Path | None,
    options: JobOptions,
    pipe: IO[bytes],
    progress: Progress,
) -> Summary:
    if options.engine != "local":
        raise ManyviewsError(
            "Ray's workers read and write files, not pipes. Name an --input and an --output."
        )
    if STANDARD_STREAM in locations and len(locations) > 1:
        raise ManyviewsError("Standard input cannot be one of several inputs. Score it separately.")
    piped = output in (None, STANDARD_STREAM)
    given, kind = _choose_formats(output, options)
    with ExitStack() as stack:
        if STANDARD_STREAM in locations:
            files = [stack.enter_context(_standard_input(given, kind))]
        else:
            files = find_files(locations)
        if len(files) > 1 and kind != "jsonl":
            raise ManyviewsError("Several files go to standard output only as JSON Lines.")
        # If every input's extension gives its format, --format applies only to the output.
        if all(split_name(file.relative)[1] for file in files):
            options = replace(options, form=replace(options.form, format=None))
        sink = pipe if piped else stack.enter_context(_new_file(Place.of(str(output)), options.overwrite))
        recipe, counts = Recipe(options), Counts()
        scorer = stack.enter_context(closing(FileScorer(recipe.bundle, options)))
        tables = [scorer.layout.table(file) for file in files]
        if not tables[0].file.is_piped:  # a pipe can be read only once, so it is checked as it is scored
            check_until_one_fits(tables, lambda table: scorer.check_options(table, kind) or None)
        progress.start(0)
        for table in tables:
            counts += scorer.write(table, sink, kind, progress.advance)[0]
    if options.where and not piped:  # text formats have no metadata to record the filter in
        entry = Entry(name="", job=recipe.digest(kind), counts=counts)
        Ledger.beside(Place.of(str(output)).resolved()).record(entry)
    done = Files(files_scored=len(files))
    return recipe.summary(output or STANDARD_STREAM, scorer.setup, done, counts, counts, counts.rows)
