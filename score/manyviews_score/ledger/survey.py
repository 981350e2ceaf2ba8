"""What each table in an output is, by the ledger or else by its own word."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from manyviews_score.io.places import Place, Stat
from manyviews_score.io.sources import is_passed_over, split_name
from manyviews_score.ledger.entries import Entry, Seal
from manyviews_score.ledger.stamps import columns_digest, read_footer, read_stamp
from manyviews_score.ledger.store import Ledger, map_at


class State(Enum):
    INTACT = "as its entry describes it"
    EDITED = "changed since its job wrote it"
    UNPROVEN = "a result, but nothing says of which input and options"
    FOREIGN = "not a result"


class Result(NamedTuple):
    state: State
    stat: Stat
    entry: Entry | None = None  # None where it may be someone's copy of a result, which is never pruned
    bundle_id: str | None = None  # where there is no entry to tell its job
    is_recorded: bool = False  # whether the ledger has the entry as it is here


def _brought_up_to_date(entry: Entry, seal: Seal, place: Place, stat: Stat) -> Entry:
    """So that the next job need not open the file, as it must after a kill, a copy or an upgrade."""
    if not seal.has_time_of(place, stat):
        entry = entry.but(seal=seal.model_copy(update={"modified": stat.modified}))
    if not entry.columns and split_name(place.name)[1] == "parquet":
        entry = entry.but(columns=columns_digest(read_footer(place)[1]))
    return entry.but(replaces=None) if entry.replaces else entry


def _examine(ledger: Ledger, name: str, stat: Stat, recorded: Entry | None, has_entries: bool) -> Result:
    place = ledger.top / name
    if recorded and recorded.input and not recorded.counts:  # format 2's claim on a file being published
        return Result(State.INTACT, stat, recorded.but(version=""), is_recorded=True)
    sealed = [entry for entry in (recorded, recorded and recorded.replaces) if entry and entry.seal]
    for entry in sealed:
        if entry.seal and entry.seal.fits(place, stat):
            current = _brought_up_to_date(entry, entry.seal, place, stat)
            return Result(State.INTACT, stat, current, is_recorded=current == recorded)
    stamp = read_stamp(place)
    if stamp and (own := stamp.entry):
        # A file with the very entry that the ledger has, and other content, is damaged.
        is_damaged = any(own.but(seal=entry.seal) == entry.but(replaces=None) for entry in sealed)
        if own.name == name and not is_damaged:
            return Result(State.INTACT, stat, own)
    if sealed or (stamp and (stamp.entry or stamp.is_rewritten)):
        return Result(State.EDITED, stat, recorded, is_recorded=True)
    if stamp is None:
        return Result(State.FOREIGN, stat)
    # While the ledger has other entries, a job would have made one for this file too.
    known = Entry(name=name) if recorded or not has_entries else None
    return Result(State.UNPROVEN, stat, known, stamp.bundle_id, is_recorded=recorded is not None)


def _tables_in(folder: Place) -> dict[str, Stat]:
    return {
        name: stat
        for name, stat in folder.files().items()
        if split_name(name)[1] and not is_passed_over(name)
    }


def _examine_all(
    ledger: Ledger, tables: Mapping[str, Stat], entry_of: Callable[[str], Entry | None], has_entries: bool
) -> dict[str, Result]:
    def examine(name: str) -> Result | None:
        with suppress(FileNotFoundError):  # a job on another partition has just pruned it
            return _examine(ledger, name, tables[name], entry_of(name), has_entries)
        return None

    names = sorted(tables)
    found = zip(names, map_at(ledger.top, examine, names), strict=True)
    return {name: result for name, result in found if result}


def survey(ledger: Ledger, is_folder: bool) -> dict[str, Result]:
    """By name. The one result of an output that is a file has an empty name."""
    recorded = ledger.entries()
    tables = _tables_in(ledger.top) if is_folder else {}
    if not is_folder and (stat := ledger.top.stat()):
        tables[""] = stat
    return _examine_all(ledger, tables, recorded.get, bool(recorded))


def survey_again(ledger: Ledger, earlier: Mapping[str, Result]) -> dict[str, Result]:
    """Of a folder. It looks only at the files that have changed since."""
    tables = _tables_in(ledger.top)
    same = {name: result for name, result in earlier.items() if tables.get(name) == result.stat}
    changed = {name: stat for name, stat in tables.items() if name not in same}
    return dict(sorted((same | _examine_all(ledger, changed, ledger.entry, has_entries=True)).items()))


def restore_entry(ledger: Ledger, result: Result) -> None:
    """Put an entry that was recovered or corrected into the ledger."""
    if result.entry is None or not ledger.keeps_entries:
        return
    entry = result.entry
    if result.state is State.INTACT and entry.seal is None:
        entry = entry.but(seal=Seal.of(ledger.top / entry.name, result.stat))
    ledger.record(entry)
