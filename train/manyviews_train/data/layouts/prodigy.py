"""Prodigy's db-out: an `answer` to a suggested `label`, or the options that were chosen in `accept`."""

import polars as pl

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.columns import as_text
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import (
    Answers,
    annotator_name,
    announce,
    cells,
    with_alias,
    with_fields,
)

_PRODIGY_COLUMNS = {
    "_input_hash",
    "_task_hash",
    "_annotator_id",
    "_session_id",
    "_view_id",
    "accept",
    "label",
}


def _is_prodigy(table: pl.DataFrame) -> bool:
    if table.schema.get("answer") != pl.String or _PRODIGY_COLUMNS.isdisjoint(table.columns):
        return False
    answers = set(table["answer"].drop_nulls().unique())
    return bool(answers) and answers <= {"accept", "reject", "ignore"}


def prodigy(table: pl.DataFrame, config: DataConfig) -> Answers | pl.DataFrame | None:
    if not _is_prodigy(table):
        return None
    is_multiple_choice = "accept" in table.columns
    kept = table.filter(pl.col("answer").is_in(["accept"] if is_multiple_choice else ["accept", "reject"]))
    announce(
        "Prodigy's export", len(table) - len(kept), "ignored or rejected" if is_multiple_choice else "ignored"
    )
    people = [
        name for name in ("_annotator_id", "_session_id") if name in kept.columns and kept[name].count()
    ]
    kept = with_alias(kept, annotator_name(config), people[:1])
    if is_multiple_choice and config.label_column in ("label", "accept"):
        return with_fields(kept, [{config.label_column: choices} for choices in cells(kept["accept"])])
    if config.label_column != "label":
        return kept
    asked = as_text(kept["label"]).drop_nulls().unique().sort().to_list() if "label" in kept.columns else []
    if len(asked) > 1:
        raise ManyviewsError(
            f"These answers accept or reject several labels ({listing(asked)}), which is multi-label. "
            "Train a model per label, each on its own rows."
        )
    yes, no = (asked[0], f"not {asked[0]}") if asked else ("yes", "no")
    labelled = kept.with_columns(label=pl.col("answer").replace({"accept": yes, "reject": no}))
    return Answers(labelled, asked[0] if asked else None)
