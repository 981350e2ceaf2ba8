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


def argilla(table: pl.DataFrame, config: DataConfig) -> Answers | None:
    questions = [
        name.removesuffix(".responses.users") for name in table.columns if name.endswith(".responses.users")
    ]
    if not (questions := [name for name in questions if f"{name}.responses" in table.columns]):
        return None
    named = config.model_copy(update={"label_column": config.label_column.removesuffix(".responses")})
    question = choose_question(questions, named)
    column = f"{question}.responses"
    labels, people = cells(table[column]), cells(table[f"{column}.users"])
    states = cells(table[f"{column}.status"]) if f"{column}.status" in table.columns else [None] * len(table)
    judgements = []
    for row, (said, who, state) in enumerate(zip(labels, people, states, strict=True), 1):
        said, who = said or [], who or []
        if not isinstance(said, list) or len({len(said), len(who), len(state or said)}) > 1:
            raise ManyviewsError(f"In row {row}, {column} and its users are not lists of one length.")
        triples = zip(said, who, state or ["submitted"] * len(said), strict=True)
        judgements.append(
            [
                {config.label_column: s, annotator_name(config): w}
                for s, w, done in triples
                if done == "submitted"
            ]
        )
    announce(
        "Argilla's export",
        sum(len(said or []) for said in labels) - sum(map(len, judgements)),
        "draft or discarded",
    )
    posts = table.drop(name for name in table.columns if name.startswith(column))
    return Answers(one_row_each(posts, judgements), question)
