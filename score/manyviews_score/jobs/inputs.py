"""Which of the files under an --input a job scores."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate

from manyviews_score.errors import BadFileError, ManyviewsError, listing, log
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import Source, SourceFile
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
