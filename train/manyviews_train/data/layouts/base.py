"""What the layouts share."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.columns import find_column
from manyviews_train.config import DataConfig

Judgement = dict[str, Any]


class Answers(NamedTuple):
    """A row per judgement, and the question that they answer, if a tool's export names it."""

    table: pl.DataFrame
    question: str | None = None


def _decoded(cell: Any) -> Any:
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(cell)
    return cell


def cells(column: pl.Series) -> list[Any]:
    """The column as Python values, with JSON text decoded: readers store mixed-type values as JSON."""
    return list(map(_decoded, column.to_list()))


def first_cell(column: pl.Series) -> Any:
    """The first non-empty value among the column's first thousand non-null cells, or None."""
    return next(filter(None, cells(column.drop_nulls().head(1000))), None)


def annotator_name(config: DataConfig) -> str:
    return config.annotator_column or "annotator"


def _as_cell(value: Any) -> str | None:
    """A list of one choice is that choice. A longer one stays a list, to be refused as multi-label."""
    if isinstance(value, list) and len(value) < 2:
        return _as_cell(value[0]) if value else None
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def with_fields(table: pl.DataFrame, objects: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """Adds the fields of one object per row as text columns, replacing columns of the same name."""
    names = list(dict.fromkeys(name for each in objects for name in each))
    replaced = {find_column(table.columns, name) for name in names}
    rest = table.drop(filter(None, replaced))
    added = [pl.Series(name, [_as_cell(each.get(name)) for each in objects], pl.String) for name in names]
    return pl.DataFrame([*rest.get_columns(), *added])


def report_dropped_rows(count: int, lacking: str) -> None:
    if count:
        log.warning("Left out %d row(s) without a %s", count, lacking)


def one_row_each(table: pl.DataFrame, judgements: Sequence[Sequence[Judgement]]) -> pl.DataFrame:
    """Repeats each row once per judgement, with that judgement's fields. Takes a list per row."""
    rows = pl.Series([row for row, of_row in enumerate(judgements) for _ in of_row], dtype=pl.UInt32)
    if rows.is_empty():
        raise ManyviewsError("No post has a finished judgement.")
    report_dropped_rows(len(table) - rows.n_unique(), "judgement")
    return with_fields(table[rows], list(chain.from_iterable(judgements)))


def with_alias(table: pl.DataFrame, name: str, sources: Sequence[str]) -> pl.DataFrame:
    """Copies the only one of `sources` to a column `name`, unless the table has such a column already."""
    if find_column(table.columns, name) or len(sources) != 1:
        return table
    return table.with_columns(table[sources[0]].alias(name))


def choose_question(questions: Sequence[str], config: DataConfig) -> str:
    """The question that --label-column names, or else the export's only one."""
    found = find_column(questions, config.label_column)
    if found is None and (len(questions) != 1 or config.label_column != "label"):
        raise ManyviewsError(
            f"Name one of the questions with --label-column: {listing(questions) or 'there are none'}."
        )
    return found or questions[0]


def announce(layout: str, left_out: int = 0, why: str = "") -> None:
    """Logs the layout that was detected, and the number of judgements that it left out."""
    log.info("Reading the annotations as %s", layout)
    if left_out:
        log.warning("Left out %d %s judgement(s)", left_out, why)
