"""What the layouts share."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.io.columns import find_column
from manyviews_score.options import LABEL_COLUMN
from manyviews_train.config import DataConfig

Judgement = dict[str, Any]


class Answers(NamedTuple):
    """A row per judgement. If a tool's export names its questions, `questions` gives each one's column."""

    table: pl.DataFrame
    questions: Mapping[str, str] = {}
    blank_is_unticked: bool = False  # whether no answer to check boxes says that none applies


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


def post_names(config: DataConfig) -> list[str]:
    """The expected names of the text, context, id and annotator columns."""
    return [
        config.text_column,
        config.context_column or "context",
        config.id_column or "id",
        annotator_name(config),
    ]


def sole_label_name(config: DataConfig, layout: str) -> str:
    if len(config.label_names) > 1:
        raise ManyviewsError(f"{layout} holds one question, so --label-column cannot be repeated.")
    return config.label_names[0]


def _as_cell(value: Any) -> str | None:
    """A list of one value is that value, and any other object becomes JSON."""
    if isinstance(value, list) and len(value) < 2:
        return _as_cell(value[0]) if value else None
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def as_answer(value: Any) -> Any:
    """A list of choices stays a list, even an empty one, so that it can be told from no answer."""
    return json.dumps(value, default=str) if isinstance(value, list) else value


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


def export_columns(questions: Sequence[str], config: DataConfig) -> dict[str, str]:
    """The questions that --label-column names, or else all, and the column that is to hold each."""
    if chosen := {found: name for name in config.label_names if (found := find_column(questions, name))}:
        return chosen
    if config.label_names != [LABEL_COLUMN] or not questions:
        raise ManyviewsError(
            f"Name one of the questions with --label-column: {listing(questions) or 'there are none'}."
        )
    if len(questions) == 1:
        return {questions[0]: LABEL_COLUMN}
    if clashing := [name for name in questions if find_column(post_names(config), name)]:
        raise ManyviewsError(
            f"The question {listing(clashing)} has the name of one of the posts' columns. Name the other "
            "questions with --label-column."
        )
    return {name: name for name in questions}


def announce(layout: str, left_out: int = 0, why: str = "") -> None:
    """Logs the layout that was detected, and the number of judgements that it left out."""
    log.info("Reading the annotations as %s", layout)
    if left_out:
        log.warning("Left out %d %s judgement(s)", left_out, why)
