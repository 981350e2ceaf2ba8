"""A table of annotations, in whatever layout, as posts and judgements."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.cleaning import clean
from manyviews_score.format.manifest import CleaningStep, Label, Preprocessing
from manyviews_score.io.columns import as_text, distinct_rows, find_column, post_columns, require_column
from manyviews_score.io.tables import read_whole
from manyviews_score.options import PostColumns
from manyviews_train.config import DataConfig
from manyviews_train.data.labels import find_labels, label_indices
from manyviews_train.data.traits import find_traits, identifies_people, join_traits, trait_values, unify


@dataclass(frozen=True)
class Annotations:
    labels: list[Label]
    posts: pl.DataFrame  # id, text, context
    judgements: pl.DataFrame  # post, label, annotator, validation
    traits: pl.DataFrame  # one column per trait, one row per judgement
    personal: frozenset[str]  # the traits whose values name individual annotators
    cleaning: Sequence[CleaningStep]

    def label_counts(self) -> Array:
        counts = np.zeros((len(self.posts), len(self.labels)), np.int64)
        np.add.at(counts, (self.judgements["post"].to_numpy(), self.judgements["label"].to_numpy()), 1)
        return counts


def _optional(columns: Sequence[str], given: str | None, role: str) -> str | None:
    if given is None:
        return find_column(columns, role)
    return require_column(columns, given, f"Check --{role}-column.")


def _lengthen(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame:
    """From a label column per annotator to a row per judgement."""
    wide: list[str] = []
    for pattern in config.label_columns:
        matches = [name for name in table.columns if fnmatchcase(name.casefold(), pattern.casefold())]
        wide += matches or [require_column(table.columns, pattern, "Check --label-columns.")]
    wide = list(dict.fromkeys(wide))
    label, annotator = config.label_column, config.annotator_column or "annotator"
    table = table.drop(name for name in (label, annotator) if name in table.columns and name not in wide)
    index = [name for name in table.columns if name not in wide]
    return table.unpivot(wide, index=index, variable_name=annotator, value_name=label).drop_nulls(label)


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


def read_annotations(
    config: DataConfig,
    labels: Sequence[Label] | None = None,
    preprocessing: Preprocessing | None = None,
    usual_split: str | None = None,
) -> Annotations:
    """Pass a model's labels and preprocessing to read the table in its terms. Traits may then be absent.

    `usual_split` names a column to split by if the table has it and the config names none.
    """
    cleaning = preprocessing.cleaning if preprocessing else config.cleaning
    table = read_whole(config.data, config.form, config.text_column)
    table = _lengthen(table, config) if config.label_columns else table
    columns = _find_columns(table.columns, config, bool(preprocessing and preprocessing.reads_context))
    table = join_traits(table, columns.annotator, config) if config.traits else table
    parts = find_traits(table.columns, config, may_be_absent=labels is not None)

    labels = list(labels or find_labels(table[columns.label], config.positive, config.missing_labels))
    indices = label_indices(table[columns.label], labels, config.missing_labels)
    usable = _usable_rows(_cleaned(_stripped(table, columns.text), cleaning), indices, config.data)
    table, indices = table.filter(usable), indices.filter(usable)
    if (
        columns.id
        and not config.id_column
        and (columns.annotator or parts)
        and table[columns.id].is_unique().all()
    ):
        columns = columns._replace(id=None)  # it numbers the judgements, not the posts

    posts, post = _find_posts(table, columns, cleaning)
    annotators = unify(_stripped(table, columns.annotator), [])
    split = config.split_column or (find_column(table.columns, usual_split) if usual_split else None)
    judgements = pl.DataFrame({"post": post, "label": indices, "annotator": annotators})
    judgements = judgements.with_columns(validation=pl.lit(_validation_rows(table, split)))
    traits = pl.DataFrame([trait_values(table, trait, config) for trait in parts])
    personal = (t for t in parts if identifies_people(parts[t], traits[t], columns.annotator, annotators))
    return Annotations(labels, posts, judgements, traits, frozenset(personal), cleaning)
