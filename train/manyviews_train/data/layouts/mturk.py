"""Mechanical Turk's batch results: a row per assignment, with Input.* and Answer.* columns."""

import polars as pl

from manyviews_score.io.annotators import is_rejected
from manyviews_score.io.columns import find_column
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import Answers, annotator_name, announce, with_alias


def _source(table: pl.DataFrame, name: str, prefixed: list[str]) -> str | None:
    """The column of that name, or else the one among `prefixed` that has it after its prefix.

    The default names "text" and "label" also match a lone Input.* or Answer.* column of any name.
    """
    named = [each for each in prefixed if each.partition(".")[2] == name]
    found = named or (prefixed if name in ("text", "label") else [])
    return find_column(table.columns, name) or (found[0] if len(found) == 1 else None)


def mturk(table: pl.DataFrame, config: DataConfig) -> Answers | None:
    inputs = [name for name in table.columns if name.startswith("Input.")]
    answers = [name for name in table.columns if name.startswith("Answer.")]
    if "WorkerId" not in table.columns or not answers:
        return None
    rejected = is_rejected(table)
    announce("Mechanical Turk's batch results", int(rejected.sum()), "rejected")
    table = with_alias(table.filter(~rejected), annotator_name(config), ["WorkerId"])
    sources = {name: _source(table, name, answers) for name in config.label_names}
    for name, source in ({config.text_column: _source(table, config.text_column, inputs)} | sources).items():
        table = with_alias(table, name, [source] if source else [])
    table = with_alias(table, "context", [name for name in inputs if name == "Input.context"])
    named = {
        source.removeprefix("Answer."): name
        for name, source in sources.items()
        if source and source in answers
    }
    return Answers(table, named)
