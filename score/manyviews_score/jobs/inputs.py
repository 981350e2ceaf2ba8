"""Which of the files under an --input a job scores, and which results it answers for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

from manyviews_score.errors import BadFileError, ManyviewsError, listing, log
from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import FORMATS, Source, SourceFile, split_name
from manyviews_score.io.tables import Table
from manyviews_score.jobs.destinations import Destination
from manyviews_score.ledger.stamps import read_stamp
from manyviews_score.options import JobOptions

_LEDGER_FILE = re.compile(r"((?:.*/)?)\.([^/]+)\.manyviews/(?:results/.*|receipt\.json)")
_MOST_BLANK_BYTES = 256  # room for a byte-order mark, some blank lines, or an empty archive


def _is_under(path: str, folders: set[str]) -> bool:
    """Or is one of them."""
    return not folders.isdisjoint(accumulate(path.split("/"), lambda start, part: f"{start}/{part}"))


def without_results(source: Source, destination: Destination) -> Source:
    """Leave out what jobs wrote inside the input folder."""
    if source.is_single_file:
        return source
    outputs = {found[1] + found[2] for found in map(_LEDGER_FILE.fullmatch, source.others) if found}
    paths = {file: str(file.place.within(source.root)) for file in source.files}
    earlier = {file for file, path in paths.items() if _is_under(path, outputs)}
    own_output = destination.top.within(source.root.resolved())
    inside = [file for file, path in paths.items() if own_output and _is_under(path, {own_output})]
    own = {file for file in inside if file in earlier or read_stamp(file.place)}
    # Where there is nothing else, another job's results are what the user asked for.
    passed_over = earlier | own if len(earlier | own) < len(paths) else own
    if passed_over - own:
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
    """Whether it lacks even a header."""
    if file.stat.size <= _MOST_BLANK_BYTES:
        with suppress(BadFileError):  # scoring it will say why
            return not next(Table(file, options.form, Needs(options.columns.text)).windows(1)).num_columns
    return False


def _includes(source: Source, place: Place) -> bool:
    return place == source.root if source.is_single_file else source.would_include(place)


def _endings(source: Source) -> set[str]:
    """The extensions that a file of this source may have. Only a glob or a single file is particular."""
    last = source.root.name if source.is_single_file else "".join(source.pattern[-1:])
    return {last.removeprefix(split_name(last)[0]) if last else "", *FORMATS}


class Reach:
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
        """Whether it would give a result of that name, and no file that a glob leaves out would."""
        for source, folder, left_out in zip(self._sources, self._folders, self._left_out, strict=True):
            stem = split_name(name.removeprefix(folder))[0]
            inputs = (source.folder / (stem + ending) for ending in _endings(source))
            if name.startswith(folder) and stem not in left_out and any(_includes(source, p) for p in inputs):
                return True
        return False
