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
    cells,
    first_cell,
    one_row_each,
)
from manyviews_train.data.traits import possible_columns

_UNFINISHED = "draft", "discarded", "rejected", "cancelled"


def _objects(cell: Any) -> list[Judgement]:
    """From a list of objects or of labels, an object of parallel lists, or one from annotator to label."""
    if isinstance(cell, dict) and any(isinstance(value, list) for value in cell.values()):
        lists = {name: value for name, value in cell.items() if isinstance(value, list)}
        if len(set(map(len, lists.values()))) > 1:
            raise ManyviewsError(f"A post's lists of {listing(lists)} differ in length.")
        return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    if isinstance(cell, dict):
        return [{"annotator": person, "value": label} for person, label in cell.items() if label is not None]
    values = cell if isinstance(cell, list) else [] if cell is None else [cell]
    return [each if isinstance(each, dict) else {"value": each} for each in values]


def _people_column(table: pl.DataFrame, config: DataConfig) -> str | None:
    """A list of annotators that runs parallel to a list of labels."""
    names = filter(
        None, (find_column(table.columns, name) for name in (annotator_name(config), "annotators"))
    )
    return next((name for name in names if isinstance(first_cell(table[name]), list)), None)


def _holds_objects(column: pl.Series, field: str | None) -> bool:
    first = first_cell(column)
    sample = first[0] if isinstance(first, list) else first
    listed = isinstance(first, list) or (isinstance(first, dict) and isinstance(first.get(field), list))
    return (
        listed
        and isinstance(sample, dict)
        and (field is None or find_column(list(sample), field) is not None)
    )


def _find_list(table: pl.DataFrame, config: DataConfig) -> str | None:
    if config.judgements:
        return require_column(table.columns, config.judgements, "Check --judgements.")
    if label := find_column(table.columns, config.label_column):
        is_list = isinstance(first_cell(table[label]), list)
        return (
            label
            if is_list and (_holds_objects(table[label], None) or _people_column(table, config))
            else None
        )
    root, field = root_column(table.columns, config.label_column), config.label_column.rpartition(".")[2]
    found = [column.name for column in table if root in (None, column.name) and _holds_objects(column, field)]
    if len(found) > 1:
        raise ManyviewsError(f"{listing(found)} each list judgements. Name one with --judgements.")
    return found[0] if found else None


def _named(fields: list[str], wanted: str, others: list[str]) -> str | None:
    return find_column(fields, wanted.rpartition(".")[2]) or next(iter(others), None)


def judgement_lists(table: pl.DataFrame, config: DataConfig) -> pl.DataFrame | None:
    if (column := _find_list(table, config)) is None:
        return None
    given = list(map(_objects, cells(table[column])))
    if (people := _people_column(table, config)) and people != column:
        for row, (own, who) in enumerate(zip(given, cells(table[people]), strict=True), 1):
            if len(own) != len(who or []):
                raise ManyviewsError(
                    f"Row {row} has {len(own)} of {column} and {len(who or [])} of {people}."
                )
            own[:] = [each | {"annotator": person} for each, person in zip(own, who or [], strict=True)]
    kept = [[each for each in own if each.get("status") not in _UNFINISHED] for own in given]
    announce(
        f"a list of judgements per post, in {column!r}",
        sum(map(len, given)) - sum(map(len, kept)),
        "unfinished",
    )
    fields = list(dict.fromkeys(name for own in kept for each in own for name in each))
    label = _named(fields, config.label_column, [name for name in fields if name == "value"])
    people_fields = [] if config.annotator_column else list(filter(names_a_person, fields))
    # Several stay columns, among which `infer_annotators` chooses.
    person = _named(fields, annotator_name(config), people_fields if len(people_fields) == 1 else [])
    roles = {config.label_column: label} if label else {}
    roles |= {annotator_name(config): person} if person else {}
    # A field replaces the post's column of its name only if it describes the annotator.
    of_annotators = [*possible_columns(config.by), *people_fields]
    taken = [name for name in table.columns if not find_column(of_annotators, name)]
    traits = [
        name
        for name in fields
        if not find_column([*taken, "id", *roles], name) and name not in roles.values()
    ]
    judgements = [
        [{n: each.get(n) for n in traits} | {n: each.get(own) for n, own in roles.items()} for each in own]
        for own in kept
    ]
    words = [each for each in table if is_words(each)]
    if config.text_column == "text" and len(words) == 1 and not find_column(table.columns, "text"):
        table = table.with_columns(text=as_text(words[0]))
    return one_row_each(table.drop(column), judgements)
