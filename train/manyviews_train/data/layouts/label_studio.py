"""Label Studio's JSON export: a task has its `data` and a list of `annotations`, each with a `result`."""

from itertools import starmap
from typing import Any

import polars as pl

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
    with_alias,
    with_fields,
)

_ANSWERS = "choices", "rating", "number"


def _answers(annotation: dict[str, Any]) -> dict[str, Any]:
    """Maps each question to its answer. Results that mark a span of the text are skipped."""
    answers = {}
    for result in annotation.get("result") or []:
        value = result.get("value") or {}
        if value.get("start") is not None:
            continue
        for kind in _ANSWERS:
            if value.get(kind) not in (None, []):
                answers[result.get("from_name")] = value[kind]
    return answers


def _person(annotation: dict[str, Any]) -> Any:
    person = annotation.get("completed_by")
    return person.get("id") if isinstance(person, dict) else person


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def label_studio(table: pl.DataFrame, config: DataConfig) -> Answers | None:
    if not {"data", "annotations"} <= set(table.columns):
        return None
    tasks = [annotations or [] for annotations in cells(table["annotations"])]
    data = cells(table["data"])
    if not all(map(_is_list_of_objects, (*tasks, data))):
        return None

    kept = [[each for each in task if not each.get("was_cancelled")] for task in tasks]
    announce("Label Studio's export", sum(map(len, tasks)) - sum(map(len, kept)), "cancelled")
    answered = [[(_person(each), _answers(each)) for each in task] for task in kept]
    questions = {question for task in answered for _, given in task for question in given}
    columns = export_columns(sorted(questions), config)

    def judgement(person: Any, given: dict[str, Any]) -> Judgement:
        labels = {column: as_answer(given.get(question)) for question, column in columns.items()}
        return {annotator_name(config): person, **labels}

    posts = with_fields(table.drop("data", "annotations"), data)
    posts = with_alias(posts, config.text_column, list(data[0]))
    return Answers(
        one_row_each(posts, [list(starmap(judgement, task)) for task in answered]),
        columns,
        blank_is_unticked=True,
    )
