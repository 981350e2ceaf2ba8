"""A table of annotations, in whatever layout, as posts and judgements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.cleaning import clean
from manyviews_score.format.manifest import CleaningStep
from manyviews_score.io.columns import as_text, distinct_rows, find_column, post_columns, require_column
from manyviews_score.io.tables import read_whole
from manyviews_score.options import PostColumns
from manyviews_train.config import DataConfig
from manyviews_train.data.labels import Labels, find_labels, label_indices
from manyviews_train.data.traits import (
    find_traits,
    identifies_people,
    join_traits,
    names_a_person,
    trait_values,
    unify,
)
from manyviews_train.data.votes import tally
from manyviews_train.data.wide import lengthen

_ROWS_PER_NUMBERED_POST = 1.5


class Terms(NamedTuple):
    """How a model reads labels and text."""

    labels: Labels
    cleaning: Sequence[CleaningStep]
    needs_context: bool


@dataclass(frozen=True)
class Annotations:
    labels: Labels
    posts: pl.DataFrame  # id, text, context
    judgements: pl.DataFrame  # post, label, annotator, validation, and a weight that makes one vote
    traits: pl.DataFrame  # one column per trait, one row per judgement
    personal: frozenset[str]  # the traits whose values name individual annotators
    cleaning: Sequence[CleaningStep]
    likely_annotator: str | None = None  # a column that may name annotators, where none was found

    def label_counts(self) -> Array:
        post, label, weight = (self.judgements[name].to_numpy() for name in ("post", "label", "weight"))
        return tally(post, label, weight, len(self.posts), len(self.labels.names))


def _optional(columns: Sequence[str], given: str | None, role: str) -> str | None:
    if given is None:
        return find_column(columns, role)
    return require_column(columns, given, f"Check --{role}-column.")


def _validation_rows(table: pl.DataFrame, name: str | None) -> pl.Series | None:
    if name is None:
        return None
    split = as_text(table[require_column(table.columns, name, "Check `split_column`.")])
    split = split.str.strip_chars().str.to_lowercase()
    if set(split.unique()) != {"train", "validation"}:
        raise ManyviewsError(f"{name} must hold train and validation, not {listing(split.unique())}.")
    return split == "validation"


class _Columns(NamedTuple):
    text: str
    label: str
    context: str | None
    id: str | None
    annotator: str | None


def _find_columns(columns: Sequence[str], config: DataConfig, needs_context: bool) -> _Columns:
    wanted = PostColumns(config.text_column, config.context_column or PostColumns.context, config.no_context)
    advice = "Name it with --label-column, or use --label-columns for a column per annotator."
    return _Columns(
        text=post_columns(columns, wanted, needs_context)[0],
        label=require_column(columns, config.label_column, advice),
        context=None if config.no_context else _optional(columns, config.context_column, "context"),
        id=_optional(columns, config.id_column, "id"),
        annotator=_optional(columns, config.annotator_column, "annotator"),
    )


def _stripped(table: pl.DataFrame, name: str | None) -> pl.Series:
    """A column as text, with null for a blank cell or for no column."""
    given = as_text(table[name]) if name else pl.Series([None] * len(table), dtype=pl.String)
    return given.str.strip_chars().replace("", None)


def _usable_rows(texts: pl.Series, labels: pl.Series, source: str) -> pl.Series:
    unlabelled = labels.filter(texts.is_not_null()).null_count()
    for what, count in (("text", texts.null_count()), ("label", unlabelled)):
        if count:
            log.warning("Left out %d row(s) without a %s", count, what)
    if not (usable := texts.is_not_null() & labels.is_not_null()).any():
        raise ManyviewsError(f"{source} has no row with both a text and a label.")
    return usable


def _cleaned(texts: pl.Series, cleaning: Sequence[CleaningStep]) -> pl.Series:
    return clean(texts, cleaning).replace("", None)


def _find_posts(
    table: pl.DataFrame, columns: _Columns, cleaning: Sequence[CleaningStep]
) -> tuple[pl.DataFrame, pl.Series]:
    """The first copy of each post, and each row's place among those. Copies are equal once cleaned."""
    roles = {"id": columns.id, "text": columns.text, "context": columns.context}
    rows = pl.DataFrame({role: _stripped(table, name) for role, name in roles.items()})
    keys = rows.with_columns(_cleaned(rows[role], cleaning) for role in ("text", "context"))
    first, post = distinct_rows(keys)
    ids = keys[first]["id"].drop_nulls()
    if len(shared := ids.filter(ids.is_duplicated()).unique(maintain_order=True)):
        log.warning(
            "%d id(s) have several different texts or contexts, which count as separate posts: %s",
            len(shared),
            listing(shared, 5),
        )
    return rows[first], pl.Series(post, dtype=pl.UInt32)


def _id_numbers_the_rows(table: pl.DataFrame, columns: _Columns, has_traits: bool) -> bool:
    """An id that never repeats, in a table that plainly has several rows per post."""
    if not columns.id or not table[columns.id].is_unique().all():
        return False
    posts = table.select(name for name in (columns.text, columns.context) if name).n_unique()
    return bool(columns.annotator or has_traits or len(table) >= _ROWS_PER_NUMBERED_POST * posts)


def _one_vote_each(judgements: pl.DataFrame) -> pl.DataFrame:
    """An annotator's repeated judgements of a post share one vote."""
    times = pl.when(pl.col("annotator").is_null()).then(1).otherwise(pl.len().over("post", "annotator"))
    return judgements.with_columns(weight=1 / times)


def read_annotations(
    config: DataConfig, terms: Terms | None = None, usual_split: str | None = None
) -> Annotations:
    """Pass a model's terms to read the table as that model would. Its traits may then be absent.

    `usual_split` names a column to split by if the table has it and the config names none.
    """
    table = read_whole(config.data, config.form, config.text_column)
    table = lengthen(table, config) if config.label_columns else table
    columns = _find_columns(table.columns, config, bool(terms and terms.needs_context))
    table = join_traits(table, columns.annotator, config) if config.traits else table
    parts = find_traits(table.columns, config, may_be_absent=terms is not None)

    cleaning = terms.cleaning if terms else config.cleaning
    labels = (
        terms.labels if terms else find_labels(table[columns.label], config.positive, config.missing_labels)
    )
    indices = label_indices(table[columns.label], labels, config.missing_labels)
    usable = _usable_rows(_cleaned(_stripped(table, columns.text), cleaning), indices, config.data)
    table, indices = table.filter(usable), indices.filter(usable)
    if not config.id_column and _id_numbers_the_rows(table, columns, bool(parts)):
        columns = columns._replace(id=None)
    posts, post = _find_posts(table, columns, cleaning)

    traits = pl.DataFrame([trait_values(table, trait, config) for trait in parts])
    annotators = unify(_stripped(table, columns.annotator), [])
    personal = [t for t in parts if identifies_people(parts[t], traits[t], columns.annotator, annotators)]
    if personal and not columns.annotator:
        annotators = traits[personal[0]]
    split = config.split_column or (find_column(table.columns, usual_split) if usual_split else None)
    judgements = pl.DataFrame({"post": post, "label": indices, "annotator": annotators})
    judgements = _one_vote_each(judgements.with_columns(validation=pl.lit(_validation_rows(table, split))))
    likely = next(filter(names_a_person, table.columns), None)
    return Annotations(labels, posts, judgements, traits, frozenset(personal), cleaning, likely)
