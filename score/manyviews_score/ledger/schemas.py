"""Giving a job's Parquet results one schema, so that their folder reads as one table.

Each file's types are inferred from its values, so they can differ between files: a field may be all null in
one, integers in another and floats in a third. Such results are rewritten in common types, with equal values.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.errors import BadFileError, listing, log
from manyviews_score.io.arrow_types import conformed
from manyviews_score.io.places import Place, Stat
from manyviews_score.io.sources import SourceFile
from manyviews_score.io.writers import ParquetWriter
from manyviews_score.ledger.common_types import columns_of, common_types
from manyviews_score.ledger.entries import Entry
from manyviews_score.ledger.locks import BusyError, Claim, hold_lock, is_in_partition
from manyviews_score.ledger.stamps import (
    ENTRY_KEY,
    closing_metadata,
    columns_digest,
    read_footer,
    result_table,
)
from manyviews_score.ledger.store import Ledger, map_at
from manyviews_score.ledger.survey import Result, State, entries_of, survey_again

_WINDOW_ROWS = 65_536


class _Rewrite(NamedTuple):
    """A result whose schema is not the common one."""

    entry: Entry
    schema: pa.Schema  # to rewrite it in


def schemas_differ(entries: Iterable[Entry], job: str) -> bool:
    """Whether this job's results have more than one schema, going by their entries."""
    return len({entry.columns for entry in entries if entry.job == job}) > 1


def _wanted_schema(name: str, current: pa.Schema, common: dict[str, pa.DataType | None]) -> pa.Schema:
    """The common schema for one result. A column that has no common type keeps its current one."""
    partition = SourceFile(Place("", name), name, Stat(0, None)).partition
    current_types = dict(zip(current.names, current.types, strict=True))
    wanted = {}
    for column, common_type in common.items():
        if column in partition and column not in current_types:
            continue  # a null column would hide the value that its key=value folder gives
        kind = common_type or current_types.get(column)
        if kind is not None:
            wanted[column] = kind
    return pa.schema(wanted, current.metadata)


def _plan_rewrites(top: Place, results: Mapping[str, Result], job: str) -> tuple[list[_Rewrite], list[str]]:
    """The job's results that need rewriting, and the columns that have no common type."""
    entries = [entry for entry in entries_of(results, State.INTACT).values() if entry.job == job]
    if not schemas_differ(entries, job):
        return [], []

    def read(entry: Entry) -> tuple[Entry, pq.FileMetaData, pa.Schema] | None:
        with suppress(BadFileError):  # a job on its partition has just pruned it
            return entry, *read_footer(top / entry.name)
        return None

    files = list(filter(None, map_at(top, read, entries)))
    common = common_types([columns_of(footer, schema) for _, footer, schema in files])
    rewrites = []
    for entry, _, schema in files:
        wanted = _wanted_schema(entry.name, schema, common)
        if columns_digest(wanted) != columns_digest(schema):
            rewrites.append(_Rewrite(entry, wanted))
    return rewrites, [name for name, kind in common.items() if kind is None]


def _rewrite(ledger: Ledger, rewrite: _Rewrite, work: Place, claim: Claim) -> None:
    """Rewrites one result in its new schema, unless that would change a value."""
    entry, schema = rewrite
    metadata = {key.decode(): value.decode() for key, value in schema.metadata.items()}
    metadata.pop(ENTRY_KEY, None)
    with work.scratch() as path:
        try:
            with path.open("wb") as sink, closing(ParquetWriter(sink, metadata)) as writer:
                for window in result_table(ledger.top / entry.name).windows(_WINDOW_ROWS):
                    writer.write(conformed(window, schema))
                writer.add_metadata(closing_metadata(entry))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            log.warning("%s cannot take the other results' types: %s", listing([entry.name]), error)
            return
        claim.check()
        ledger.publish(entry.updated(columns=columns_digest(pq.read_schema(path)), replaces=entry), path)


def unify_schemas(ledger: Ledger, earlier: Mapping[str, Result], job: str, claim: Claim) -> list[str]:
    """Rewrites the job's results in one schema, and returns the columns that have no common type.

    `earlier` is the survey from the job's start. Rewriting other partitions needs a lock on the whole output;
    if that is busy, only this job's partition is rewritten.
    """
    work = ledger.work_folder(claim.partition) / "rewriting"
    results = survey_again(ledger, earlier)
    rewrites, conflicts = _plan_rewrites(ledger.top, results, job)
    with ExitStack() as stack:
        if any(not is_in_partition(rewrite.entry.name, claim.partition) for rewrite in rewrites):
            try:
                claim = stack.enter_context(hold_lock(claim.place.parent, ledger.top, besides=claim))
                rewrites, conflicts = _plan_rewrites(ledger.top, survey_again(ledger, results), job)
            except BusyError:
                log.warning(
                    "Results in other partitions need this one's columns and types, and another job is at "
                    "work there. The output may not read as one table until the last job has ended"
                )
        locked = [rewrite for rewrite in rewrites if is_in_partition(rewrite.entry.name, claim.partition)]
        if locked:
            log.info("Rewriting %d result(s) in the columns and types of the others", len(locked))
        for rewrite in locked:
            _rewrite(ledger, rewrite, work, claim)
    if conflicts:
        log.warning(
            "No one type holds %s in all files, so the output does not read as one table. Mend the input, or "
            "leave that out with --keep",
            listing(conflicts),
        )
    return conflicts
