"""A table of labelled posts: whose judgements they are, and which of them are positive."""

import re
from collections.abc import Iterable
from typing import Any

import polars as pl

from manyviews_score.answers.samples.ids import NO_ID, as_ids, id_hashes
from manyviews_score.answers.samples.keys import read_keys
from manyviews_score.answers.samples.weights import written_weights
from manyviews_score.answers.scored import Positive, small_table
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.labels import label_key, plain_positive
from manyviews_score.io.columns import as_text, find_column, require_column
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.writers import without_apostrophes
from manyviews_score.names import name_key
from manyviews_score.options import TableFormat

_NO_LABEL = {"", "#n/a", "n/a", "na", "nan", "null"}
_NO_ANSWER = re.compile(r"[?.\-–—]+|unsure|not sure|unclear|skip(ped)?|(don'?t|do not) know|can'?t tell")
_ANNOTATOR_NAMES = "annotator", "annotator_id", "worker_id", "WorkerId", "rater", "coder"


def _named_positive(keys: list[str], named: Positive, predicted: list[str]) -> set[str]:
    if isinstance(named, list):
        chosen = set(map(label_key, named))
    else:
        chosen = (
            {label_key(named)} if label_key(named) in keys else set(map(label_key, str(named).split(",")))
        )
    strays = [key for key in keys if key not in predicted]
    # A model of two classes may have merged the data's labels, so a sample can have others than the model's.
    is_merged = len(predicted) <= 2 and bool(chosen & set(keys))
    has_models_own = len(predicted) == 2 and set(predicted) <= set(keys)
    if strays and (not is_merged or (has_models_own and not all(map(str.isdigit, strays)))):
        raise ManyviewsError(
            f"The sample's labels {listing(keys)} do not fit --positive {named} and the model's "
            f"{listing(predicted)}. Correct {listing(strays)}, or leave those cells empty."
        )
    return chosen


def _positive_keys(keys: list[str], named: Positive, predicted: list[str]) -> set[str]:
    """`predicted` holds the model's own labels, the positive one last."""
    if named is not None:
        return _named_positive(keys, named, predicted)
    if len(predicted) == 2 and set(keys) <= set(predicted):
        return {predicted[1]}
    if set(keys) <= {"0", "1"} or set(keys) <= {"no", "yes"}:
        return {"1", "yes"}
    if len(both := list(dict.fromkeys([*keys, *predicted] if len(keys) == 1 else keys))) != 2:
        raise ManyviewsError(
            f"Which of the sample's labels {listing(keys)} count? Name them with --positive."
        )
    return {plain_positive(both)}


def _first_column(table: pl.DataFrame, names: Iterable[str]) -> str | None:
    return next(filter(None, (find_column(table.columns, name) for name in names)), None)


def _label_keys(table: pl.DataFrame, label_column: str) -> pl.Series:
    """Null where a cell is empty."""
    name = _first_column(table, [label_column, f"Answer.{label_column}"])
    name = name or require_column(table.columns, label_column, "Check --label-column.")
    labels = without_apostrophes(as_text(table[name]))
    keys = {label: label_key(label) for label in labels.drop_nulls().unique()}
    filled = {label: key for label, key in keys.items() if key not in _NO_LABEL}
    return labels.replace_strict(filled, default=None, return_dtype=pl.String)


def _identified(table: pl.DataFrame, id_column: str) -> pl.DataFrame:
    """Each row's key. A row without one gets its post from its id."""
    keys = read_keys(table)
    name = _first_column(table, [id_column, f"Input.{id_column}", "id", "Input.id"])
    if name is None and not keys["post"].count():
        require_column(table.columns, id_column, "The labelled posts need it: check --id-column.")
    ids = as_ids(table[name]) if name else pl.repeat(None, len(table), dtype=pl.String, eager=True)
    by_id = pl.Series(id_hashes(ids)).replace(NO_ID, None)
    return keys.with_columns(post=pl.col("post").fill_null(by_id), id=ids)


def _annotators(table: pl.DataFrame, annotator_column: str | None) -> pl.Series | None:
    if annotator_column is not None:
        return as_ids(table[require_column(table.columns, annotator_column, "Check --annotator-column.")])
    name = _first_column(table, _ANNOTATOR_NAMES)
    return as_ids(table[name]) if name else None


class Labelled:
    """`rows` has one per judgement: its key's fields, `id`, `label`, `annotator` and `place` in the table."""

    def __init__(
        self, given: Any, form: TableFormat, id_column: str, label_column: str, annotator_column: str | None
    ) -> None:
        self.table = table = small_table(given, form, Needs(label_column, [id_column]))
        rows = _identified(table, id_column).with_columns(
            label=_label_keys(table, label_column),
            annotator=pl.lit(_annotators(table, annotator_column), pl.String),
        )
        rows = rows.with_row_index("place").drop_nulls("post")
        self.has_keys = rows["frame_rows"].count() > 0
        # The weights of a sample without keys, labelled or not, are all that tells what it was drawn from.
        self.written_weights: pl.Series | None = None
        if not self.has_keys:
            written = written_weights(table[rows["place"]])
            rows = rows.with_columns(weight=1.0 if written is None else written)
            if written is not None:
                self.written_weights = rows.unique(["post", "weight"])["weight"]
        self.rows = rows.drop_nulls("label")
        if self.rows.is_empty():
            raise ManyviewsError(
                f"No row of the labelled sample has both its id and {label_column!r} filled in. "
                "If the labels are in another column, name it with --label-column."
            )
        if left_out := len(table) - len(self.rows):
            log.warning("Left out %d row(s) of the sample without an id or a label", left_out)

    def votes(self, positive: Positive, predicted: list[str]) -> pl.DataFrame:
        """The rows that answer the question, each with a `vote` of 1 or 0."""
        keys = self.rows["label"].unique().sort().to_list()
        undecided = [key for key in keys if _NO_ANSWER.fullmatch(key) and key not in predicted]
        answers = self.rows.filter(~pl.col("label").is_in(undecided))
        if answers.is_empty():
            raise ManyviewsError(f"The sample's only labels are {listing(undecided)}, which are no answers.")
        if undecided:
            log.warning(
                "Left out %d row(s) of the sample labelled %s. The shares are of posts that get an answer",
                len(self.rows) - len(answers),
                listing(undecided),
            )
        chosen = _positive_keys([key for key in keys if key not in undecided], positive, predicted)
        return answers.with_columns(vote=pl.col("label").is_in(chosen).cast(pl.Float64))

    def members(self, perspective: str) -> pl.Series | None:
        """Whether each row of the table is by a member of that group. None if no column tells."""
        for column in self.table:
            if name_key(perspective).startswith(f"{name_key(column.name)} ") and not column.dtype.is_nested():
                texts = as_text(column)
                values = texts.drop_nulls().unique()
                if own := [v for v in values if name_key(f"{column.name}_{v}") == name_key(perspective)]:
                    return texts.is_in(own).fill_null(False)
        return None
