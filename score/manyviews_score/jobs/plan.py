"""Comparing the input with the output: what is to be scored, what is done, and what must not be touched."""

from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.places import Place
from manyviews_score.io.sources import Source, SourceFile, distinct_files, split_name
from manyviews_score.jobs.destinations import Destination, check_names
from manyviews_score.jobs.inputs import InputScope, is_blank
from manyviews_score.jobs.lakes import Lakes, usual_lake, version_of
from manyviews_score.jobs.recipe import Recipe
from manyviews_score.ledger.entries import Entry, path_to
from manyviews_score.ledger.locks import is_in_partition
from manyviews_score.ledger.store import map_at
from manyviews_score.ledger.survey import Result, State


class Step(Enum):
    KEEP = "its result is up to date"
    SKIP = "it is blank, and gets no result"
    SCORE = "it has no result, or an outdated one of this job"
    MATCH = "a result that may not be this job's is in its place, and is taken over if the rows are the same"
    REFUSE = "another job's or input's result, or an edited one, is in its place"


class Item(NamedTuple):
    """One input file, and what the job does with it."""

    file: SourceFile
    entry: Entry  # of its result: the existing one for KEEP, or else the fields known before scoring
    step: Step
    is_due: bool = False  # it has no result, or has changed since it was scored


class Orphan(NamedTuple):
    """A result whose input is gone or blank."""

    name: str
    is_of_this_input: bool  # False if its whole lake is gone, and may not have been this job's input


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
        self._in_partition = {
            name: result for name, result in results.items() if is_in_partition(name, destination.partition)
        }
        files = distinct_files(sources)
        entries = [result.entry for result in self._in_partition.values() if result.entry]
        self._lakes = Lakes(destination.top, entries, files)
        self._has_results_here = any(map(self._is_of_this_job, self._in_partition.values()))
        lakes = [
            self._lakes.around(each.folder) or usual_lake(each, sources, destination) for each in sources
        ]
        self._scope = InputScope(sources, lakes, destination)
        self._shares_output = bool(self._lakes.present - set(lakes))
        lake_of_file: dict[SourceFile, Place] = {}
        for source, lake in zip(sources, lakes, strict=True):
            for file in source.files:
                lake_of_file.setdefault(file, lake)  # the first source that includes a file wins
        wanted = self._wanted(files, lake_of_file)
        # A remote root if there is one, so that `map_at` makes its requests in parallel.
        slowest_root = max((source.root for source in sources), key=lambda root: root.scheme)
        self.items = map_at(slowest_root, lambda pair: self._item(*pair), wanted)
        names = [item.entry.name for item in self.items if item.step is not Step.SKIP]
        check_names(names)
        self._names = set(names)
        self._successors = self._find_successors()

    def _wanted(
        self, files: Sequence[SourceFile], lakes: dict[SourceFile, Place]
    ) -> Iterable[tuple[SourceFile, Entry]]:
        """Each file, with the entry that its result should get.

        An input that already has a result keeps that result's name, even if this job was given another folder
        above the input.
        """
        destination = self._destination
        names = {
            self._lakes.input_of(result.entry): name
            for name, result in self._in_partition.items()
            if result.entry and split_name(name)[1] in (None, destination.kind)
        }
        path_to_lake = cache(path_to)
        for file in files:
            lake = lakes[file]
            entry = Entry(
                name=names.get(file.place) or destination.name_for(file.place, lake),
                lake=path_to_lake(lake, destination.top),
                input=str(file.place.within(lake)),
                job=self._job,
                attempt=self._attempt or "",
            )
            yield file, entry

    def _step(self, file: SourceFile, result: Result, is_changed: bool) -> Step:
        """The step for a file whose result already exists, in a job without --overwrite."""
        if result.state in (State.EDITED, State.FOREIGN):
            return Step.REFUSE
        if self._is_of_another_job(result):
            # An earlier --overwrite keeps the old result of a bad file. That must not block later runs.
            return Step.MATCH if self._has_results_here else Step.REFUSE
        if result.entry is None or result.state is State.UNPROVEN:
            return Step.MATCH
        old_input = self._lakes.input_of(result.entry)
        if old_input == file.place:
            return Step.SCORE if is_changed else Step.KEEP
        is_in_folder = bool(result.entry.name)
        if is_in_folder and old_input and old_input.parent == file.place.parent and not old_input.stat():
            return Step.SCORE  # only the extension changed: the input was compressed or converted
        return Step.MATCH if self._lakes.is_gone(result.entry) else Step.REFUSE

    def _item(self, file: SourceFile, wanted: Entry) -> Item:
        step, is_due = Step.SCORE, True
        if result := self._in_partition.get(wanted.name):
            existing = result.entry if result.state is State.INTACT else None
            is_due = existing is not None and existing.version != version_of(file)
            step = self._step(file, result, is_due)
            wanted = wanted.updated(replaces=existing)
            if step is Step.KEEP and existing and self._attempt in (None, existing.attempt):
                return Item(file, existing, step)
        if self._destination.is_folder and is_blank(file, self._recipe.options):
            return Item(file, wanted, Step.SKIP)
        return Item(file, wanted, Step.SCORE if self._attempt else step, is_due)

    def _find_successors(self) -> dict[str, str]:
        """Maps each vanished lake to the lake that takes its place.

        That is the lake of an input which replaces one of its results, and has the same path in its lake.
        """
        successors = {}
        for item in self.at(Step.MATCH, Step.SCORE):
            new, old = item.entry, item.entry.replaces
            if old and old.input == new.input and self._lakes.is_gone(old):
                successors[old.lake] = new.lake
        return successors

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
            if name in self._in_partition and (lake := self._lakes.moved.get(entry.lake)):
                found.append(result._replace(entry=entry.updated(lake=path_to(lake, self._destination.top))))
            # Another job may be replacing a result in another partition, so only a bare name is recorded.
            elif not result.is_recorded and (name in self._in_partition or result.state is State.UNPROVEN):
                found.append(result)
        return found

    def inherited(self) -> list[Result]:
        """The remaining results of vanished lakes, reassigned to their successors.

        The job records these only after it has scored a file, which confirms the succession.
        """
        reassigned = []
        for name, result in self._in_partition.items():
            entry = result.entry
            if entry and entry.lake in self._successors and name not in self._names:
                reassigned.append(result._replace(entry=entry.updated(lake=self._successors[entry.lake])))
        return reassigned

    def is_responsible_for(self, name: str) -> bool:
        """Whether this job writes a result of that name, or would if its input still existed."""
        return name in self._names or (not self._shares_output and self._scope.could_give(name))

    def _as_orphan(self, name: str, entry: Entry) -> Orphan | None:
        place = self._lakes.input_of(entry)
        if place and self._scope.includes(place):
            return Orphan(name, True)
        if (place is None or self._lakes.is_gone(entry)) and self._scope.could_give(name):
            return Orphan(name, place is None or entry.lake in self._successors)
        return None

    def orphans(self, bad: Iterable[str]) -> list[Orphan]:
        """Results whose input is gone or blank.

        `bad` names the results of bad files. A bad file may be a broken link to a folder of inputs, so
        results under a folder of its name are not orphans.
        """
        hidden = tuple(f"{split_name(name)[0]}/" for name in bad)
        found = (
            self._as_orphan(name, result.entry)
            for name, result in self._in_partition.items()
            if result.entry and name not in self._names and not name.startswith(hidden)
        )
        return list(filter(None, found))

    def stale(self) -> list[str]:
        """Results that are not known to be of this bundle and these options."""
        return [name for name, result in self.results.items() if not self._is_of_this_job(result)]

    def check_allowed(self) -> None:
        """Raises if the job would replace, or add to, results that are not its own."""
        place = self._destination.place
        foreign = [
            name for name, result in self._in_partition.items() if name and result.state is State.FOREIGN
        ]
        if foreign:
            raise ManyviewsError(
                f"{place} holds tables that no job wrote ({listing(foreign, 3)}). Move them away, or choose "
                "another --output."
            )
        if self._attempt:
            return
        refused = [item.entry.name for item in self.at(Step.REFUSE)]
        if refused == [""]:  # the output is a single file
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
        # Once this job has results here, those of other jobs are reported as stale instead of refused.
        if not refused and not self._has_results_here:
            refused = [name for name, result in self._in_partition.items() if self._is_of_another_job(result)]
        if refused:
            raise ManyviewsError(
                f"{place} holds {len(refused):,} result(s) of another bundle, other options or another "
                f"input, or edited since ({listing(refused, 3)}). Pass --overwrite to score all of this "
                "input again, or choose another --output."
            )
