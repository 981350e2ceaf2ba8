"""Locates the lakes of an output's entries, also after a lake or the output has moved.

A lake is the root folder of a job's inputs. An entry identifies its input by the lake and a path in it.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from manyviews_score.io.places import Place
from manyviews_score.io.sources import Source, SourceFile, above_partitions
from manyviews_score.io.storage.faults import unless_outage
from manyviews_score.jobs.destinations import Destination
from manyviews_score.ledger.entries import Entry, lake_at


def version_of(file: SourceFile) -> str | None:
    with unless_outage():  # the error is reported when the file is scored
        return file.place.version()
    return None


def usual_lake(source: Source, sources: Sequence[Source], destination: Destination) -> Place:
    """The lake of a source that the output does not know yet: the deepest folder above all sources."""

    def root_of(each: Source) -> Place:
        return above_partitions(each.folder) if destination.keeps_partitions else each.folder

    folders = [root_of(each) for each in sources if each.root.scheme == source.root.scheme]
    shared = posixpath.commonpath([folder.path for folder in folders])  # empty for two buckets
    return Place(source.root.scheme, shared) if shared else root_of(source)


def _splits(file: Place) -> Iterator[tuple[Place, str]]:
    """Each folder above the file, and the path from there."""
    parts = file.path.split("/")
    for at in range(1, len(parts)):
        yield Place(file.scheme, "/".join(parts[:at]) or "/"), "/".join(parts[at:])


class Lakes:
    """The lakes that an output's entries name."""

    def __init__(self, top: Place, entries: Iterable[Entry], files: Sequence[SourceFile]) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            if entry.input:
                self._entries[entry.lake].append(entry)
        self._places = {lake: lake_at(lake, top) for lake in self._entries}
        self._given = {file.place for file in files}
        self._is_empty = cache(self._has_no_input_left)
        self.moved = self._find_moves(files)
        self._places |= self.moved

    def _has_no_input_left(self, lake: str) -> bool:
        inputs = [self._places[lake] / entry.input for entry in self._entries[lake]]
        if not self._given.isdisjoint(inputs):
            return False
        with unless_outage():
            return not self._places[lake].is_folder() or not any(place.stat() for place in inputs)
        return False  # access was denied, which does not show that the lake is gone

    def _find_moves(self, files: Sequence[SourceFile]) -> dict[str, Place]:
        """Maps each vanished lake to a folder that holds one of its inputs, at the same path and version."""
        gone = list(filter(self._is_empty, self._entries))
        if not gone:
            return {}
        by_path: dict[str, list[tuple[Place, SourceFile]]] = defaultdict(list)
        for file in files:
            for folder, path in _splits(file.place):
                by_path[path].append((folder, file))
        version, moves = cache(version_of), {}
        for lake in gone:
            # An empty file could match one of any lake, so it is no evidence.
            entries = (entry for entry in self._entries[lake] if entry.counts and entry.counts.rows)
            folders = (
                folder
                for entry in entries
                for folder, file in by_path[entry.input]
                if version(file) == entry.version
            )
            if found := next(folders, None):
                moves[lake] = found
        return moves

    def input_of(self, entry: Entry) -> Place | None:
        """The current location of the entry's input. None if the entry does not record one."""
        return self._places[entry.lake] / entry.input if entry.input else None

    def is_gone(self, entry: Entry) -> bool:
        """Whether none of the inputs of the entry's lake can be found any more."""
        return entry.lake not in self.moved and self._is_empty(entry.lake)

    @property
    def present(self) -> set[Place]:
        """The lakes that still hold an input, at their current locations."""
        return {
            place for lake, place in self._places.items() if lake in self.moved or not self._is_empty(lake)
        }

    def around(self, root: Place) -> Place | None:
        """The outermost lake that holds this folder."""
        containing = (lake for lake in self._places.values() if root.within(lake) is not None)
        return min(containing, key=lambda lake: len(lake.path), default=None)
