"""Comparing the input with the output: what is to be scored, what is done, and what must not be touched."""

from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.places import Place
from manyviews_score.io.sources import FORMATS, Source, SourceFile, distinct_files, split_name
from manyviews_score.jobs.destinations import Destination, check_distinct
from manyviews_score.jobs.inputs import is_blank
from manyviews_score.jobs.lakes import Lakes, usual_lake, version_of
from manyviews_score.jobs.recipe import Recipe
from manyviews_score.ledger.entries import Entry, path_to
from manyviews_score.ledger.store import map_at
from manyviews_score.ledger.survey import Result, State


class Step(Enum):
    KEEP = "its result is up to date"
    SKIP = "it is blank, and gets no result"
    SCORE = "it has no result, or an outdated one of this job"
    MATCH = "a result of unknown origin is in its place, and is taken over if the rows are the same"
    REFUSE = "another job's or input's result, or an edited one, is in its place"


class Item(NamedTuple):
    file: SourceFile
    entry: Entry  # of its result: as it is for KEEP, and otherwise as far as it is known before scoring
    step: Step


class Plan:
    def __init__(
        self,
        sources: Sequence[Source],
        destination: Destination,
        results: dict[str, Result],
        recipe: Recipe,
        attempt: str | None,
    ) -> None:
        """`attempt` is given under --overwrite, and then only results of that attempt are up to date."""
        self._destination, self._recipe, self._attempt = destination, recipe, attempt
        self._job, self.results = recipe.digest(destination.kind), results
        self._own = {name: result for name, result in results.items() if destination.holds(name)}
        files = distinct_files(sources)
        self._lakes = Lakes(destination.top, filter(None, (each.entry for each in self._own.values())), files)
        self._sources = [
            (source, self._lakes.around(self._folder_of(source)) or usual_lake(source, sources, destination))
            for source in sources
        ]
        remote = max((source.root for source in sources), key=lambda root: root.scheme)
        self.items = map_at(remote, lambda pair: self._item(*pair), self._wanted(files))
        names = [item.entry.name for item in self.items if item.step is not Step.SKIP]
        check_distinct(names)
        self._names = set(names)

    @staticmethod
    def _folder_of(source: Source) -> Place:
        return source.root.parent if source.is_single_file else source.root

    def _wanted(self, files: Sequence[SourceFile]) -> Iterable[tuple[SourceFile, Entry]]:
        """An input keeps the name that it has in this output, whichever folder above it the job was given."""
        destination = self._destination
        names = {
            self._lakes.input_of(result.entry): name
            for name, result in self._own.items()
            if result.entry and split_name(name)[1] in (None, destination.kind)
        }
        lakes = {file: lake for source, lake in reversed(self._sources) for file in source.files}
        path_to_lake = cache(path_to)
        for file in files:
            lake = lakes[file]
            yield (
                file,
                Entry(
                    name=names.get(file.place) or destination.name_for(file.place, lake),
                    lake=path_to_lake(lake, destination.top),
                    input=str(file.place.within(lake)),
                    job=self._job,
                    attempt=self._attempt or "",
                ),
            )

    def _step(self, file: SourceFile, result: Result | None) -> Step:
        """What a job without --overwrite does."""
        if result is None:
            return Step.SCORE
        if result.state is State.UNPROVEN and not self._is_of_another_job(result):
            return Step.MATCH
        if result.state is not State.INTACT or not result.entry or result.entry.job != self._job:
            return Step.REFUSE
        if self._lakes.input_of(result.entry) != file.place:
            return Step.MATCH if self._lakes.is_lost(result.entry) else Step.REFUSE
        return Step.KEEP if result.entry.version == version_of(file) else Step.SCORE

    def _item(self, file: SourceFile, wanted: Entry) -> Item:
        result = self._own.get(wanted.name)
        step, there = self._step(file, result), result and result.entry
        if step is Step.KEEP and there and self._attempt in (None, there.attempt):
            return Item(file, there, step)
        if self._destination.is_folder and is_blank(file, self._recipe.options):
            return Item(file, wanted, Step.SKIP)
        replaces = there if result and result.state is State.INTACT else None
        return Item(file, wanted.but(replaces=replaces), Step.SCORE if self._attempt else step)

    def at(self, *steps: Step) -> list[Item]:
        return [item for item in self.items if item.step in steps]

    def _is_of_this_job(self, result: Result) -> bool:
        return result.entry is not None and result.entry.job == self._job

    def _is_of_another_job(self, result: Result) -> bool:
        if result.entry and result.entry.job:
            return result.entry.job != self._job
        return result.bundle_id not in (None, self._recipe.manifest.id)

    @property
    def has_run_before(self) -> bool:
        """Whether this bundle and these options have made any result in the output."""
        return any(map(self._is_of_this_job, self.results.values()))

    def to_record(self) -> list[Result]:
        """The results that the ledger lacks, or has under a lake that has moved since."""
        found = []
        for name, result in self.results.items():
            if (entry := result.entry) is None:
                continue
            if name in self._own and (lake := self._lakes.moved.get(entry.lake)):
                found.append(result._replace(entry=entry.but(lake=path_to(lake, self._destination.top))))
            # A result in another partition is only noted, since another job may be replacing it.
            elif not result.is_recorded and (name in self._own or result.state is State.UNPROVEN):
                found.append(result)
        return found

    def covers(self, name: str) -> bool:
        """Whether a result of that name would come from a file that this input includes, or included."""
        if name in self._names:
            return True
        for source, lake in self._sources:
            folder = self._destination.folder_for(self._folder_of(source), lake)
            if name.startswith(folder):
                stem = self._folder_of(source) / split_name(name.removeprefix(folder))[0]
                if any(_includes(source, Place(stem.scheme, stem.path + end)) for end in _endings(source)):
                    return True
        return False

    def _is_orphan(self, name: str, entry: Entry) -> bool:
        if name in self._names:
            return False
        if self._lakes.is_lost(entry) or (place := self._lakes.input_of(entry)) is None:
            return self.covers(name)
        return any(_includes(source, place) for source, _ in self._sources)

    def orphans(self, bad: Iterable[str]) -> list[str]:
        """Results whose input is gone or blank. A bad file may be a broken link to their folder."""
        hidden = tuple(f"{split_name(name)[0]}/" for name in bad)
        return [
            name
            for name, result in self._own.items()
            if result.entry and self._is_orphan(name, result.entry) and not name.startswith(hidden)
        ]

    def stale(self) -> list[str]:
        """Results that are not known to be of this bundle and these options."""
        return [name for name, result in self.results.items() if not self._is_of_this_job(result)]

    def check_allowed(self) -> None:
        place = self._destination.place
        if foreign := [name for name, result in self._own.items() if name and result.state is State.FOREIGN]:
            raise ManyviewsError(
                f"{place} holds tables that no job wrote ({listing(foreign, 3)}). Move them away, or choose "
                "another --output."
            )
        if self._attempt:
            return
        refused = [item.entry.name for item in self.at(Step.REFUSE)]
        if refused == [""]:
            raise ManyviewsError(
                f"{place} exists and is not this job's result. Pass --overwrite to replace it."
            )
        # Once this job has results here, older ones are named on every run and no longer refused.
        if not refused and not any(map(self._is_of_this_job, self._own.values())):
            refused = [name for name, result in self._own.items() if self._is_of_another_job(result)]
        if refused:
            raise ManyviewsError(
                f"{place} holds {len(refused):,} result(s) of another bundle, other options or another "
                f"input, or edited since ({listing(refused, 3)}). Pass --overwrite to score all of this "
                "input again, or choose another --output."
            )


def _includes(source: Source, place: Place) -> bool:
    return place == source.root if source.is_single_file else source.would_include(place)


def _endings(source: Source) -> set[str]:
    """The extensions that a file of this source may have. Only a glob or a single file is particular."""
    last = source.root.name if source.is_single_file else "".join(source.pattern[-1:])
    return {last.removeprefix(split_name(last)[0]) if last else "", *FORMATS}
