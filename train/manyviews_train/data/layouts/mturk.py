"""Mechanical Turk's batch results: a row per assignment, with Input.* and Answer.* columns."""

import polars as pl

from manyviews_score.io.annotators import is_rejected
from manyviews_score.io.columns import find_column
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import Answers, annotator_name, announce, known_as


def _source(table: pl.DataFrame, name: str, candidates: list[str]) -> str | None:
    """The column that the name means: its own, or one of the Input.* or Answer.* columns."""
    named = [each for each in candidates if each.partition(".")[2] == name]
    found = named or (candidates if name in ("text", "label") else [])
    return find_column(table.columns, name) or (found[0] if len(found) == 1 else None)


def mturk(table: pl.DataFrame, config: DataConfig) -> Answers | None:
    inputs, answers = (
        [name for name in table.columns if name.startswith(start)] for start in ("Input.", "Answer.")
    )
    if "WorkerId" not in table.columns or not answers:
        return None
    rejected = is_rejected(table)
    announce("Mechanical Turk's batch results", int(rejected.sum()), "rejected")
    table = known_as(table.filter(~rejected), annotator_name(config), ["WorkerId"])
    text, label = _source(table, config.text_column, inputs), _source(table, config.label_column, answers)
    for name, source in ((config.text_column, text), (config.label_column, label)):
        table = known_as(table, name, [source] if source else [])
    table = known_as(table, "context", [name for name in inputs if name == "Input.context"])
    return Answers(table, label.removeprefix("Answer.") if label and label in answers else None)
