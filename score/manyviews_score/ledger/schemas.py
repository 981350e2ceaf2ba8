"""Giving a job's Parquet results one schema, so that their folder reads as one table.

A file's types follow from its own values. A field that is null or absent one day has none, and whole numbers
may meet fractions the next. Such results are rewritten in the common types, with the same values.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from itertools import takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from manyviews_score.errors import listing, log
from manyviews_score.io.arrow_types import conformed
from manyviews_score.io.places import Place, Stat
from manyviews_score.io.sources import SourceFile
from manyviews_score.io.writers import ParquetWriter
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
from manyviews_score.ledger.survey import State, survey

_WINDOW_ROWS = 65_536


class _Misfit(NamedTuple):
    entry: Entry
    schema: pa.Schema  # the one that it is to get


class _Columns(NamedTuple):
    schema: pa.Schema
    blank: set[str]  # those that hold no value, so that any type suits them


def _is_blank(footer: pq.FileMetaData, number: int) -> bool:
    chunks = (footer.row_group(group).column(number) for group in range(footer.num_row_groups))
    return all(
        not chunk.num_values or (chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values)
        for chunk in chunks
    )


def _columns_of(place: Place) -> _Columns:
    footer, schema = read_footer(place)
    leaves = {column.path: number for number, column in enumerate(footer.schema)}
    return _Columns(schema, {n for n in schema.names if n in leaves and _is_blank(footer, leaves[n])})


def _common_type(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    """None where no type holds them all exactly."""
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in dict.fromkeys(kinds)]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        if not (pa.types.is_floating(common) and any(map(pa.types.is_decimal, kinds))):
            return common
    return None


def _common_types(files: Sequence[_Columns]) -> dict[str, pa.DataType | None]:
    """In the order of the widest file, with the columns that all files end in, the scores, still last."""
    declared: dict[str, list[pa.DataType]] = defaultdict(list)
    in_use: dict[str, list[pa.DataType]] = defaultdict(list)
    for schema, blank in sorted(files, key=lambda file: -len(file.schema)):
        for field in schema:
            declared[field.name].append(field.type)
            if field.name not in blank:
                in_use[field.name].append(field.type)
    from_the_end = zip(*(reversed(file.schema.names) for file in files), strict=False)
    last = {names[0] for names in takewhile(lambda names: len(set(names)) == 1, from_the_end)}
    return {
        name: _common_type(in_use[name]) if in_use[name] else _common_type(declared[name]) or pa.null()
        for name in sorted(declared, key=lambda name: name in last)
    }


def _wanted_schema(name: str, own: pa.Schema, common: dict[str, pa.DataType | None]) -> pa.Schema:
    # A null column would hide the value that a key=value folder gives.
    partition = SourceFile(Place("", name), name, Stat(0, None)).partition
    own_types = dict(zip(own.names, own.types, strict=True))
    kinds = {
        n: kind or own_types.get(n) for n, kind in common.items() if n in own_types or n not in partition
    }
    return pa.schema({n: kind for n, kind in kinds.items() if kind is not None}, own.metadata)


def _find_misfits(ledger: Ledger, job: str) -> tuple[list[_Misfit], list[str]]:
    """Also the columns whose types cannot be made one."""
    results = survey(ledger, is_folder=True).values()
    top, entries = (
        ledger.top,
        [r.entry for r in results if r.entry and r.state is State.INTACT and r.entry.job == job],
    )
    if len({entry.columns for entry in entries}) < 2:
        return [], []
    files = map_at(top, lambda entry: _columns_of(top / entry.name), entries)
    common = _common_types(files)
    misfits = []
    for entry, file in zip(entries, files, strict=True):
        wanted = _wanted_schema(entry.name, file.schema, common)
        if columns_digest(wanted) != columns_digest(file.schema):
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


def unify_schemas(ledger: Ledger, job: str, work: Place, claim: Claim) -> None:
    """A job on one partition holds the whole output for this, or leaves it to the job that is in its way."""
    misfits, clashes = _find_misfits(ledger, job)
    with suppress(BusyError), ExitStack() as stack:
        if misfits and claim.partition:
            claim = stack.enter_context(holding(claim.place.parent, ledger.top, besides=claim))
            misfits, clashes = _find_misfits(ledger, job)
        if misfits:
            log.info("Rewriting %d result(s) in the columns and types of the others", len(misfits))
        for misfit in misfits:
            _rewrite(ledger, misfit, work, claim)
    if clashes:
        log.warning(
            "No one type holds %s in all files, so the output does not read as one table. Mend the input, or "
            "leave that out with --keep",
            listing(clashes),
        )
