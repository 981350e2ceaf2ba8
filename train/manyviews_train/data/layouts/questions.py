"""From the label columns of a table to its questions, and each row's answer to them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log, naming_question
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import MAX_QUESTIONS
from manyviews_score.format.naming import choose_questions
from manyviews_score.io.columns import as_text, find_column
from manyviews_score.names import name_key, tidy
from manyviews_train.config import DataConfig
from manyviews_train.data.labels import Labels, find_labels, has_one_label_in_use, label_indices
from manyviews_train.data.layouts.multi_label import answers_by_label, as_lists, is_multi_label, label_lists

TOO_RARE = "too rare to learn"

LabelColumns = Mapping[str, pl.Series]  # by the name that --label-column or a tool's export gives each


class Asked(NamedTuple):
    """What is known of a question before its answers are read."""

    name: str
    labels: Labels
    listed_in: str | None = None  # the column of which it is one label


class Answered(NamedTuple):
    asked: Asked
    label: pl.Series  # each row's class, or null where it has none


class _Found(NamedTuple):
    name: str
    answers: pl.Series
    listed_in: str | None = None


def _has_separator(column: pl.Series, separator: str) -> bool:
    return not column.dtype.is_nested() and bool(as_text(column).str.contains(separator, literal=True).any())


def _questions_in(name: str, column: pl.Series, config: DataConfig) -> Iterator[_Found]:
    separator = config.label_separator
    separator = separator if separator and _has_separator(column, separator) else None
    lists = label_lists(column, separator, config.for_question(name).missing_labels)
    if lists is None:
        yield _Found(name, column)
    elif is_multi_label(lists):
        yield from (_Found(label, answers, name) for label, answers in answers_by_label(lists).items())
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


def _check_settings(columns: LabelColumns, found: Sequence[_Found], config: DataConfig) -> None:
    """An option that applies to nothing is taken for a mistake."""
    separator = config.label_separator
    if separator and not any(_has_separator(column, separator) for column in columns.values()):
        raise ManyviewsError(f"No cell of {listing(columns)} holds the --label-separator {separator!r}.")
    if not found:
        raise ManyviewsError(f"Every list of labels in {listing(columns)} is empty.")
    if len(found) > MAX_QUESTIONS:
        raise ManyviewsError(f"There are {len(found):,} questions, and the limit is {MAX_QUESTIONS}.")
    choose_questions([each.name for each in found], list(config.per_question))
    if config.positive is not None and all(each.listed_in for each in found):
        raise ManyviewsError(
            "--positive does not apply, since each listed label is a question. --question picks among them."
        )


def find_questions(columns: LabelColumns, config: DataConfig) -> tuple[list[Answered], dict[str, str]]:
    """The questions that the config picks, and why any of them is left out."""
    found = [each for name, column in columns.items() for each in _questions_in(name, column, config)]
    found = _with_distinct_names(found)
    _check_settings(columns, found, config)
    found = [found[place] for place in choose_questions([each.name for each in found], config.questions)]
    answered, left_out = [], {}
    for name, answers, listed_in in found:
        settings = config.for_question(name)
        with naming_question(name, len(found) > 1):
            if len(found) > 1 and has_one_label_in_use(answers, settings.missing_labels):
                left_out[tidy(name)] = TOO_RARE
                continue
            labels = find_labels(answers, None if listed_in else settings.positive, settings.missing_labels)
            label = label_indices(answers, labels, settings.missing_labels)
        answered.append(Answered(Asked(tidy(name), labels, listed_in), label))
    if not answered:
        raise ManyviewsError(f"Each of the questions {listing(left_out)} has only one label in use.")
    return answered, left_out


def _listed_answers(column: pl.Series, config: DataConfig) -> tuple[dict[str, pl.Series], pl.Series]:
    """The answers by the label's key, and those for a label that no cell lists."""
    lists = as_lists(column, config.label_separator, config.missing_labels)
    by_key = {label_key(label): answers for label, answers in answers_by_label(lists).items()}
    return by_key, (0 * lists.list.len()).cast(pl.Int8)


def _plain_answers(column: pl.Series, config: DataConfig) -> pl.Series:
    lists = label_lists(column, None, config.missing_labels)
    return column if lists is None or (lists.list.len() > 1).any() else lists.list.first()


def match_questions(columns: LabelColumns, wanted: Sequence[Asked], config: DataConfig) -> list[Answered]:
    """The answers to a trained model's questions. A question that the table lacks is passed over.

    A listed label may have a column of its own, as in the sheet that `sample` writes.
    """
    names, listed, answered = list(columns), {}, []
    # A sole column can have any name, if it can only be meant for one question or one list.
    is_plain = len(columns) == len({asked.listed_in or asked.name for asked in wanted}) == 1
    for asked in wanted:
        settings, own = config.for_question(asked.name), find_column(names, asked.name)
        source = own or find_column(names, asked.listed_in or asked.name) or (names[0] if is_plain else None)
        if source is None:
            continue
        if asked.listed_in and not own:
            if source not in listed:
                listed[source] = _listed_answers(columns[source], config)
            by_key, never = listed[source]
            as_listed = asked.name.removeprefix(f"{asked.listed_in}_")
            answers = by_key.get(label_key(asked.name), by_key.get(label_key(as_listed), never))
        else:
            answers = _plain_answers(columns[source], settings)
        with naming_question(asked.name, len(wanted) > 1):
            label = label_indices(answers, asked.labels, settings.missing_labels)
        if label.count() or len(wanted) == 1:
            answered.append(Answered(asked, label))
    if absent := [asked.name for asked in wanted if asked not in [each.asked for each in answered]]:
        if not answered:
            raise ManyviewsError(
                f"{listing(names)} hold no answer to {listing(absent)}. Check --label-column and --question."
            )
        log.warning("The data has no answer to %s", listing(absent))
    return answered
