"""Classifies each table in an output, from the ledger or else from the file's own metadata."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from manyviews_score.io.places import Place, Stat
from manyviews_score.io.sources import is_passed_over, split_name
from manyviews_score.ledger.entries import Entry, Fingerprint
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
    entry: Entry | None = None  # None for what may be a user's copy of a result, which is never pruned
    bundle_id: str | None = None  # from the file's metadata, for a result whose job is unknown
    is_recorded: bool = False  # whether the ledger has the entry as it is here


def entries_of(results: Mapping[str, Result], *states: State) -> dict[str, Entry]:
    """The entries of the results that are in one of these states, by name."""
    return {name: each.entry for name, each in results.items() if each.entry and each.state in states}


def _refreshed(entry: Entry, fingerprint: Fingerprint, place: Place, stat: Stat) -> Entry:
    """Refreshes an entry after a kill, a copy or an upgrade, so that the next job need not open the file."""
    if not fingerprint.has_time_of(place, stat):
        entry = entry.updated(fingerprint=fingerprint.model_copy(update={"modified": stat.modified}))
    if not entry.columns and split_name(place.name)[1] == "parquet":
        entry = entry.updated(columns=columns_digest(read_footer(place)[1]))
    return entry.updated(replaces=None) if entry.replaces else entry


def _examine(ledger: Ledger, name: str, stat: Stat, recorded: Entry | None, has_entries: bool) -> Result:
    """The state of one file. `recorded` is its ledger entry, and `has_entries` whether the ledger has any."""
    place = ledger.top / name
    if recorded and recorded.input and not recorded.counts:
        # Format 2 wrote such an entry just before publishing. Without a version, the input is scored again.
        return Result(State.INTACT, stat, recorded.updated(version=""), is_recorded=True)

    # After a kill during publishing, the file may be the new result or the one that it was to replace.
    new_and_old = (recorded, recorded.replaces) if recorded else ()
    fingerprinted = [entry for entry in new_and_old if entry and entry.fingerprint]
    for entry in fingerprinted:
        if entry.fingerprint and entry.fingerprint.fits(place, stat):
            current = _refreshed(entry, entry.fingerprint, place, stat)
            return Result(State.INTACT, stat, current, is_recorded=current == recorded)

    stamp = read_stamp(place)
    if stamp and stamp.entry:
        # No fingerprint matched, so a file whose footer equals the ledger's entry has been damaged.
        is_damaged = any(
            stamp.entry.updated(fingerprint=entry.fingerprint) == entry.updated(replaces=None)
            for entry in fingerprinted
        )
        if stamp.entry.name == name and not is_damaged:
            return Result(State.INTACT, stat, stamp.entry)
    if fingerprinted or (stamp and (stamp.entry or stamp.is_rewritten)):
        return Result(State.EDITED, stat, recorded, is_recorded=True)
    if stamp is None:
        return Result(State.FOREIGN, stat)
    # A ledger that has entries, but none for this file, suggests that a user copied it here.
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
    """The state of each table in the output, by name. A single-file output has the empty name."""
    recorded = ledger.entries()
    tables = _tables_in(ledger.top) if is_folder else {}
    if not is_folder and (stat := ledger.top.stat()):
        tables[""] = stat
    return _examine_all(ledger, tables, recorded.get, bool(recorded))


def survey_again(ledger: Ledger, earlier: Mapping[str, Result]) -> dict[str, Result]:
    """Surveys an output folder again, examining only the files that have changed since `earlier`."""
    tables = _tables_in(ledger.top)
    same = {name: result for name, result in earlier.items() if tables.get(name) == result.stat}
    changed = {name: stat for name, stat in tables.items() if name not in same}
    results = same | _examine_all(ledger, changed, ledger.entry, has_entries=True)
    return dict(sorted(results.items()))


def restore_entry(ledger: Ledger, result: Result) -> None:
    """Put an entry that was recovered or corrected into the ledger."""
    if result.entry is None or not ledger.keeps_entries:
        return
    entry = result.entry
    if result.state is State.INTACT and entry.fingerprint is None:
        entry = entry.updated(fingerprint=Fingerprint.of(ledger.top / entry.name, result.stat))
    ledger.record(entry)
