"""Which files under an --input a job scores, and which results it is responsible for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

from manyviews_score.errors import BadFileError, ManyviewsError, listing, log
from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import FORMATS, Source, SourceFile, split_name
from manyviews_score.io.tables import TableFile
from manyviews_score.jobs.destinations import Destination
from manyviews_score.ledger.stamps import read_stamp
from manyviews_score.options import JobOptions

# A file in a ledger. The two groups together give the path of the output that the ledger lies beside.
_LEDGER_FILE = re.compile(r"((?:.*/)?)\.([^/]+)\.manyviews/(?:results/.*|receipt\.json)")
_MOST_BLANK_BYTES = 256  # room for a byte-order mark, some blank lines, or an empty archive


def _is_under(path: str, folders: set[str]) -> bool:
    """Whether the path is one of these folders, or lies inside one."""
    return not folders.isdisjoint(accumulate(path.split("/"), lambda start, part: f"{start}/{part}"))


def without_results(source: Source, destination: Destination) -> Source:
    """Leave out what jobs wrote inside the input folder."""
    if source.is_single_file:
        return source
    outputs = {found[1] + found[2] for found in map(_LEDGER_FILE.fullmatch, source.others) if found}
    paths = {file: str(file.place.within(source.root)) for file in source.files}
    earlier = {file for file, path in paths.items() if _is_under(path, outputs)}
    this_output = destination.top.within(source.root.resolved())
    inside = [file for file, path in paths.items() if this_output and _is_under(path, {this_output})]
    of_this_job = {file for file in inside if file in earlier or read_stamp(file.place)}
    passed_over = earlier | of_this_job
    if len(passed_over) == len(paths):  # the input holds only results, so the user means to score those
        passed_over = of_this_job
    if passed_over - of_this_job:
        log.info("Passing over earlier results in the input: %s", listing(sorted(outputs), 5))
    files = [file for file in source.files if file not in passed_over]
    if not files:
        raise ManyviewsError(f"There are no tables in {source.root} but this job's own results.")
    if any(file.place.resolved().within(destination.place) is not None for file in files):
        raise ManyviewsError(
            f"The output {destination.place} holds some of the input. Choose another --output."
        )
    return replace(source, files=files)


def is_blank(file: SourceFile, options: JobOptions) -> bool:
    """Whether the file has no content at all, not even a header."""
    if file.stat.size <= _MOST_BLANK_BYTES:
        with suppress(BadFileError):  # the error is reported when the file is scored
            table = TableFile(file, options.form, Needs(options.columns.text))
            return not next(table.windows(1)).num_columns
    return False


def _includes(source: Source, place: Place) -> bool:
    return place == source.root if source.is_single_file else source.would_include(place)


def _endings(source: Source) -> set[str]:
    """The extensions that a file of this source may have: the known ones, and that of its glob or file."""
    last = source.root.name if source.is_single_file else "".join(source.pattern[-1:])
    return {last.removeprefix(split_name(last)[0]) if last else "", *FORMATS}


class InputScope:
    """The files that a job's --input names, whether they exist or not."""

    def __init__(self, sources: Sequence[Source], lakes: Sequence[Place], destination: Destination) -> None:
        self._sources = sources
        self._folders = [
            destination.folder_for(s.folder, lake) for s, lake in zip(sources, lakes, strict=True)
        ]
        self._left_out = [{split_name(name)[0] for name in source.others} for source in sources]

    def includes(self, place: Place) -> bool:
        return any(_includes(source, place) for source in self._sources)

    def could_give(self, name: str) -> bool:
        """Whether a file in scope would get a result of this name, and no file that the input skips would."""
        for source, folder, left_out in zip(self._sources, self._folders, self._left_out, strict=True):
            stem = split_name(name.removeprefix(folder))[0]
            if not name.startswith(folder) or stem in left_out:
                continue
            if any(_includes(source, source.folder / (stem + ending)) for ending in _endings(source)):
                return True
        return False
