"""Annotations from several locations, which may differ in format, layout and spelling of columns."""

from collections.abc import Mapping, Sequence

import polars as pl

from manyviews_score.errors import log
from manyviews_score.io.columns import find_column
from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import find_files, wrap_file_errors
from manyviews_score.io.tables import concat_exactly, read_whole
from manyviews_score.options import TableFormat

Tables = Mapping[str, pl.DataFrame]  # keyed by the name that messages give the table


def _group_overlapping(locations: Sequence[str]) -> list[list[str]]:
    """Groups the locations that share a file, so that `read_whole` reads that file only once."""
    if len(locations) == 1:
        return [list(locations)]
    groups: list[tuple[list[str], set[Place]]] = []
    for location in dict.fromkeys(locations):
        names = [location]
        files = {file.place.resolved() for file in find_files(location)}
        overlapping = [(others, their_files) for others, their_files in groups if their_files & files]
        for others, their_files in overlapping:
            groups.remove((others, their_files))
            names = others + names
            files = their_files | files
        groups.append((names, files))

    def first_position(names: list[str]) -> int:
        return min(map(locations.index, names))

    return sorted((names for names, _ in groups), key=first_position)


def read_each(locations: Sequence[str], form: TableFormat, needs: Needs) -> Tables:
    return {", ".join(group): read_whole(group, form, needs) for group in _group_overlapping(locations)}


def _harmonise_column_names(tables: Tables) -> list[pl.DataFrame]:
    """A column that differs from an earlier table's only in case or spacing takes that one's name."""
    known: list[str] = []
    renamed = []
    for table in tables.values():
        for name in table.columns:
            if (earlier := find_column(known, name)) and earlier not in table.columns:
                table = table.rename({name: earlier})
        known += [name for name in table.columns if name not in known]
        renamed.append(table)
    return renamed


def stack(tables: Tables) -> pl.DataFrame:
    frames = _harmonise_column_names(tables)
    with wrap_file_errors(f"The columns of {', '.join(tables)} do not fit together"):
        return concat_exactly(frames)


def warn_of_absent(tables: Tables, columns: Sequence[str]) -> None:
    """Warns of each of these columns that some tables have and others lack."""
    for column in dict.fromkeys(columns):
        lacking = [name for name, table in tables.items() if not find_column(table.columns, column)]
        if 0 < len(lacking) < len(tables):
            log.warning("There is no column %r in %s, so it is blank there", column, ", ".join(lacking))
