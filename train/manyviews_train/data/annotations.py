"""A table of annotations, in whatever layout, as posts and judgements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from manyviews_score.answers.samples.weights import is_sample, row_weights
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.cleaning import clean
from manyviews_score.format.manifest import CleaningStep
from manyviews_score.format.tokens import PostTokenizer
from manyviews_score.io.annotators import person_ids
from manyviews_score.io.columns import as_text, distinct_rows, find_column, post_columns, require_column
from manyviews_score.io.nested import frame_with_nested
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.sources import blamed
from manyviews_score.io.tables import without_zero_decimals
from manyviews_score.io.writers import without_apostrophes
from manyviews_score.names import name_key, tidy
from manyviews_score.options import PostColumns
from manyviews_train.config import DataConfig
from manyviews_train.data.annotators import infer_annotators, names_a_person, report_similar_ids
from manyviews_train.data.files import Tables, read_each, stack, warn_of_absent
from manyviews_train.data.labels import Labels, find_labels, label_indices
from manyviews_train.data.layouts import lengthen
from manyviews_train.data.layouts.base import Answers
from manyviews_train.data.traits import (
    find_traits,
    identifies_people,
    join_traits,
    possible_columns,
    trait_values,
)
from manyviews_train.data.votes import tally

_ROWS_PER_NUMBERED_POST = 1.5


class Terms(NamedTuple):
    """How a model reads labels and text."""

    labels: Labels
    cleaning: Sequence[CleaningStep]
    needs_context: bool
    tokenizers: Sequence[PostTokenizer] = ()  # a post that any of these finds empty is left out


@dataclass(frozen=True)
class Annotations:
    labels: Labels
    posts: pl.DataFrame  # id, text, context
    judgements: pl.DataFrame  # post, label, annotator, validation, and a weight that makes one vote
    traits: pl.DataFrame  # one column per trait, one row per judgement
    personal: frozenset[str]  # the traits whose values name individual annotators
    cleaning: Sequence[CleaningStep]
    likely_annotator: str | None  # a column that may name annotators, where none was found
    slices: pl.DataFrame  # other columns that were asked for, one row per judgement
    empty_rows: int
    sample_weights: Array | None = None  # per post, where they were asked for and `sample` drew the posts
    export_question: str | None = None  # the question that was read from an annotation tool's export

    def post_weights(self) -> Array:
        """How many posts each stands for."""
        return np.ones(len(self.posts)) if self.sample_weights is None else self.sample_weights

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
    advice = (
        "Name it with --label-column, or use --label-columns for a column per annotator, --count-columns for "
        "vote counts per class, or --judgements for a list per post."
    )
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


def _find_annotators(
    table: pl.DataFrame, columns: _Columns, config: DataConfig, may_infer: bool
) -> pl.Series | None:
    """Each row's annotator, under the name of their column."""
    if columns.annotator:
        return person_ids(table[columns.annotator])
    roles = [name for name in columns if name]
    others = table.drop(roles)
    if not may_infer or not any(map(names_a_person, others.columns)):
        return None
    posts = pl.DataFrame(
        {"text": _stripped(table, columns.text), "context": _stripped(table, columns.context)}
    )
    _, post = distinct_rows(posts)
    return infer_annotators(others, pl.Series(post), table[columns.label], config.by)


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


def _readable(
    texts: pl.Series, cleaning: Sequence[CleaningStep], tokenizers: Sequence[PostTokenizer]
) -> pl.Series:
    """Cleaned, and null where nothing is left to read."""
    cleaned = _cleaned(texts, cleaning)
    for tokenizer in tokenizers:
        distinct = texts.drop_nulls().unique()
        blank = distinct.filter(tokenizer.encode(distinct).lengths == 0)
        cleaned = cleaned.set(texts.is_in(blank.implode()).fill_null(False), None)
    return cleaned


def _find_posts(
    table: pl.DataFrame, columns: _Columns, cleaned: pl.Series, cleaning: Sequence[CleaningStep]
) -> tuple[pl.DataFrame, pl.Series]:
    """The first copy of each post, and each row's place among those. Copies are equal once cleaned."""
    roles = {"id": columns.id, "text": columns.text, "context": columns.context}
    rows = pl.DataFrame({role: _stripped(table, name) for role, name in roles.items()})
    keys = rows.with_columns(
        id=without_zero_decimals(rows["id"]), text=cleaned, context=_cleaned(rows["context"], cleaning)
    )
    # Ids tell copies apart only if each has one, since some files may lack the column.
    keys = keys.with_columns(id=pl.when(pl.col("id").is_not_null().all().over("text", "context")).then("id"))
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
    if not columns.id or table.is_empty() or not table[columns.id].is_unique().all():
        return False
    posts = table.select(name for name in (columns.text, columns.context) if name).n_unique()
    return bool(columns.annotator or has_traits or len(table) >= _ROWS_PER_NUMBERED_POST * posts)


def _one_vote_each(judgements: pl.DataFrame) -> pl.DataFrame:
    """An annotator's repeated judgements of a post share one vote."""
    times = pl.when(pl.col("annotator").is_null()).then(1).otherwise(pl.len().over("post", "annotator"))
    return judgements.with_columns(weight=1 / times)


def _post_names(config: DataConfig) -> list[str]:
    return [
        config.text_column,
        config.context_column or "context",
        config.id_column or "id",
        config.annotator_column or "annotator",
    ]


def read_tables(config: DataConfig) -> Tables:
    text, *others = _post_names(config)
    return read_each(config.locations, config.form, Needs(text, others, [config.label_column]))


def _as_judgements(name: str, table: pl.DataFrame, config: DataConfig, slices: Sequence[str]) -> Answers:
    if table.is_empty():
        raise ManyviewsError(f"{name} has no rows.")
    paths = [*_post_names(config), config.label_column, config.judgements or "", *config.by, *slices]
    with blamed(name):
        table, question = lengthen(frame_with_nested(table, paths), config)
    if is_sample(table):  # `sample` wrote it for a spreadsheet
        table = table.with_columns(without_apostrophes(each) for each in table if each.dtype == pl.String)
    return Answers(table, question)


def _shared_question(answers: Mapping[str, Answers]) -> str | None:
    """A table that names no question is taken to answer that of the others."""
    asked = [(name, each.question) for name, each in answers.items() if each.question]
    if not asked:
        return None
    first, question = asked[0]
    for name, other in asked:
        if name_key(other) != name_key(question):
            raise ManyviewsError(
                f"{first} answers the question {question!r}, and {name} answers {other!r}. "
                "Give --data of one question, or if these are the same, give them one name."
            )
    return question


def _all_judgements(
    tables: Tables, config: DataConfig, slices: Sequence[str], needs_context: bool
) -> tuple[Answers, pl.Series]:
    """The tables as one, each read in its own layout, and the number of the table that each row is from."""
    answers = {name: _as_judgements(name, table, config, slices) for name, table in tables.items()}
    long, question = {name: each.table for name, each in answers.items()}, _shared_question(answers)
    numbers = pl.Series(np.repeat(np.arange(len(long)), [len(table) for table in long.values()]))
    if len(long) == 1:
        return next(iter(answers.values())), numbers
    for name, table in long.items():
        with blamed(name):  # or its rows would be left out as blank
            _find_columns(table.columns, config, needs_context)
    people = [name for table in long.values() for name in table.columns if names_a_person(name)]
    _, context, _, annotator = _post_names(config)
    warn_of_absent(long, [context, annotator, *people, *possible_columns([*config.by, *slices])])
    return Answers(stack(long), question), numbers


def _sample_weights(table: pl.DataFrame, post: pl.Series) -> Array | None:
    """Some tools return a post's other columns inside an object, as Prodigy does in `meta`."""
    fields = [
        field.alias(f"{column.name}.{field.name}")
        for column in table.select(cs.struct())
        for field in column.struct.unnest()
    ]
    return row_weights(table.with_columns(fields), post)


def read_annotations(
    config: DataConfig,
    terms: Terms | None = None,
    usual_split: str | None = None,
    table: pl.DataFrame | Tables | None = None,
    slices: Sequence[str] = (),
    weighted: bool = False,
) -> Annotations:
    """Pass a model's terms to read the table as that model would. Its traits may then be absent.

    `usual_split` names a column to split by if the table has it and the config names none. A `table`, or
    several, stands in for the config's data. `weighted` also reads the weights of a labelled sample.
    """
    tables = {config.data_name: table} if isinstance(table, pl.DataFrame) else table or read_tables(config)
    needs_context = bool(terms and terms.needs_context)
    (table, question), table_numbers = _all_judgements(tables, config, slices, needs_context)
    columns = _find_columns(table.columns, config, needs_context)
    is_plain_test_set = terms is not None and not config.by  # no figure of it depends on who judged
    annotators = _find_annotators(table, columns, config, may_infer=not is_plain_test_set)
    if annotators is not None:
        columns = columns._replace(annotator=annotators.name)
        report_similar_ids(annotators)
    elif config.traits:
        raise ManyviewsError("--traits joins on the annotator: name that column with --annotator-column.")
    else:
        annotators = _stripped(table, None)
    # Kept apart from the table, since a trait may share its name with the label or another column of posts.
    described = table
    if config.traits:
        described = join_traits(table, annotators, config, possible_columns([*config.by, *slices]))
    parts = find_traits(described.columns, config, may_be_absent=terms is not None)

    cleaning = terms.cleaning if terms else config.cleaning
    labels = (
        terms.labels if terms else find_labels(table[columns.label], config.positive, config.missing_labels)
    )
    indices = label_indices(table[columns.label], labels, config.missing_labels)
    cleaned = _readable(_stripped(table, columns.text), cleaning, terms.tokenizers if terms else ())
    usable = _usable_rows(cleaned, indices, config.data_name)
    table, described = table.filter(usable), described.filter(usable)
    indices, annotators = indices.filter(usable), annotators.filter(usable)
    # Row numbers start again in each table.
    own_rows = (table.filter(table_numbers.filter(usable) == number) for number in range(len(tables)))
    if not config.id_column and any(_id_numbers_the_rows(own, columns, bool(parts)) for own in own_rows):
        columns = columns._replace(id=None)
    posts, post = _find_posts(table, columns, cleaned.filter(usable), cleaning)

    traits = pl.DataFrame([trait_values(described, trait, annotators, config) for trait in parts])
    personal = [
        tidy(t) for t in parts if identifies_people(parts[t], traits[tidy(t)], columns.annotator, annotators)
    ]
    if personal and not columns.annotator:
        annotators = traits[personal[0]]
    split = config.split_column or (find_column(table.columns, usual_split) if usual_split else None)
    judgements = pl.DataFrame({"post": post, "label": indices, "annotator": annotators})
    judgements = _one_vote_each(judgements.with_columns(validation=pl.lit(_validation_rows(table, split))))
    likely = next(filter(names_a_person, table.columns), None)
    unhidden = config.model_copy(update={"missing_traits": [""]})
    sliced = pl.DataFrame(
        [trait_values(described, name, annotators, unhidden) for name in dict.fromkeys(slices)]
    )
    return Annotations(
        labels=labels,
        posts=posts,
        judgements=judgements,
        traits=traits,
        personal=frozenset(personal),
        cleaning=cleaning,
        likely_annotator=likely,
        slices=sliced,
        empty_rows=cleaned.null_count(),
        sample_weights=_sample_weights(table, post) if weighted else None,
        export_question=question,
    )
