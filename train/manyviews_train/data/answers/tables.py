"""Several tables of annotations as one, with a row per judgement and a column of labels per question."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from manyviews_score.answers.samples.weights import is_sample
from manyviews_score.errors import ManyviewsError
from manyviews_score.io.columns import find_column, literal_name, require_column, with_literal_names
from manyviews_score.io.nested import frame_with_nested
from manyviews_score.io.sources import wrap_file_errors
from manyviews_score.io.writers import without_apostrophes
from manyviews_score.names import name_key
from manyviews_train.config import DataConfig
from manyviews_train.data.annotators import names_a_person
from manyviews_train.data.answers.multi_label import has_several_in_a_cell, label_lists
from manyviews_train.data.answers.questions import QuestionSpec
from manyviews_train.data.files import Tables, stack, warn_of_absent
from manyviews_train.data.layouts import to_long_format
from manyviews_train.data.layouts.base import Answers, as_answer, post_names
from manyviews_train.data.traits import possible_columns

_LABEL_ADVICE = (
    "Name it with --label-column, once for each question, or use --label-columns for a column per annotator, "
    "--count-columns for vote counts per class, or --judgements for a list per post."
)


class Combined(NamedTuple):
    table: pl.DataFrame
    table_numbers: pl.Series  # for each row, the place of the table that it came from
    label_columns: dict[str, str]  # by the name of the question, or of the list of labels
    from_exports: set[str]  # those of the names that a tool's export gives


def _check_box_columns(answers: Collection[Answers], known: Sequence[QuestionSpec]) -> set[str]:
    """Those of the exports' columns that a trained model or any of the tables shows to be multi-label."""
    known_lists, columns = {name_key(each.listed_in) for each in known if each.listed_in}, set()
    for each in answers:
        for question, column in each.questions.items() if each.blank_is_unticked else ():
            lists = label_lists(each.table[literal_name(column)], None, [])
            if name_key(question) in known_lists or (lists is not None and has_several_in_a_cell(lists)):
                columns.add(column)
    return columns


def _with_empty_lists(answers: Answers, config: DataConfig, check_boxes: Collection[str]) -> pl.DataFrame:
    """Fills the blanks that mean an empty list, before stacking adds blanks that mean no answer."""
    table = answers.table
    fillers = {name: "" for name in config.label_names if config.for_question(name).label_separator}
    if answers.blank_is_unticked:
        fillers |= dict.fromkeys(check_boxes, "[]")
    for name, filler in fillers.items():
        if (column := find_column(table.columns, name)) and table[column].dtype == pl.String:
            table = table.with_columns(table[column].fill_null(filler))
    return table


def _as_judgements(name: str, table: pl.DataFrame, config: DataConfig, slices: Sequence[str]) -> Answers:
    if table.is_empty():
        raise ManyviewsError(f"{name} has no rows.")
    paths = [*post_names(config), *config.label_names, config.judgements or "", *config.by, *slices]
    with wrap_file_errors(name):
        answers = to_long_format(frame_with_nested(with_literal_names(table), paths), config)
    table = with_literal_names(answers.table)  # again, since a layout may name columns after questions
    if is_sample(table):  # undo the formula escaping that `sample` applied for spreadsheets
        table = table.with_columns(without_apostrophes(each) for each in table if each.dtype == pl.String)
    return answers._replace(table=table)


def _exports_questions(answers: Mapping[str, Answers]) -> dict[str, str]:
    """The question that tools' exports put in each column. They must agree."""
    first_in: dict[str, tuple[str, str]] = {}
    for name, each in answers.items():
        for question, column in each.questions.items():
            earlier, first_table = first_in.setdefault(column, (question, name))
            if name_key(earlier) != name_key(question):
                raise ManyviewsError(
                    f"{first_table} answers the question {earlier!r}, and {name} answers {question!r}. "
                    "Name both with --label-column, or if these are the same, give them one name."
                )
    return {column: question for column, (question, _) in first_in.items()}


def _label_columns(question_in: Mapping[str, str], config: DataConfig) -> dict[str, str]:
    """Those that --label-column names, unless an export of several questions was read whole."""
    columns = config.label_names if question_in.keys() <= set(config.label_names) else list(question_in)
    names = [question_in.get(column, column) for column in columns]
    if len(set(map(name_key, names))) < len(names):
        raise ManyviewsError("The exports differ in their questions. Name each with --label-column.")
    return dict(zip(names, columns, strict=True))


def _with_lists_as_text(table: pl.DataFrame, label_columns: Sequence[str]) -> pl.DataFrame:
    """So that they can be stacked with those of a CSV file."""
    lists = (each for each in table if each.dtype == pl.List and find_column(label_columns, each.name))
    return table.with_columns(
        pl.Series(each.name, map(as_answer, each.to_list()), pl.String) for each in lists
    )


def _stacked(
    tables: Tables,
    label_columns: Sequence[str],
    config: DataConfig,
    slices: Sequence[str],
    check: Callable[[list[str]], object],
) -> pl.DataFrame:
    # Stacking fills an absent column with nulls, so check each table for the required ones first.
    for name, table in tables.items():
        with wrap_file_errors(name):
            check(table.columns)
            if not any(find_column(table.columns, column) for column in label_columns):
                require_column(table.columns, label_columns[0], _LABEL_ADVICE)
    people = [name for table in tables.values() for name in table.columns if names_a_person(name)]
    _, context, _, annotator = post_names(config)
    warn_of_absent(
        tables, [*label_columns, context, annotator, *people, *possible_columns([*config.by, *slices])]
    )
    return stack({name: _with_lists_as_text(table, label_columns) for name, table in tables.items()})


def combine_tables(
    tables: Tables,
    config: DataConfig,
    slices: Sequence[str],
    known: Sequence[QuestionSpec],
    check: Callable[[list[str]], object],
) -> Combined:
    """`known` has a trained model's questions, for a test set. `check` raises if a table lacks a column."""
    answers = {name: _as_judgements(name, table, config, slices) for name, table in tables.items()}
    question_in = _exports_questions(answers)
    wanted = _label_columns(question_in, config)
    check_boxes = _check_box_columns(answers.values(), known)
    long_tables = {name: _with_empty_lists(each, config, check_boxes) for name, each in answers.items()}
    table, *others = long_tables.values()
    if others:
        table = _stacked(long_tables, list(wanted.values()), config, slices, check)
    check(table.columns)
    if known:  # a test set may answer only some of the questions
        wanted = {
            name: column for name, column in wanted.items() if find_column(table.columns, column)
        } or wanted
    row_counts = list(map(len, long_tables.values()))
    return Combined(
        table=table,
        table_numbers=pl.Series(np.repeat(np.arange(len(row_counts)), row_counts)),
        label_columns={
            name: require_column(table.columns, column, _LABEL_ADVICE) for name, column in wanted.items()
        },
        from_exports=set(question_in.values()),
    )
