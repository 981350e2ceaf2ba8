"""LeWiDi's JSON: `annotations` by annotator, or as comma-separated text beside `annotators`."""

from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError
from manyviews_score.io.columns import find_column
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import (
    annotator_name,
    announce,
    as_answer,
    cells,
    one_row_each,
    sole_label_name,
    with_fields,
)

# The names of the (text, context) fields in LeWiDi's datasets.
_PAIRS = [("reply", "post"), ("response", "context"), ("statement", "context"), ("user", "agent")]


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else str(cell).split(",")


def _by_annotator(annotations: Any, annotators: Any, row: int) -> list[tuple[str, Any]]:
    """The (annotator, label) pairs of one row."""
    if isinstance(annotations, dict):
        return [(person, label) for person, label in annotations.items() if label is not None]
    if annotations in (None, ""):
        return []
    labels, people = _as_list(annotations), _as_list(annotators)
    if len(labels) != len(people):
        raise ManyviewsError(f"Row {row} has {len(labels)} annotations and {len(people)} annotators.")
    return list(zip(people, labels, strict=True))


def _with_plain_text(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame:
    """Where `text` holds an object per post, splits it into the columns text and context."""
    texts = cells(table["text"]) if config.text_column == "text" and "text" in table.columns else []
    if not texts or not all(isinstance(each, dict) for each in texts):
        return table
    for reply, context in _PAIRS:
        if reply in texts[0] and context in texts[0]:
            return with_fields(
                table, [{"text": each.get(reply), "context": each.get(context)} for each in texts]
            )
    raise ManyviewsError(f"Name the post's field, such as --text-column text.{next(iter(texts[0]), 'post')}.")


def lewidi(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame | None:
    if config.judgements or not {"annotations", "annotators"} <= set(table.columns):
        return None
    if any(name != "annotations" and find_column(table.columns, name) for name in config.label_names):
        return None
    label_name = sole_label_name(config, "LeWiDi's layout")
    announce("LeWiDi's")
    rows = zip(cells(table["annotations"]), cells(table["annotators"]), strict=True)
    judgements = []
    for number, (annotations, annotators) in enumerate(rows, 1):
        pairs = _by_annotator(annotations, annotators, number)
        judgements.append(
            [{annotator_name(config): person, label_name: as_answer(label)} for person, label in pairs]
        )
    return one_row_each(_with_plain_text(table.drop("annotations", "annotators"), config), judgements)
