"""The one place where results are deleted."""

from collections.abc import Sequence
from contextlib import suppress

from manyviews_score.errors import BadFileError, ManyviewsError, listing, log
from manyviews_score.io.places import Place
from manyviews_score.ledger import marks
from manyviews_score.ledger.entries import Entry
from manyviews_score.ledger.locks import Claim, is_in_partition
from manyviews_score.ledger.stamps import result_table
from manyviews_score.ledger.store import Ledger


def _rows(top: Place, entry: Entry) -> int:
    if entry.counts:
        return entry.counts.rows_written
    with suppress(BadFileError):
        return result_table(top / entry.name).estimated_rows()
    return 0


def check_not_most(top: Place, partition: str, entries: Sequence[Entry], orphans: Sequence[str]) -> None:
    """Refuses to prune more than half of the partition.

    It counts rows and not files, so that compacting a whole lake into one file passes.
    """
    rows = {entry.name: _rows(top, entry) for entry in entries if is_in_partition(entry.name, partition)}
    orphaned, total = sum(rows[name] for name in orphans), sum(rows.values())
    if orphaned > total / 2:
        raise ManyviewsError(
            f"--prune would delete {orphaned:,} of the {total:,} rows in {top / partition} "
            f"({listing(orphans, 3)}), so it deleted none. Check that the input is mounted and whole. If so, "
            "pass --prune-most."
        )


def prune(ledger: Ledger, orphans: list[str], claim: Claim) -> None:
    claim.check()
    marks.begin(ledger.top, orphans)
    for name in orphans:
        claim.check()
        log.info("Removing %s, whose input is gone", ledger.top / name)
        ledger.remove(name)
