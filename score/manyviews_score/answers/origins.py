"""The job that made some scored files, from their metadata or its ledger."""

import json
from collections.abc import Mapping
from contextlib import suppress

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.places import Place
from manyviews_score.io.sources import Locations, SourceFile, distinct_files, find_sources
from manyviews_score.ledger.entries import Entry
from manyviews_score.ledger.marks import unfinished_in
from manyviews_score.ledger.store import Ledger


def _filtered(file: SourceFile) -> ManyviewsError:
    return ManyviewsError(
        f"{file} was scored with --where, so it lacks the posts that did not match. Score them all, and use "
        "--by for a part."
    )


def scored_files(locations: Locations) -> list[SourceFile]:
    sources = find_sources(locations)
    for source in sources:
        if unfinished := unfinished_in(source.others):
            log.warning(
                "A job has not finished %s in %s, so those posts are missing or outdated here",
                *(listing(unfinished, 3), source.root),
            )
    return distinct_files(sources)


class Origins:
    def __init__(self) -> None:
        self.bundle_ids: set[str] = set()
        self._base_rates: set[bytes | None] = set()
        self._ledgers: dict[Place, list[Ledger]] = {}

    def base_rates(self, question: str | None) -> list[float] | None:
        """Each label's mean probability in training, if all files give the same."""
        stated, *others = self._base_rates or [None]
        rates = None if others or stated is None else json.loads(stated)
        return rates.get(question) if isinstance(rates, dict) else rates

    def note_metadata(self, file: SourceFile, metadata: Mapping[bytes, bytes]) -> None:
        if b"manyviews.where" in metadata:
            raise _filtered(file)
        if bundle_id := metadata.get(b"manyviews.bundle_id"):
            self.bundle_ids.add(bundle_id.decode())
        self._base_rates.add(metadata.get(b"manyviews.base_rates"))

    def _ledgers_of(self, output: Place) -> list[Ledger]:
        if output not in self._ledgers:
            self._ledgers[output] = []
            possible = [Ledger.inside(output)]
            if not output.is_root:
                possible.append(Ledger.beside(output))
            for ledger in possible:
                with suppress(OSError):  # the user may have no right to look there
                    if ledger.folder.is_folder():
                        self._ledgers[output].append(ledger)
        return self._ledgers[output]

    def _entry(self, result: Place) -> Entry | None:
        """The result's ledger entry. The job's output may be the file itself, or any folder above it."""
        output = result
        while True:
            for ledger in self._ledgers_of(output):
                if entry := ledger.entry(str(result.within(output))):
                    return entry
            if output.is_root:
                return None
            output = output.parent

    def check_ledger(self, file: SourceFile, rows: int) -> None:
        """Refuse a file without metadata whose ledger entry shows that --where left rows out.

        An entry with another count of rows describes an earlier file at that path, and is ignored.
        """
        entry = None if file.place.scheme == "hf" else self._entry(file.place.resolved())
        if entry and entry.counts and rows == entry.counts.rows_written < entry.counts.rows:
            raise _filtered(file)
