"""A table of labelled posts: which posts they are, and whose judgements."""

import re
from collections.abc import Iterable
from typing import Any

import polars as pl

from manyviews_score.answers.labels.positives import positive_labels
from manyviews_score.answers.samples.ids import NO_ID, as_ids, id_hashes
from manyviews_score.answers.samples.keys import DRAW, read_keys
from manyviews_score.answers.samples.weights import written_weights
from manyviews_score.answers.scored import Positive, small_table
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.labels import label_key, named_labels
from manyviews_score.io.annotators import (
    MOST_WITH_SEVERAL_VALUES,
    is_rejected,
    names_an_annotator,
    person_ids,
    share_with_several_values,
)
from manyviews_score.io.columns import as_text, find_column, require_column
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.writers import without_apostrophes
from manyviews_score.names import MISSING_WORDS, name_key
from manyviews_score.options import TableFormat

_NO_ANSWER = re.compile(r"[?.\-–—]+|unsure|not sure|unclear|skip(ped)?|(don'?t|do not) know|can'?t tell")
_SKIPPED = "?"
_MOST_GAPS = 3  # runs of blank rows, as when a few people each label a part
_FEWEST_TO_SUSPECT, _NEARLY_WHOLE = 10, 0.75
_LAYOUT_ADVICE = "Check --label-column. A sample needs a row per judgement, as in a tool's CSV export."
LIST_ADVICE = "Lists of labels are not read: give each question a column of its name, filled with 1 and 0."
_WRITTEN_LIST = re.compile(r"""\[\s*\]|[\[({]\s*["'].*[\])}]""")


def _first_column(table: pl.DataFrame, names: Iterable[str]) -> str | None:
    return next(filter(None, (find_column(table.columns, name) for name in names)), None)


def _label_column(table: pl.DataFrame, name: str) -> str | None:
    return _first_column(table, [name, f"Answer.{name}"])


def _label_keys(table: pl.DataFrame, label_column: str) -> pl.Series:
    """Null where a cell is empty."""
    name = _label_column(table, label_column) or require_column(table.columns, label_column, _LAYOUT_ADVICE)
    if table[name].dtype.is_nested():
        raise ManyviewsError(
            f"The cells of {name!r} are lists or objects, not labels. {_LAYOUT_ADVICE} {LIST_ADVICE}"
        )
    labels = without_apostrophes(as_text(table[name]))
    keys = {label: label_key(label) for label in labels.drop_nulls().unique()}
    filled = {label: key for label, key in keys.items() if key not in MISSING_WORDS}
    return labels.replace_strict(filled, default=None, return_dtype=pl.String)


def _check_no_lists(labels: list[str], positive: Positive, predicted: list[str]) -> None:
    """A cell such as "rude;spam" would count as a label of its own, and so as negative."""
    named = set() if positive is None else set(map(label_key, named_labels([], positive)))
    if named and named.isdisjoint(labels):  # its commas may be part of one label
        named.add(label_key(positive))
    may_be_positive = named or {*labels, *predicted}
    for label in sorted(set(labels) - named - set(predicted)):
        parts = {label_key(part) for part in re.split("[;,|]", label.strip("[](){}"))} - {label}
        if parts & may_be_positive or _WRITTEN_LIST.fullmatch(label):
            raise ManyviewsError(f"The sample has the cell {listing([label])}. {LIST_ADVICE}")


def _identified(table: pl.DataFrame, id_column: str) -> pl.DataFrame:
    """Each row's sample key and id. For a row without a key, `post` is the hash of its id."""
    keys = read_keys(table)
    name = _first_column(table, [id_column, f"Input.{id_column}", "id", "Input.id"])
    if name is None and not keys["post"].count():
        require_column(table.columns, id_column, "The labelled posts need it: check --id-column.")
    ids = as_ids(table[name]) if name else pl.repeat(None, len(table), dtype=pl.String, eager=True)
    by_id = pl.Series(id_hashes(ids)).replace(NO_ID, None)
    return keys.with_columns(post=pl.col("post").fill_null(by_id), id=ids)


def _annotators(table: pl.DataFrame, annotator_column: str | None) -> pl.Series:
    if annotator_column is not None:
        return person_ids(table[require_column(table.columns, annotator_column, "Check --annotator-column.")])
    named = (c.name for c in table if names_an_annotator(c.name) and not c.dtype.is_nested())
    name = _first_column(table, ["annotator", *named])
    return person_ids(table[name]) if name else pl.repeat(None, len(table), dtype=pl.String, eager=True)


def _skipped_posts(rows: pl.DataFrame) -> pl.Series:
    """The posts that annotators skipped on purpose, as opposed to those that they have not reached yet.

    A blank post counts as skipped if a later one is labelled, and its draw has many such gaps.
    """
    posts = rows.drop_nulls(DRAW).group_by(*DRAW, "post", maintain_order=True)
    is_blank = pl.col("labels") == 0
    has_later_label = pl.col("labels").cum_sum(reverse=True).over(DRAW) > 0
    marked = posts.agg(labels=pl.col("label").count()).with_columns(is_skipped=is_blank & has_later_label)
    starts_a_gap = pl.col("is_skipped") & ~pl.col("is_skipped").shift(fill_value=False)
    gaps = starts_a_gap.sum().over(DRAW)
    return marked.filter(pl.col("is_skipped") & (gaps > _MOST_GAPS))["post"]


def _lacks_many_rows(rows: pl.DataFrame) -> bool:
    """Whether rows were deleted from a draw, whose weights should sum to its frame's readable posts."""
    share = pl.col("weight").sum() / (pl.col("frame_rows") * pl.col("read_share")).first()
    draws = rows.drop_nulls(DRAW).unique([*DRAW, "post"]).group_by(DRAW).agg(present=share)
    return len(rows) >= _FEWEST_TO_SUSPECT and (draws["present"] < _NEARLY_WHOLE).any()


class LabelledTable:
    """A labelled sample as it was saved, which may answer several questions."""

    def __init__(
        self, given: Any, form: TableFormat, id_column: str, key: str, annotator_column: str | None
    ) -> None:
        """`key` is a column by which the header is found."""
        table = small_table(given, form, Needs(key, [id_column]))
        if (rejected := is_rejected(table)).any():
            log.warning("Left out %d rejected judgement(s)", rejected.sum())
        self.table = table.filter(~rejected)
        self.annotators = _annotators(self.table, annotator_column)
        self.posts = _identified(self.table, id_column)

    def has_labels(self, label_column: str) -> bool:
        return bool(_label_column(self.table, label_column) and _label_keys(self.table, label_column).count())


class Labelled:
    """One question's judgements. `rows` has their keys' fields, `id`, `label`, `annotator`, `table_row`."""

    def __init__(self, sample: LabelledTable, label_column: str) -> None:
        self._table = table = sample.table
        self._annotators = sample.annotators
        rows = sample.posts.with_columns(label=_label_keys(table, label_column), annotator=self._annotators)
        rows = rows.with_row_index("table_row").drop_nulls("post")
        self.has_keys = rows["frame_rows"].count() > 0
        # Without keys, only the sum of all rows' weights shows how many posts the sample was drawn from.
        self.written_weights: pl.Series | None = None
        if not self.has_keys:
            written = written_weights(table[rows["table_row"]])
            rows = rows.with_columns(weight=1.0 if written is None else written)
            if written is not None:
                self.written_weights = rows.unique(["post", "weight"])["weight"]
        if not rows["label"].count():
            raise ManyviewsError(
                f"No row of the labelled sample has both its id and {label_column!r} filled in. "
                "If the labels are in another column, name it with --label-column. " + LIST_ADVICE
            )
        self.unused_rows = len(table) - rows["label"].count()
        skipped = _skipped_posts(rows)
        self._is_partial = rows["label"].has_nulls() or _lacks_many_rows(rows)
        self._has_skips = not skipped.is_empty()
        skip_mark = pl.when(pl.col("post").is_in(skipped.implode())).then(pl.lit(_SKIPPED))
        self.rows = rows.with_columns(pl.col("label").fill_null(skip_mark)).drop_nulls("label")

    def with_votes(self, positive: Positive, predicted: list[str]) -> pl.DataFrame:
        """`rows` with a `vote`: 1 for a positive label, null for one such as `?`, and otherwise 0."""
        labels = self.rows["label"].unique().sort().to_list()
        answers = [label for label in labels if label in predicted or not _NO_ANSWER.fullmatch(label)]
        if not answers:
            raise ManyviewsError(f"The sample's only labels are {listing(labels)}, which are no answers.")
        _check_no_lists(answers, positive, predicted)
        chosen = positive_labels(answers, positive, predicted)
        votes = {label: float(label in chosen) for label in answers}
        only_positives_marked = self._is_partial and all(votes.values())
        only_negatives_marked = self._has_skips and not any(votes.values())
        if only_positives_marked or only_negatives_marked:
            raise ManyviewsError(
                f"The sample's only labels are {listing(answers)}, and its other rows are blank or missing, "
                "which counts as not labelled yet. Fill in the other class too."
            )
        vote = pl.col("label").replace_strict(votes, default=None, return_dtype=pl.Float64)
        return self.rows.with_columns(vote=vote)

    def texts(self) -> pl.Series | None:
        """The text of each row of the table, if it has such a column."""
        name = _first_column(self._table, ["text", "Input.text"])
        return as_text(self._table[name]) if name else None

    def members(self, perspective: str) -> pl.Series | None:
        """Whether each row of the table is by a member of that group. None if no column holds its trait."""
        wanted = name_key(perspective)
        for column in self._table:
            if column.dtype.is_nested() or not wanted.startswith(f"{name_key(column.name)} "):
                continue
            texts = as_text(column)
            values = texts.drop_nulls().unique()
            spellings = [value for value in values if name_key(f"{column.name}_{value}") == wanted]
            # A column whose value changes within an annotator describes posts, not people.
            if spellings and share_with_several_values(self._annotators, texts) <= MOST_WITH_SEVERAL_VALUES:
                return texts.is_in(spellings).fill_null(False)
        return None
