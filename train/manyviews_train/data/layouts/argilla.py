"""Argilla's flat export: parallel lists in QUESTION.responses, .responses.users and .responses.status."""

import polars as pl

from manyviews_score.errors import ManyviewsError
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import (
    Answers,
    annotator_name,
    announce,
    cells,
    choose_question,
    one_row_each,
)


def _questions(columns: list[str]) -> list[str]:
    with_users = [
        name.removesuffix(".responses.users") for name in columns if name.endswith(".responses.users")
    ]
    return [name for name in with_users if f"{name}.responses" in columns]


def argilla(table: pl.DataFrame, config: DataConfig) -> Answers | None:
    questions = _questions(table.columns)
    if not questions:
        return None
    named = config.model_copy(update={"label_column": config.label_column.removesuffix(".responses")})
    question = choose_question(questions, named)
    column = f"{question}.responses"
    has_status = f"{column}.status" in table.columns
    status_cells = cells(table[f"{column}.status"]) if has_status else [None] * len(table)
    rows = zip(cells(table[column]), cells(table[f"{column}.users"]), status_cells, strict=True)

    judgements, unsubmitted = [], 0
    for number, (labels, users, statuses) in enumerate(rows, 1):
        labels, users = labels or [], users or []
        if not isinstance(labels, list) or not len(labels) == len(users) == len(statuses or labels):
            raise ManyviewsError(f"In row {number}, {column} and its users are not lists of one length.")
        statuses = statuses or ["submitted"] * len(labels)
        submitted = [
            {config.label_column: label, annotator_name(config): user}
            for label, user, status in zip(labels, users, statuses, strict=True)
            if status == "submitted"
        ]
        judgements.append(submitted)
        unsubmitted += len(labels) - len(submitted)
    announce("Argilla's export", unsubmitted, "draft or discarded")
    posts = table.drop(name for name in table.columns if name.startswith(column))
    return Answers(one_row_each(posts, judgements), question)
