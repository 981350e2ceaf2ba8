"""Comparing the input with the output: what is to be scored, what is done, and what must not be touched."""

from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.places import Place
from manyviews_score.io.sources import Source, SourceFile, distinct_files, split_name
from manyviews_score.jobs.destinations import Destination, check_names
from manyviews_score.jobs.inputs import Reach, is_blank
from manyviews_score.jobs.lakes import Lakes, usual_lake, version_of
from manyviews_score.jobs.recipe import Recipe
from manyviews_score.ledger.entries import Entry, path_to
from manyviews_score.ledger.store import map_at
from manyviews_score.ledger.survey import Result, State


class Step(Enum):
    KEEP = "its result is up to date"
    SKIP = "it is blank, and gets no result"
    SCORE = "it has no result, or an outdated one of this job"
    MATCH = "a result that may not be this job's is in its place, and is taken over if the rows are the same"
    REFUSE = "another job's or input's result, or an edited one, is in its place"


class Item(NamedTuple):
    file: SourceFile
    entry: Entry  # of its result: as it is for KEEP, and otherwise as far as it is known before scoring
    step: Step
    is_due: bool = False  # its result is missing or of another version, whatever the options


class Orphan(NamedTuple):
    name: str
    is_of_this_input: bool  # or else of a lake that is gone, which may have been another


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
        self._has_own_results = any(map(self._is_of_this_job, self._own.values()))
        lakes = [
            self._lakes.around(each.folder) or usual_lake(each, sources, destination) for each in sources
        ]
        self._reach = Reach(sources, lakes, destination)
        self._shares_output = bool(self._lakes.present - set(lakes))
        # A file that several sources include belongs to the first.
        pairs = list(zip(sources, lakes, strict=True))[::-1]
        wanted = self._wanted(files, {file: lake for source, lake in pairs for file in source.files})
        remote = max((source.root for source in sources), key=lambda root: root.scheme)
        self.items = map_at(remote, lambda pair: self._item(*pair), wanted)
        names = [item.entry.name for item in self.items if item.step is not Step.SKIP]
        check_names(names)
        self._names = set(names)
        self._successors = self._find_successors()

    def _wanted(
        self, files: Sequence[SourceFile], lakes: dict[SourceFile, Place]
    ) -> Iterable[tuple[SourceFile, Entry]]:
        """An input keeps the name that it has in this output, whichever folder above it the job was given."""
        destination = self._destination
        names = {
            self._lakes.input_of(result.entry): name
            for name, result in self._own.items()
            if result.entry and split_name(name)[1] in (None, destination.kind)
        }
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

    def _step(self, file: SourceFile, result: Result, is_changed: bool) -> Step:
        """What a job without --overwrite does where there is a result."""
        if result.state in (State.EDITED, State.FOREIGN):
            return Step.REFUSE
        if self._is_of_another_job(result):
            # An --overwrite leaves the old result of a bad file, which must not stop every later job.
            return Step.MATCH if self._has_own_results else Step.REFUSE
        if result.entry is None or result.state is State.UNPROVEN:
            return Step.MATCH
        if (old := self._lakes.input_of(result.entry)) != file.place:
            if old and result.entry.name and old.parent == file.place.parent and not old.stat():
                return Step.SCORE  # it was compressed, or saved in another format
            return Step.MATCH if self._lakes.is_gone(result.entry) else Step.REFUSE
        return Step.SCORE if is_changed else Step.KEEP

    def _item(self, file: SourceFile, wanted: Entry) -> Item:
        step, is_due = Step.SCORE, True
        if result := self._own.get(wanted.name):
            there = result.entry if result.state is State.INTACT else None
            is_due = there is not None and there.version != version_of(file)
            step, wanted = self._step(file, result, is_due), wanted.but(replaces=there)
            if step is Step.KEEP and there and self._attempt in (None, there.attempt):
                return Item(file, there, step)
        if self._destination.is_folder and is_blank(file, self._recipe.options):
            return Item(file, wanted, Step.SKIP)
        return Item(file, wanted, Step.SCORE if self._attempt else step, is_due)

    def _find_successors(self) -> dict[str, str]:
        """A lake that is gone was this one if the job takes over its result of the same input path."""
        return {
            old.lake: new.lake
            for new in (item.entry for item in self.at(Step.MATCH, Step.SCORE))
            if (old := new.replaces) and old.input == new.input and self._lakes.is_gone(old)
        }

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

    def inherited(self) -> list[Result]:
        """The other results of such lakes, as this one's. They are that only once the job has scored."""
        return [
            result._replace(entry=entry.but(lake=self._successors[entry.lake]))
            for name, result in self._own.items()
            if (entry := result.entry) and entry.lake in self._successors and name not in self._names
        ]

    def answers_for(self, name: str) -> bool:
        """Whether a result of that name is this job's to finish, or one whose input it finds gone."""
        return name in self._names or (not self._shares_output and self._reach.could_give(name))

    def _as_orphan(self, name: str, entry: Entry) -> Orphan | None:
        place = self._lakes.input_of(entry)
        if place and self._reach.includes(place):
            return Orphan(name, True)
        if (place is None or self._lakes.is_gone(entry)) and self._reach.could_give(name):
            return Orphan(name, place is None or entry.lake in self._successors)
        return None

    def orphans(self, bad: Iterable[str]) -> list[Orphan]:
        """Results whose input is gone or blank. A bad file may be a broken link to their folder."""
        hidden = tuple(f"{split_name(name)[0]}/" for name in bad)
        found = (
            self._as_orphan(name, result.entry)
            for name, result in self._own.items()
            if result.entry and name not in self._names and not name.startswith(hidden)
        )
        return list(filter(None, found))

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
        for item in self.at(Step.REFUSE):
            if (old := item.entry.replaces) and old.job == self._job:
                raise ManyviewsError(
                    f"{self._destination.top / old.name} is the result of {self._lakes.input_of(old)}, and "
                    f"{item.file} would replace it. To keep both, name a folder above both in --input, or "
                    "choose another --output. To replace it, pass --overwrite."
                )
        # Once this job has results here, older ones are named on every run and no longer refused.
        if not refused and not self._has_own_results:
            refused = [name for name, result in self._own.items() if self._is_of_another_job(result)]
        if refused:
            raise ManyviewsError(
                f"{place} holds {len(refused):,} result(s) of another bundle, other options or another "
                f"input, or edited since ({listing(refused, 3)}). Pass --overwrite to score all of this "
                "input again, or choose another --output."
            )
