"""From the label columns of a table to its questions, and each row's answer to them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log, naming_question
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import MAX_QUESTIONS
from manyviews_score.format.naming import choose_questions
from manyviews_score.format.text_tables import describe_left_out
from manyviews_score.io.columns import as_text, find_column, root_column
from manyviews_score.names import name_key, tidy
from manyviews_train.config import DataConfig
from manyviews_train.data.answers.multi_label import (
    answers_by_label,
    as_lists_of_one,
    is_multi_label,
    label_lists,
)
from manyviews_train.data.labels import (
    JOINERS,
    Labels,
    find_labels,
    has_one_label_in_use,
    label_indices,
)

TOO_RARE = "too rare to learn"
_ONLY_TICKS = "too rare to learn, or its blanks, which count as skipped, should be filled in"
OWN_SETTINGS = "A config can set a key for this question alone, under [per_question]."

Columns = Mapping[str, pl.Series]  # by the name that --label-column or a tool's export gives each


class QuestionSpec(NamedTuple):
    """What is known of a question before its answers are read."""

    name: str
    labels: Labels
    listed_in: str | None = None  # the column of which it is one label

    def column_among(self, columns: Sequence[str]) -> str | None:
        """The name under which a test set answers it: its list's, or else its own, as in `sample`'s sheet."""
        names = filter(None, [self.listed_in, self.name])
        return next((name for name in names if root_column(columns, name)), None)


class LabelColumn(NamedTuple):
    spec: QuestionSpec
    label: pl.Series  # each row's class, or null where it has none


class _Found(NamedTuple):
    name: str
    answers: pl.Series
    listed_in: str | None = None


def _has_separator(column: pl.Series, separator: str) -> bool:
    return not column.dtype.is_nested() and bool(as_text(column).str.contains(separator, literal=True).any())


def _without_blanks(column: pl.Series) -> pl.Series:
    return column.replace("", None) if column.dtype == pl.String else column


def _questions_in(name: str, column: pl.Series, config: DataConfig) -> Iterator[_Found]:
    settings = config.for_question(name)
    separator = settings.label_separator
    if separator and not (_has_separator(column, separator) or config.has_own_separator(name)):
        separator = None
        log.info("No cell of %r holds the separator, so a blank there counts as skipped", name)
    lists = label_lists(column, separator, settings.missing_labels)
    if lists is None:
        yield _Found(name, _without_blanks(column))
    elif config.has_own_separator(name) or is_multi_label(lists):
        by_label = answers_by_label(lists)
        log.info("%r lists %d labels. Each is a yes-or-no question", name, len(by_label))
        yield from (_Found(label, answers, name) for label, answers in by_label.items())
    else:
        yield _Found(name, lists.list.first())


def _with_distinct_names(found: Sequence[_Found]) -> list[_Found]:
    """A listed label that another question is named like takes its column's name too."""
    times = Counter(name_key(each.name) for each in found)
    renamed = [
        each._replace(name=f"{each.listed_in}_{each.name}")
        if each.listed_in and times[name_key(each.name)] > 1
        else each
        for each in found
    ]
    if len({name_key(each.name) for each in renamed}) < len(renamed):
        raise ManyviewsError(f"Two questions have one name: {listing(each.name for each in renamed)}.")
    return renamed


def _check_settings(columns: Columns, found: Sequence[_Found], config: DataConfig) -> None:
    """An option that applies to nothing is taken for a mistake."""
    separator = config.label_separator
    if separator and not any(_has_separator(column, separator) for column in columns.values()):
        raise ManyviewsError(f"No cell of {listing(columns)} holds the --label-separator {separator!r}.")
    if not found:
        raise ManyviewsError(f"Every list of labels in {listing(columns)} is empty.")
    if len(found) > MAX_QUESTIONS:
        raise ManyviewsError(f"There are {len(found):,} questions, and the limit is {MAX_QUESTIONS}.")
    list_columns = [each.listed_in for each in found if each.listed_in]
    for name, settings in config.per_question.items():
        is_about_reading = settings.model_dump(exclude_none=True).keys() <= {
            "label_separator",
            "missing_labels",
        }
        if not (is_about_reading and find_column(list(dict.fromkeys(list_columns)), name)):
            choose_questions([each.name for each in found], name)
    if config.positive is not None and all(each.listed_in for each in found):
        raise ManyviewsError(
            "--positive does not apply, since each listed label is a question. --question picks among them."
        )


def find_questions(columns: Columns, config: DataConfig) -> tuple[list[LabelColumn], dict[str, str]]:
    """The questions that the config picks, and why any of them is left out."""
    found = [each for name, column in columns.items() for each in _questions_in(name, column, config)]
    found = _with_distinct_names(found)
    _check_settings(columns, found, config)
    found = [found[place] for place in choose_questions([each.name for each in found], config.questions)]
    answered = []
    left_out: dict[str, str] = {}
    rare_labels: dict[str, str] = {}  # never stored, since one may be an annotator's own words
    for name, answers, listed_in in found:
        settings = config.for_question(name)
        with naming_question(name, len(found) > 1, OWN_SETTINGS):
            if len(found) > 1 and has_one_label_in_use(answers, settings.missing_labels):
                (rare_labels if listed_in else left_out)[tidy(name)] = (
                    _ONLY_TICKS if answers.has_nulls() and not listed_in else TOO_RARE
                )
                continue
            labels = find_labels(answers, None if listed_in else settings.positive, settings.missing_labels)
            label = label_indices(answers, labels, settings.missing_labels)
        answered.append(LabelColumn(QuestionSpec(tidy(name), labels, listed_in), label))
    if not answered:
        raise ManyviewsError(
            " ".join(["No question has two labels in use.", *describe_left_out(left_out | rare_labels)])
        )
    for sentence in describe_left_out(rare_labels):
        log.warning("%s", sentence)
    return answered, left_out


def _key_in_list(spec: QuestionSpec, listed: Collection[str]) -> str:
    """The name may start with its column's, to tell it from a label of another column."""
    key = label_key(spec.name)
    return key if key in listed else label_key(spec.name.removeprefix(f"{spec.listed_in}_"))


def _listed_answers(
    column: pl.Series, wanted: Sequence[QuestionSpec], config: DataConfig
) -> dict[str, pl.Series]:
    """By name, for questions that are labels of this column. A label that no cell lists is always no."""
    written = label_lists(column, config.label_separator, config.missing_labels)
    is_plain_text = written is None
    lists = as_lists_of_one(column, config.missing_labels) if written is None else written
    by_key = {label_key(label): answers for label, answers in answers_by_label(lists).items()}
    keys = {spec.name: _key_in_list(spec, by_key) for spec in wanted}
    known = set(keys.values())
    joined = [key for key in by_key.keys() - known if known & set(map(label_key, JOINERS.split(key)))]
    if joined and is_plain_text:
        raise ManyviewsError(
            f"Column {column.name!r} has multi-label cells, such as {min(joined)!r}. Name what holds their "
            "labels apart with --label-separator."
        )
    if known.isdisjoint(by_key) and (is_plain_text or len(wanted) > 1):
        if len(wanted) == 1 and by_key.keys() <= {"0", "1"}:  # it is that question's own column
            return {wanted[0].name: _without_blanks(column)}
        raise ManyviewsError(f"No cell of {column.name!r} lists {listing(keys)}. Check --label-column.")
    if is_plain_text and as_text(column).str.strip_chars().fill_null("").eq("").any():
        raise ManyviewsError(
            f"Column {column.name!r} has blank cells. If they are no to every label, name a "
            "--label-separator. If those posts were skipped, write NA there."
        )
    never = (0 * lists.list.len()).cast(pl.Int8)
    return {name: by_key.get(key, never) for name, key in keys.items()}


def _plain_answers(column: pl.Series, labels: Labels, config: DataConfig) -> pl.Series:
    """A list of one label is that label, unless the model's own labels are written as lists."""
    has_bracketed_labels = any(str(name).startswith(("[", "(", "{")) for name in labels.names)
    lists = None if has_bracketed_labels else label_lists(column, None, config.missing_labels)
    return _without_blanks(column) if lists is None or (lists.list.len() > 1).any() else lists.list.first()


def match_questions(
    columns: Columns, wanted: Sequence[QuestionSpec], config: DataConfig
) -> list[LabelColumn]:
    """The answers to a trained model's questions. A question that the table lacks is passed over."""
    names, answered = list(columns), []
    listed: dict[str, pl.Series] = {}
    # A sole column can have any name, if it can only be meant for one question or one list.
    sources = {spec.listed_in or spec.name for spec in wanted}
    is_plain = len(columns) == len(config.label_names) == len(sources) == 1
    for spec in wanted:
        settings, named = config.for_question(spec.name), spec.column_among(names)
        source = (find_column(names, named) if named else None) or (names[0] if is_plain else None)
        if source is None:
            continue
        if spec.listed_in and named in (spec.listed_in, None):
            if spec.name not in listed:
                siblings = [each for each in wanted if each.listed_in == spec.listed_in]
                listed |= _listed_answers(
                    columns[source], siblings, config.for_question(spec.listed_in or source)
                )
            answers = listed[spec.name]
        else:
            answers = _plain_answers(columns[source], spec.labels, settings)
        with naming_question(spec.name, len(wanted) > 1):
            label = label_indices(answers, spec.labels, settings.missing_labels)
        if label.count() or len(wanted) == 1:
            answered.append(LabelColumn(spec, label))
    if absent := [spec.name for spec in wanted if spec not in [each.spec for each in answered]]:
        if not answered:
            raise ManyviewsError(
                f"{listing(names)} hold no answer to {listing(absent)}. Each is read from a column of the "
                "name that it had in training. Check --label-column and --question."
            )
        log.warning("The data has no answer to %s", listing(absent))
    return answered
