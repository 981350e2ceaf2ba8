"""Prodigy's db-out: an `answer` to a suggested `label`, or the options that were chosen in `accept`."""

import polars as pl

from manyviews_score.io.columns import as_text
from manyviews_train.config import DataConfig
from manyviews_train.data.layouts.base import (
    Answers,
    annotator_name,
    announce,
    as_answer,
    cells,
    export_columns,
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
    if is_multiple_choice and config.label_names in (["label"], ["accept"]):
        return with_fields(kept, [{config.label_names[0]: as_answer(each)} for each in cells(kept["accept"])])
    if config.label_names != ["label"]:
        return kept
    asked = as_text(kept["label"]).drop_nulls().unique().sort().to_list() if "label" in kept.columns else []
    if not asked:
        return kept.with_columns(label=pl.col("answer").replace({"accept": "yes", "reject": "no"}))
    if len(asked) == 1:
        names = {"accept": asked[0], "reject": f"not {asked[0]}"}
        return Answers(kept.with_columns(label=pl.col("answer").replace(names)), {asked[0]: "label"})
    # Each suggested label is a question, which only its own rows answer.
    columns, is_accepted = export_columns(asked, config), (pl.col("answer") == "accept").cast(pl.Int8)
    answers = {
        column: pl.when(as_text(kept["label"]) == name).then(is_accepted) for name, column in columns.items()
    }
    return Answers(kept.with_columns(**answers), columns)
