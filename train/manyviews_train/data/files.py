"""Annotations from several locations, which may differ in format, layout and spelling of columns."""

from collections.abc import Mapping, Sequence

import polars as pl

from manyviews_score.errors import log
from manyviews_score.io.columns import find_column
from manyviews_score.io.places import Place
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import blamed, find_files
from manyviews_score.io.tables import concat_exactly, read_whole
from manyviews_score.options import TableFormat

Tables = Mapping[str, pl.DataFrame]  # by the name to use in messages


def _overlapping_together(locations: Sequence[str]) -> list[list[str]]:
    """Locations that share a file form one group, in which `read_whole` reads that file once."""
    if len(locations) == 1:
        return [list(locations)]
    groups: list[tuple[list[str], set[Place]]] = []
    for location in dict.fromkeys(locations):
        names, files = [location], {file.place.resolved() for file in find_files(location)}
        for other in [group for group in groups if group[1] & files]:
            groups.remove(other)
            names, files = other[0] + names, other[1] | files
        groups.append((names, files))
    return sorted((names for names, _ in groups), key=lambda names: min(map(locations.index, names)))


def read_each(locations: Sequence[str], form: TableFormat, needs: Needs) -> Tables:
    return {", ".join(group): read_whole(group, form, needs) for group in _overlapping_together(locations)}


def _spelled_alike(tables: Tables) -> list[pl.DataFrame]:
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
    frames = _spelled_alike(tables)
    with blamed(f"The columns of {', '.join(tables)} do not fit together"):
        return concat_exactly(frames)


def warn_of_absent(tables: Tables, columns: Sequence[str]) -> None:
    """Of those columns, the ones that only some of the tables have."""
    for column in dict.fromkeys(columns):
        lacking = [name for name, table in tables.items() if not find_column(table.columns, column)]
        if 0 < len(lacking) < len(tables):
            log.warning("There is no column %r in %s, so it is blank there", column, ", ".join(lacking))
