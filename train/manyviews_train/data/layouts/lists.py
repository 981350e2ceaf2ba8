"""A row per post, with a column that lists its judgements."""

from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.io.columns import as_text, find_column, is_words, require_column, root_column
from manyviews_train.config import DataConfig
from manyviews_train.data.annotators import names_a_person
from manyviews_train.data.layouts.base import (
    Judgement,
    annotator_name,
    announce,
    as_answer,
    cells,
    first_cell,
    one_row_each,
    sole_label_name,
)
from manyviews_train.data.traits import possible_columns

_UNFINISHED = "draft", "discarded", "rejected", "cancelled"


def _objects(cell: Any) -> list[Judgement]:
    """One post's judgements as a list of objects.

    The cell may be a list of objects, a list of labels, an object of parallel lists, or an object that maps
    annotators to labels.
    """
    if isinstance(cell, dict) and any(isinstance(value, list) for value in cell.values()):
        lists = {name: value for name, value in cell.items() if isinstance(value, list)}
        if len(set(map(len, lists.values()))) > 1:
            raise ManyviewsError(f"A post's lists of {listing(lists)} differ in length.")
        return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    if isinstance(cell, dict):
        return [{"annotator": person, "value": label} for person, label in cell.items() if label is not None]
    if cell is None:
        return []
    values = cell if isinstance(cell, list) else [cell]
    return [each if isinstance(each, dict) else {"value": each} for each in values]


def _people_column(table: pl.DataFrame, config: DataConfig) -> str | None:
    """The column, if any, whose lists of annotators run parallel to the lists of labels."""
    for wanted in (annotator_name(config), "annotators"):
        name = find_column(table.columns, wanted)
        if name and isinstance(first_cell(table[name]), list):
            return name
    return None


def _holds_objects(column: pl.Series, field: str | None) -> bool:
    """Whether the cells are lists of objects, or objects of parallel lists, that have this field."""
    cell = first_cell(column)
    if isinstance(cell, dict):
        return isinstance(cell.get(field), list)
    if not isinstance(cell, list) or not isinstance(cell[0], dict):
        return False
    return field is None or find_column(list(cell[0]), field) is not None


def _find_list(table: pl.DataFrame, config: DataConfig) -> str | None:
    """The column that lists each post's judgements, or None."""
    if config.judgements:
        return require_column(table.columns, config.judgements, "Check --judgements.")
    name = config.label_names[0]
    if label := find_column(table.columns, name):
        if not isinstance(first_cell(table[label]), list):
            return None
        # A bare list of labels could also be a multi-label cell, so that needs --judgements.
        return label if _holds_objects(table[label], None) or _people_column(table, config) else None
    root = root_column(table.columns, name)
    field = name.rpartition(".")[2]
    found = [column.name for column in table if root in (None, column.name) and _holds_objects(column, field)]
    if len(found) > 1:
        raise ManyviewsError(f"{listing(found)} each list judgements. Name one with --judgements.")
    return found[0] if found else None


def _find_field(fields: list[str], path: str) -> str | None:
    return find_column(fields, path.rpartition(".")[2])


def _read_lists(table: pl.DataFrame, column: str, config: DataConfig) -> list[list[Judgement]]:
    """Each row's judgements, with annotators from a parallel column if there is one."""
    lists = list(map(_objects, cells(table[column])))
    people_column = _people_column(table, config)
    if not people_column or people_column == column:
        return lists
    joined = []
    for row, (judgements, people) in enumerate(zip(lists, cells(table[people_column]), strict=True), 1):
        people = people or []
        if len(judgements) != len(people):
            raise ManyviewsError(
                f"Row {row} has {len(judgements)} of {column} and {len(people)} of {people_column}."
            )
        joined.append([each | {"annotator": person} for each, person in zip(judgements, people, strict=True)])
    return joined


def _fields_to_keep(fields: list[str], post_columns: list[str], config: DataConfig) -> dict[str, str]:
    """Maps each column to add to the field of a judgement that fills it."""
    roles = {name: field for name in config.label_names if (field := _find_field(fields, name))}
    if not roles and "value" in fields:
        roles[sole_label_name(config, "A list of bare labels")] = "value"

    people_fields = [] if config.annotator_column else list(filter(names_a_person, fields))
    if person := _find_field(fields, annotator_name(config)):
        roles[annotator_name(config)] = person
    elif len(people_fields) == 1:  # several become columns, and `infer_annotators` picks one
        roles[annotator_name(config)] = people_fields[0]

    # A field replaces the post's column of the same name only if it describes the annotator.
    of_annotators = [*possible_columns(config.by), *people_fields]
    reserved = [name for name in post_columns if not find_column(of_annotators, name)]
    reserved += ["id", *roles]
    traits = [name for name in fields if not find_column(reserved, name) and name not in roles.values()]
    return {name: name for name in traits} | roles


def judgement_lists(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame | None:
    column = _find_list(table, config)
    if column is None:
        return None
    lists = _read_lists(table, column, config)
    finished = [[each for each in of_post if each.get("status") not in _UNFINISHED] for of_post in lists]
    unfinished = sum(map(len, lists)) - sum(map(len, finished))
    announce(f"a list of judgements per post, in {column!r}", unfinished, "unfinished")

    fields = list(dict.fromkeys(name for of_post in finished for each in of_post for name in each))
    kept_fields = _fields_to_keep(fields, table.columns, config)

    def as_columns(judgement: Judgement) -> Judgement:
        row = {name: judgement.get(field) for name, field in kept_fields.items()}
        return row | {name: as_answer(row[name]) for name in config.label_names if name in row}

    word_lists = [each for each in table if is_words(each)]
    if config.text_column == "text" and len(word_lists) == 1 and not find_column(table.columns, "text"):
        table = table.with_columns(text=as_text(word_lists[0]))
    return one_row_each(table.drop(column), [list(map(as_columns, of_post)) for of_post in finished])
