"""Label Studio's JSON export: a task has its `data` and a list of `annotations`, each with a `result`."""

from typing import Any

import polars as pl

from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import (
    Answers,
    annotator_name,
    announce,
    cells,
    choose_question,
    known_as,
    one_row_each,
    with_fields,
)

_ANSWERS = "choices", "rating", "number"


def _answers(annotation: dict[str, Any]) -> dict[str, Any]:
    """By question. Those about a span of the text are no label of the post."""
    values = ((each.get("from_name"), each.get("value") or {}) for each in annotation.get("result") or [])
    whole = ((name, value) for name, value in values if value.get("start") is None)
    return {name: value[kind] for name, value in whole for kind in _ANSWERS if value.get(kind) is not None}


def _person(annotation: dict[str, Any]) -> Any:
    person = annotation.get("completed_by")
    return person.get("id") if isinstance(person, dict) else person


def label_studio(table: pl.DataFrame, config: DataConfig) -> Answers | None:
    if not {"data", "annotations"} <= set(table.columns):
        return None
    given, data = [own or [] for own in cells(table["annotations"])], cells(table["data"])
    if not all(
        isinstance(own, list) and all(isinstance(each, dict) for each in own) for own in (*given, data)
    ):
        return None
    kept = [[each for each in own if not each.get("was_cancelled")] for own in given]
    announce("Label Studio's export", sum(map(len, given)) - sum(map(len, kept)), "cancelled")
    question = choose_question(
        sorted({name for own in kept for each in own for name in _answers(each)}), config
    )
    table = with_fields(table.drop("data", "annotations"), data)
    judgements = [
        [
            {annotator_name(config): _person(each), config.label_column: _answers(each).get(question)}
            for each in own
        ]
        for own in kept
    ]
    return Answers(one_row_each(known_as(table, config.text_column, list(data[0])), judgements), question)
