"""Giving a job's Parquet results one schema, so that their folder reads as one table.

A file's types follow from its own values. A field that is null or absent one day has none, and whole numbers
may meet fractions the next. Such results are rewritten in the common types, with the same values.
"""

from collections.abc import Mapping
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
from manyviews_score.ledger.locks import BusyError, Claim, holding
from manyviews_score.ledger.stamps import (
    ENTRY_KEY,
    closing_metadata,
    columns_digest,
    read_footer,
    result_table,
)
from manyviews_score.ledger.store import Ledger, map_at
from manyviews_score.ledger.survey import Result, State, survey_again

_WINDOW_ROWS = 65_536


class _Misfit(NamedTuple):
    entry: Entry
    schema: pa.Schema  # the one that it is to get


def _wanted_schema(name: str, own: pa.Schema, common: dict[str, pa.DataType | None]) -> pa.Schema:
    # A null column would hide the value that a key=value folder gives.
    partition = SourceFile(Place("", name), name, Stat(0, None)).partition
    own_types = dict(zip(own.names, own.types, strict=True))
    kinds = {
        n: kind or own_types.get(n) for n, kind in common.items() if n in own_types or n not in partition
    }
    return pa.schema({n: kind for n, kind in kinds.items() if kind is not None}, own.metadata)


def _find_misfits(top: Place, results: Mapping[str, Result], job: str) -> tuple[list[_Misfit], list[str]]:
    """Also the columns whose types cannot be made one."""
    entries = [each.entry for each in results.values() if each.entry and each.state is State.INTACT]
    entries = [entry for entry in entries if entry.job == job]
    if len({entry.columns for entry in entries}) < 2:
        return [], []

    def read(entry: Entry) -> tuple[Entry, pq.FileMetaData, pa.Schema] | None:
        with suppress(BadFileError):  # a job on its partition has just pruned it
            return entry, *read_footer(top / entry.name)
        return None

    files = list(filter(None, map_at(top, read, entries)))
    common = common_types([columns_of(footer, schema) for _, footer, schema in files])
    misfits = []
    for entry, _, schema in files:
        wanted = _wanted_schema(entry.name, schema, common)
        if columns_digest(wanted) != columns_digest(schema):
            misfits.append(_Misfit(entry, wanted))
    return misfits, [name for name, kind in common.items() if kind is None]


def _rewrite(ledger: Ledger, misfit: _Misfit, work: Place, claim: Claim) -> None:
    """Leaves the result as it is if a value would change."""
    entry, schema = misfit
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
        ledger.publish(entry.but(columns=columns_digest(pq.read_schema(path)), replaces=entry), path)


def unify_schemas(ledger: Ledger, earlier: Mapping[str, Result], job: str, claim: Claim) -> list[str]:
    """Returns the columns that have no common type. `earlier` is the survey from the job's start."""
    work, results = ledger.work_folder(claim.partition) / "rewriting", survey_again(ledger, earlier)
    misfits, clashes = _find_misfits(ledger.top, results, job)
    with ExitStack() as stack:
        if any(not claim.holds(misfit.entry.name) for misfit in misfits):
            try:
                claim = stack.enter_context(holding(claim.place.parent, ledger.top, besides=claim))
                misfits, clashes = _find_misfits(ledger.top, survey_again(ledger, results), job)
            except BusyError:
                log.warning(
                    "Results in other partitions need this one's columns and types, and another job is at "
                    "work there. The output may not read as one table until the last job has ended"
                )
        if own := [misfit for misfit in misfits if claim.holds(misfit.entry.name)]:
            log.info("Rewriting %d result(s) in the columns and types of the others", len(own))
        for misfit in own:
            _rewrite(ledger, misfit, work, claim)
    if clashes:
        log.warning(
            "No one type holds %s in all files, so the output does not read as one table. Mend the input, or "
            "leave that out with --keep",
            listing(clashes),
        )
    return clashes
