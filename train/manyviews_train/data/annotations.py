"""Reads tables of annotations, in any supported layout, into posts and judgements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from manyviews_score.answers.samples.weights import row_weights
from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.cleaning import clean
from manyviews_score.format.manifest import CleaningStep
from manyviews_score.format.tokens import PostTokenizer
from manyviews_score.io.annotators import person_ids
from manyviews_score.io.columns import as_text, distinct_rows, find_column, post_columns, require_column
from manyviews_score.io.readers.base import Needs
from manyviews_score.io.tables import without_zero_decimals
from manyviews_score.names import tidy
from manyviews_score.options import PostColumns
from manyviews_train.config import DataConfig
from manyviews_train.data.annotators import infer_annotators, names_a_person, report_similar_ids
from manyviews_train.data.answers.agreement import check_tables_agree
from manyviews_train.data.answers.questions import LabelColumn, QuestionSpec, find_questions, match_questions
from manyviews_train.data.answers.tables import combine_tables
from manyviews_train.data.files import Tables, read_each
from manyviews_train.data.labels import Labels
from manyviews_train.data.layouts.base import post_names, report_dropped_rows
from manyviews_train.data.traits import (
    find_traits,
    identifies_people,
    join_traits,
    possible_columns,
    trait_values,
)
from manyviews_train.data.votes import tally

# With at least this many rows per distinct post, a table is taken to have a row per judgement.
_MIN_ROWS_PER_POST = 1.5


class Terms(NamedTuple):
    """The questions and text preprocessing of a trained model, for reading a test set as it would."""

    questions: Sequence[QuestionSpec]
    cleaning: Sequence[CleaningStep]
    needs_context: bool
    tokenizers: Sequence[PostTokenizer] = ()  # a post that any of these finds empty is left out


@dataclass(frozen=True)
class Annotations:
    """The judgements of one question."""

    spec: QuestionSpec
    posts: pl.DataFrame  # id, text, context. Each has a judgement
    post_rows: Array  # the place of each, rising, among the posts of all questions
    judgements: pl.DataFrame  # post, label, annotator, validation, weight (see `_weight_repeats`)
    traits: pl.DataFrame  # one column per trait, one row per judgement
    personal: frozenset[str]  # the traits whose values name individual annotators
    cleaning: Sequence[CleaningStep]
    likely_annotator: str | None  # a column that may name annotators, where none was found
    slices: pl.DataFrame  # other columns that were asked for, one row per judgement
    empty_rows: int  # rows left out because their text is empty once cleaned
    sample_weights: Array | None = None  # per post, where they were asked for and `sample` drew the posts
    from_export: bool = False  # whether an annotation tool's export names the question

    @property
    def labels(self) -> Labels:
        return self.spec.labels

    def post_weights(self) -> Array:
        """The sampling weight of each post: 1 unless the posts are a weighted sample."""
        return np.ones(len(self.posts)) if self.sample_weights is None else self.sample_weights

    def label_counts(self) -> Array:
        """Weighted vote counts, shaped (posts, labels)."""
        post, label, weight = (self.judgements[name].to_numpy() for name in ("post", "label", "weight"))
        return tally(post, label, weight, len(self.posts), len(self.labels.names))


class AnnotationSet(NamedTuple):
    """All the questions of some annotations."""

    posts: pl.DataFrame
    questions: list[Annotations]
    left_out: dict[str, str]  # the reason for each question that cannot be used


def _optional_column(columns: Sequence[str], given: str | None, role: str) -> str | None:
    """The column that the user named, which must exist, or else any column named after the role."""
    if given is None:
        return find_column(columns, role)
    return require_column(columns, given, f"Check --{role}-column.")


def _validation_rows(table: pl.DataFrame, name: str | None) -> pl.Series | None:
    """Whether each row is in the validation split. None without a split column."""
    if name is None:
        return None
    split = as_text(table[require_column(table.columns, name, "Check `split_column`.")])
    split = split.str.strip_chars().str.to_lowercase()
    if set(split.unique()) != {"train", "validation"}:
        raise ManyviewsError(f"{name} must hold train and validation, not {listing(split.unique())}.")
    return split == "validation"


class _Columns(NamedTuple):
    text: str
    context: str | None
    id: str | None
    annotator: str | None


def _find_columns(columns: Sequence[str], config: DataConfig, needs_context: bool) -> _Columns:
    wanted = PostColumns(config.text_column, config.context_column or PostColumns.context, config.no_context)
    return _Columns(
        text=post_columns(columns, wanted, needs_context)[0],
        context=None if config.no_context else _optional_column(columns, config.context_column, "context"),
        id=_optional_column(columns, config.id_column, "id"),
        annotator=_optional_column(columns, config.annotator_column, "annotator"),
    )


def _stripped(table: pl.DataFrame, name: str | None) -> pl.Series:
    """A column as text, with null for a blank cell or for no column."""
    given = as_text(table[name]) if name else pl.Series([None] * len(table), dtype=pl.String)
    return given.str.strip_chars().replace("", None)


def _find_annotators(
    table: pl.DataFrame, columns: _Columns, labels: pl.DataFrame, config: DataConfig, may_infer: bool
) -> pl.Series | None:
    """Each row's annotator id, in a series named after its column. None if no column has them."""
    if columns.annotator:
        return person_ids(table[columns.annotator])
    roles = [name for name in columns if name]
    others = table.drop({*roles, *labels.columns})
    if not may_infer or not any(map(names_a_person, others.columns)):
        return None
    posts = pl.DataFrame(
        {"text": _stripped(table, columns.text), "context": _stripped(table, columns.context)}
    )
    _, post = distinct_rows(posts)
    return infer_annotators(others, pl.Series(post), labels.to_struct(), config.by)


def _usable_rows(texts: pl.Series, answered: Sequence[LabelColumn], source: str) -> pl.Series:
    """A mask of the rows that have both a text and a label. The others are counted in the log."""
    has_text = texts.is_not_null()
    labels = pl.select(pl.coalesce(each.label for each in answered)).to_series()
    report_dropped_rows(texts.null_count(), "text")
    report_dropped_rows(labels.filter(has_text).null_count(), "label")
    usable = has_text & labels.is_not_null()
    if not usable.any():
        raise ManyviewsError(f"{source} has no row with both a text and a label.")
    return usable


def _cleaned(texts: pl.Series, cleaning: Sequence[CleaningStep]) -> pl.Series:
    return clean(texts, cleaning).replace("", None)


def _readable(
    texts: pl.Series, cleaning: Sequence[CleaningStep], tokenizers: Sequence[PostTokenizer]
) -> pl.Series:
    """The cleaned texts, with null where cleaning or any of the tokenizers leaves nothing."""
    cleaned = _cleaned(texts, cleaning)
    for tokenizer in tokenizers:
        distinct = texts.drop_nulls().unique()
        blank = distinct.filter(tokenizer.encode(distinct).is_empty)
        cleaned = cleaned.set(texts.is_in(blank.implode()).fill_null(False), None)
    return cleaned


def _find_posts(
    table: pl.DataFrame, columns: _Columns, cleaned: pl.Series, cleaning: Sequence[CleaningStep]
) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct posts, and for each row the index of its post.

    Two rows are the same post if their id, cleaned text and cleaned context are equal. A post keeps the
    uncleaned text of its first row.
    """
    roles = {"id": columns.id, "text": columns.text, "context": columns.context}
    rows = pl.DataFrame({role: _stripped(table, name) for role, name in roles.items()})
    keys = rows.with_columns(
        id=without_zero_decimals(rows["id"]), text=cleaned, context=_cleaned(rows["context"], cleaning)
    )
    # Some files may lack the id column, so ids separate equal texts only if all of those rows have one.
    all_have_ids = pl.col("id").is_not_null().all().over("text", "context")
    keys = keys.with_columns(id=pl.when(all_have_ids).then("id"))
    first, post = distinct_rows(keys)
    ids = keys[first]["id"].drop_nulls()
    shared = ids.filter(ids.is_duplicated()).unique(maintain_order=True)
    if len(shared):
        log.warning(
            "%d id(s) have several different texts or contexts, which count as separate posts: %s",
            len(shared),
            listing(shared, 5),
        )
    return rows[first], pl.Series(post, dtype=pl.UInt32)


def _id_numbers_the_rows(table: pl.DataFrame, columns: _Columns, has_traits: bool) -> bool:
    """Whether the id column identifies rows and not posts: it is unique, yet posts have several rows."""
    if not columns.id or table.is_empty() or not table[columns.id].is_unique().all():
        return False
    posts = table.select(name for name in (columns.text, columns.context) if name).n_unique()
    return bool(columns.annotator or has_traits or len(table) >= _MIN_ROWS_PER_POST * posts)


def _weight_repeats(judgements: pl.DataFrame) -> pl.DataFrame:
    """Adds `weight`: an annotator who judged a post n times gets 1/n for each, and so one vote in all."""
    times = pl.when(pl.col("annotator").is_null()).then(1).otherwise(pl.len().over("post", "annotator"))
    return judgements.with_columns(weight=1 / times)


def read_tables(config: DataConfig) -> Tables:
    text, *others = post_names(config)
    return read_each(config.locations, config.form, Needs(text, others, config.label_names))


def _sample_weights(table: pl.DataFrame, post: pl.Series) -> Array | None:
    """Each post's sampling weight, if the table is a labelled sample.

    Struct columns are searched too, since some tools nest a post's columns, as Prodigy does in `meta`.
    """
    fields = [
        field.alias(f"{column.name}.{field.name}")
        for column in table.select(cs.struct())
        for field in column.struct.unnest()
    ]
    return row_weights(table.with_columns(fields), post)


def _personal_traits(
    traits: pl.DataFrame,
    trait_columns: Mapping[str, list[str]],
    annotator_column: str | None,
    annotators: pl.Series,
) -> list[str]:
    """The names of the traits whose values identify individual annotators."""
    return [
        tidy(trait)
        for trait, columns in trait_columns.items()
        if identifies_people(columns, traits[tidy(trait)], annotator_column, annotators)
    ]


def _slice_values(
    table: pl.DataFrame, slices: Sequence[str], annotators: pl.Series, config: DataConfig
) -> pl.DataFrame:
    """The slice columns, read like traits, except that a placeholder such as "unknown" stays a value."""
    keeping_placeholders = config.model_copy(update={"missing_traits": [""]})
    names = dict.fromkeys(slices)
    return pl.DataFrame([trait_values(table, name, annotators, keeping_placeholders) for name in names])


class _Rows(NamedTuple):
    """What the usable rows hold besides their answers."""

    posts: pl.DataFrame
    judgements: pl.DataFrame  # post, annotator, validation
    traits: pl.DataFrame
    slices: pl.DataFrame
    sample_weights: Array | None

    def answering(self, label: pl.Series) -> dict[str, Any]:
        """The fields of `Annotations` for the rows that have a label, and for their posts."""
        has_label = label.is_not_null()
        judgements = self.judgements.select("post", label.alias("label"), "annotator", "validation").filter(
            has_label
        )
        post_rows, post = np.unique(judgements["post"].to_numpy(), return_inverse=True)
        return {
            "posts": self.posts[post_rows],
            "post_rows": post_rows,
            "judgements": _weight_repeats(judgements.with_columns(post=pl.Series(post, dtype=pl.UInt32))),
            "traits": self.traits.filter(has_label) if self.traits.width else self.traits,
            "slices": self.slices.filter(has_label) if self.slices.width else self.slices,
            "sample_weights": None if self.sample_weights is None else self.sample_weights[post_rows],
        }


def read_questions(
    config: DataConfig,
    terms: Terms | None = None,
    usual_split: str | None = None,
    table: pl.DataFrame | Tables | None = None,
    slices: Sequence[str] = (),
    weighted: bool = False,
) -> AnnotationSet:
    """Read annotations into distinct posts, and for each question a row per judgement.

    Args:
        config: Where the annotations are and how to read them.
        terms: A trained model's questions and preprocessing, for a test set. Traits may then be absent.
        usual_split: A column to split by, if the table has it and the config names none.
        table: One table or several, to use in place of the config's data.
        slices: Other columns to return, with a row per judgement.
        weighted: Also read the sampling weights of a labelled sample.
    """
    tables = {config.data_name: table} if isinstance(table, pl.DataFrame) else table or read_tables(config)
    needs_context = bool(terms and terms.needs_context)
    find_columns = partial(_find_columns, config=config, needs_context=needs_context)
    known = terms.questions if terms else ()
    table, table_numbers, sources, from_exports = combine_tables(tables, config, slices, known, find_columns)
    label_columns = {name: table[column] for name, column in sources.items()}
    columns = find_columns(table.columns)
    if columns.context in sources.values():  # a question that is named so must not give its answers away
        columns = columns._replace(context=None)

    # No metric of a test set without traits depends on the annotators, so their column is not guessed.
    is_plain_test_set = terms is not None and not config.by
    annotators = _find_annotators(
        table, columns, pl.DataFrame(list(label_columns.values())), config, may_infer=not is_plain_test_set
    )
    if annotators is not None:
        columns = columns._replace(annotator=annotators.name)
        report_similar_ids(annotators)
    elif config.traits:
        raise ManyviewsError("--traits joins on the annotator: name that column with --annotator-column.")
    else:
        annotators = _stripped(table, None)

    # Traits are joined to a copy, since one may have the same name as the label or another column.
    with_traits = table
    if config.traits:
        with_traits = join_traits(table, annotators, config, possible_columns([*config.by, *slices]))
    trait_columns = find_traits(with_traits.columns, config, may_be_absent=terms is not None)

    if terms is None:
        answered, left_out = find_questions(label_columns, config)
        terms = Terms([each.spec for each in answered], config.cleaning, needs_context)
    else:
        answered, left_out = match_questions(label_columns, terms.questions, config), {}
    texts = _readable(_stripped(table, columns.text), terms.cleaning, terms.tokenizers)
    empty_rows = texts.null_count()

    usable = _usable_rows(texts, answered, config.data_name)
    table, with_traits = table.filter(usable), with_traits.filter(usable)
    texts = texts.filter(usable)
    annotators, table_numbers = annotators.filter(usable), table_numbers.filter(usable)

    if not config.id_column:
        # Row numbers restart in each table, so test the tables one at a time.
        each_table = (table.filter(table_numbers == number) for number in range(len(tables)))
        if any(_id_numbers_the_rows(each, columns, bool(trait_columns)) for each in each_table):
            columns = columns._replace(id=None)
    posts, post = _find_posts(table, columns, texts, terms.cleaning)
    answered = [each._replace(label=each.label.filter(usable)) for each in answered]
    if not known:
        check_tables_agree(answered, post, pl.Series(list(tables)).gather(table_numbers))

    traits = pl.DataFrame([trait_values(with_traits, trait, annotators, config) for trait in trait_columns])
    personal = _personal_traits(traits, trait_columns, columns.annotator, annotators)
    if personal and not columns.annotator:
        annotators = traits[personal[0]]

    split_column = config.split_column or (find_column(table.columns, usual_split) if usual_split else None)
    judgements = pl.DataFrame({"post": post, "annotator": annotators})
    judgements = judgements.with_columns(validation=pl.lit(_validation_rows(table, split_column)))
    slice_values = _slice_values(with_traits, slices, annotators, config)
    rows = _Rows(posts, judgements, traits, slice_values, _sample_weights(table, post) if weighted else None)
    questions = [
        Annotations(
            spec=spec,
            personal=frozenset(personal),
            cleaning=terms.cleaning,
            likely_annotator=next(filter(names_a_person, table.columns), None),
            empty_rows=empty_rows,
            from_export=spec.name in from_exports,
            **rows.answering(label),
        )
        for spec, label in answered
    ]
    left_out |= {
        each.spec.name: "no post that answers it has a text" for each in questions if each.posts.is_empty()
    }
    return AnnotationSet(posts, [each for each in questions if len(each.posts)], left_out)


def read_annotations(config: DataConfig, terms: Terms | None = None, **options: Any) -> Annotations:
    """`read_questions`, for work that takes one question."""
    questions = read_questions(config, terms, **options).questions
    if len(questions) > 1:
        names = listing(each.spec.name for each in questions)
        raise ManyviewsError(f"This takes one question at a time. Name one with --question: {names}.")
    return questions[0]
