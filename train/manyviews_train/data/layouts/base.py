"""What the layouts share."""

import json
from collections.abc import Sequence
from contextlib import suppress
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
    """As Python values. Lists and objects that fit no one type come as JSON text."""
    return list(map(_decoded, column.to_list()))


def first_cell(column: pl.Series) -> Any:
    """The first that is not empty, among the first few."""
    return next(filter(None, cells(column.drop_nulls().head(1000))), None)


def annotator_name(config: DataConfig) -> str:
    return config.annotator_column or "annotator"


def _as_cell(value: Any) -> str | None:
    """A list of one choice is that choice. A longer one stays a list, to be refused as multi-label."""
    if isinstance(value, list) and len(value) < 2:
        return _as_cell(value[0]) if value else None
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def with_fields(table: pl.DataFrame, objects: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """Each row's object as columns of text, which replace those of the same name."""
    names = list(dict.fromkeys(name for each in objects for name in each))
    rest = table.drop({own for name in names if (own := find_column(table.columns, name))})
    added = [pl.Series(name, [_as_cell(each.get(name)) for each in objects], pl.String) for name in names]
    return pl.DataFrame([*rest.get_columns(), *added])


def one_row_each(table: pl.DataFrame, judgements: Sequence[Sequence[Judgement]]) -> pl.DataFrame:
    """Each row once per judgement of it, with that judgement's fields."""
    rows = pl.Series([row for row, own in enumerate(judgements) for _ in own], dtype=pl.UInt32)
    if rows.is_empty():
        raise ManyviewsError("No post has a finished judgement.")
    return with_fields(table[rows], [each for own in judgements for each in own])


def known_as(table: pl.DataFrame, name: str, candidates: Sequence[str]) -> pl.DataFrame:
    """Where the table has no such column and one candidate for it, that one also goes by the name."""
    if find_column(table.columns, name) or len(candidates) != 1:
        return table
    return table.with_columns(table[candidates[0]].alias(name))


def choose_question(questions: Sequence[str], config: DataConfig) -> str:
    found = find_column(questions, config.label_column)
    if found is None and (len(questions) != 1 or config.label_column != "label"):
        raise ManyviewsError(
            f"Name one of the questions with --label-column: {listing(questions) or 'there are none'}."
        )
    return found or questions[0]


def announce(layout: str, left_out: int = 0, why: str = "") -> None:
    log.info("Reading the annotations as %s", layout)
    if left_out:
        log.warning("Left out %d %s judgement(s)", left_out, why)
