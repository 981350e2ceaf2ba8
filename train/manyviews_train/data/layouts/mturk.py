"""Mechanical Turk's batch results: a row per assignment, with Input.* and Answer.* columns."""

import polars as pl

from manyviews_score.io.annotators import is_rejected
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import annotator_name, announce, known_as


def mturk(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame | None:
    inputs, answers = (
        [name for name in table.columns if name.startswith(start)] for start in ("Input.", "Answer.")
    )
    if "WorkerId" not in table.columns or not answers:
        return None
    rejected = is_rejected(table)
    announce("Mechanical Turk's batch results", int(rejected.sum()), "rejected")
    table = known_as(table.filter(~rejected), annotator_name(config), ["WorkerId"])
    for name, found in ((config.text_column, inputs), (config.label_column, answers)):
        named = [each for each in found if each.partition(".")[2] == name]
        table = known_as(table, name, named or (found if name in ("text", "label") else []))
    return known_as(table, "context", [name for name in inputs if name == "Input.context"])
