"""Prodigy's db-out: an `answer` to a suggested `label`, or the options that were chosen in `accept`."""

import polars as pl

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.columns import as_text
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import Answers, annotator_name, announce, cells, known_as, with_fields

_SIGNS = {"_input_hash", "_task_hash", "_annotator_id", "_session_id", "_view_id", "accept", "label"}


def prodigy(table: pl.DataFrame, config: DataConfig) -> Answers | pl.DataFrame | None:
    if "answer" not in table.columns or table["answer"].dtype != pl.String or not _SIGNS & set(table.columns):
        return None
    if not set() < set(table["answer"].drop_nulls().unique()) <= {"accept", "reject", "ignore"}:
        return None
    chooses = "accept" in table.columns
    kept = table.filter(pl.col("answer").is_in(["accept"] if chooses else ["accept", "reject"]))
    announce("Prodigy's export", len(table) - len(kept), "ignored or rejected" if chooses else "ignored")
    people = [
        name for name in ("_annotator_id", "_session_id") if name in kept.columns and kept[name].count()
    ]
    kept = known_as(kept, annotator_name(config), people[:1])
    if chooses and config.label_column in ("label", "accept"):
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
