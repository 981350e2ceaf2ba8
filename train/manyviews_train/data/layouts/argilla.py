"""Argilla's flat export: parallel lists in QUESTION.responses, .responses.users and .responses.status."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import (
    Answers,
    Judgement,
    annotator_name,
    announce,
    as_answer,
    cells,
    export_columns,
    one_row_each,
)


def _questions(columns: list[str]) -> list[str]:
    with_users = [
        name.removesuffix(".responses.users") for name in columns if name.endswith(".responses.users")
    ]
    return [name for name in with_users if f"{name}.responses" in columns]


def _responses(table: pl.DataFrame, question: str) -> Iterator[tuple[int, Any, Any, str]]:
    """The row, user, value and status of each."""
    column = f"{question}.responses"
    has_status = f"{column}.status" in table.columns
    status_cells = cells(table[f"{column}.status"]) if has_status else [None] * len(table)
    rows = zip(cells(table[column]), cells(table[f"{column}.users"]), status_cells, strict=True)
    for row, (values, users, statuses) in enumerate(rows):
        values, users = values or [], users or []
        if not isinstance(values, list) or not len(values) == len(users) == len(statuses or values):
            raise ManyviewsError(f"In row {row + 1}, {column} and its users are not lists of one length.")
        for user, value, status in zip(users, values, statuses or ["submitted"] * len(values), strict=True):
            yield row, user, value, status


def argilla(table: pl.DataFrame, config: DataConfig) -> Answers | None:
    questions = _questions(table.columns)
    if not questions:
        return None
    typed = {name.removesuffix(".responses"): name for name in config.label_names}
    columns = export_columns(questions, config.model_copy(update={"label_column": list(typed)}))
    columns = {question: typed.get(column, column) for question, column in columns.items()}

    judgements: list[list[Judgement]] = [[] for _ in range(len(table))]
    unsubmitted = 0
    for question, column in columns.items():
        for row, user, value, status in _responses(table, question):
            if status != "submitted":
                unsubmitted += 1
                continue
            # A user's answers to several questions make one judgement.
            earlier = (each for each in judgements[row] if each[annotator_name(config)] == user)
            judgement = next((each for each in earlier if column not in each), None)
            if judgement is None:
                judgements[row].append(judgement := {annotator_name(config): user})
            judgement[column] = as_answer(value)
    announce("Argilla's export", unsubmitted, "draft or discarded")
    response_columns = tuple(f"{question}.responses" for question in columns)
    posts = table.drop(name for name in table.columns if name.startswith(response_columns))
    return Answers(one_row_each(posts, judgements), columns)
