"""A table of annotations, in whatever layout, as posts and judgements."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.columns import as_text, find_column, fold, post_columns, require_column
from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.manifest import Label
from manyviews_score.options import PostColumns
from manyviews_score.tables import read_whole
from manyviews_train.config import DataConfig
from manyviews_train.labels import find_labels, label_indices
from manyviews_train.traits import join_traits, names_a_person, trait_parts, trait_values, unify

log = logging.getLogger("manyviews")


@dataclass(frozen=True)
class Annotations:
    labels: list[Label]
    posts: pl.DataFrame  # id, text, context
    judgements: pl.DataFrame  # post, label, annotator, validation
    traits: pl.DataFrame  # one column per trait, one row per judgement
    personal: frozenset[str]  # the traits whose values name individual annotators

    def label_counts(self) -> Array:
        counts = np.zeros((len(self.posts), len(self.labels)), np.int64)
        np.add.at(counts, (self.judgements["post"].to_numpy(), self.judgements["label"].to_numpy()), 1)
        return counts

    def without_traits(self) -> "Annotations":
        return replace(self, traits=pl.DataFrame())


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


def read_annotations(
    config: DataConfig,
    labels: Sequence[Label] | None = None,
    needs_context: bool = False,
    usual_split: str | None = None,
) -> Annotations:
    """Pass a model's labels to read the table in that model's terms. Its traits may then be absent.

    `usual_split` names a column to split by if the table has it and the config names none.
    """
    table = read_whole(config.data, config.form, config.text_column)
    text = require_column(table.columns, config.text_column, "Name the posts' column with --text-column.")
    if config.label_columns:
        table = _lengthen(table, config)
    advice = "Name it with --label-column, or use --label-columns for a column per annotator."
    label = require_column(table.columns, config.label_column, advice)
    context = None if config.no_context else _optional(table.columns, config.context_column, "context")
    wanted = PostColumns(config.text_column, config.context_column or PostColumns.context, config.no_context)
    post_columns(table.columns, wanted, needs_context)
    post_id = _optional(table.columns, config.id_column, "id")
    annotator = _optional(table.columns, config.annotator_column, "annotator")
    if config.traits:
        table = join_traits(table, annotator, config)
    parts = {trait: trait_parts(table.columns, trait) for trait in config.by}
    if labels is not None:
        parts = {t: names for t, names in parts.items() if all(find_column(table.columns, n) for n in names)}
    elif unused := set(map(fold, config.bins)) - {fold(name) for names in parts.values() for name in names}:
        raise ManyviewsError(f"There are bins for {listing(sorted(unused))}, which --by does not name.")

    labels = list(labels or find_labels(table[label], config.positive, config.missing_labels))
    indices = label_indices(table[label], labels, config.missing_labels)
    has_text = as_text(table[text]).str.strip_chars().fill_null("") != ""
    for what, count in (("text", (~has_text).sum()), ("label", indices.filter(has_text).null_count())):
        if count:
            log.warning("Left out %d row(s) without a %s", count, what)
    usable = has_text & indices.is_not_null()
    table = table.filter(usable)
    if table.is_empty():
        raise ManyviewsError(f"{config.data} has no row with both a text and a label.")
    if post_id and not config.id_column and (annotator or parts) and table[post_id].is_unique().all():
        post_id = None  # it numbers the judgements, not the posts

    def column(name: str | None) -> pl.Series:
        given = as_text(table[name]) if name else pl.Series([None] * len(table), dtype=pl.String)
        return given.str.strip_chars().replace("", None)

    rows = pl.DataFrame({"id": column(post_id), "text": column(text), "context": column(context)})
    posts = rows.unique(maintain_order=True)
    which = rows.join(posts.with_row_index("post"), on=rows.columns, nulls_equal=True, maintain_order="left")
    annotators = unify(column(annotator), [])
    judgements = pl.DataFrame(
        {"post": which["post"], "label": indices.filter(usable), "annotator": annotators}
    )
    traits = pl.DataFrame([trait_values(table, trait, config) for trait in parts])

    def is_personal(trait: str) -> bool:
        if any(names_a_person(name) or fold(name) == fold(annotator or "") for name in parts[trait]):
            return True
        pairs = pl.DataFrame({"value": traits[trait], "annotator": annotators}).drop_nulls().unique()
        return len(pairs) > 2 and bool(pairs["value"].is_unique().all())

    split = config.split_column or (find_column(table.columns, usual_split) if usual_split else None)
    judgements = judgements.with_columns(validation=pl.lit(_validation_rows(table, split)))
    return Annotations(labels, posts, judgements, traits, frozenset(filter(is_personal, parts)))
