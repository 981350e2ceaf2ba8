"""Which classes a label column holds."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.format.labels import Label, as_number, label_key, plain_positive, positive_keys
from manyviews_score.format.manifest import MAX_CLASSES
from manyviews_score.io.columns import as_text
from manyviews_score.names import tidy

MIN_JUDGEMENTS_PER_LABEL = 3
_MAX_DISTINCT_CHECKED = 20 * MAX_CLASSES  # a column with more distinct values is certain to be refused
JOINERS = re.compile(r"[,;|+]| and ")
_BRACKETED_LIST = re.compile(r"[\[{(].*,.*[\]})]", re.DOTALL)


class Labels(NamedTuple):
    """The classes in order, spelled as in the data. Of two, the positive one is last."""

    names: list[Label]
    merged: list[list[Label]] | None = None  # per class, the data's labels that were merged into it

    @property
    def may_be_ratings(self) -> bool:
        return len(self.names) > 2 and not any(isinstance(name, str) for name in self.names)


def spellings(values: pl.Series, key: Callable[[str], str]) -> dict[str, str]:
    """Groups the values by `key`, and maps each key to its most frequent spelling."""
    counts = values.drop_nulls().rename("value").value_counts()
    counts = counts.sort("count", "value", descending=[True, False])
    chosen: dict[str, str] = {}
    for value in counts["value"]:
        chosen.setdefault(key(value), tidy(value))
    return chosen


def _multi_label_cells(column: pl.Series) -> list[Any]:
    """Examples of cells that hold several labels.

    Such a cell is a list, or text like "rude, ironic" whose every part also occurs alone or in another
    combination. That rule accepts a single label that merely contains a comma.
    """
    if column.dtype.is_nested() and (nested := column.drop_nulls().head(1).to_list()):
        return nested
    distinct = as_text(column).drop_nulls().unique(maintain_order=True).head(_MAX_DISTINCT_CHECKED)
    parts_of = {text: frozenset(map(label_key, JOINERS.split(text))) for text in distinct}
    combinations_with = Counter(chain(*set(parts_of.values())))

    def is_combination(parts: frozenset[str]) -> bool:
        if len(parts) < 2 or len(parts_of) > MAX_CLASSES:
            return False
        return all(combinations_with[part] > 1 and as_number(part) is None for part in parts)

    return [
        text
        for text, parts in parts_of.items()
        if _BRACKETED_LIST.fullmatch(text.strip()) or is_combination(parts)
    ]


def plain_labels(column: pl.Series) -> pl.Series:
    """The column as text. Cells that seem to hold several labels are refused."""
    if isinstance(column.dtype, pl.Struct):
        paths = listing(f"{column.name}.{field.name}" for field in column.dtype.fields)
        raise ManyviewsError(
            f"Column {column.name!r} holds objects. Name each field with --label-column: {paths}."
        )
    if examples := _multi_label_cells(column):
        raise ManyviewsError(
            f"Column {column.name!r} has multi-label cells, such as {listing(examples[:1])}. To make each "
            "label a question, name what holds them apart with --label-separator. If they are several "
            "people's labels, name the column with --judgements."
        )
    return as_text(column)


def _counts_by_key(texts: pl.Series) -> Counter[str]:
    counts = Counter[str]()
    for text, count in texts.drop_nulls().rename("value").value_counts().iter_rows():
        counts[label_key(text)] += count
    return counts


def has_one_label_in_use(column: pl.Series, missing: Sequence[str]) -> bool:
    """Whether every label but the commonest is too rare to be a class."""
    counts = _counts_by_key(plain_labels(column))
    in_use = sorted(count for key, count in counts.items() if key not in map(label_key, missing))
    return all(count < MIN_JUDGEMENTS_PER_LABEL for count in in_use[:-1])


def _check_not_typos(texts: pl.Series, spelled: dict[str, str]) -> None:
    counts = _counts_by_key(texts)
    if rare := [text for key, text in spelled.items() if counts[key] < MIN_JUDGEMENTS_PER_LABEL]:
        raise ManyviewsError(
            f"The label(s) {listing(rare)} occur fewer than {MIN_JUDGEMENTS_PER_LABEL} times. "
            "Correct them, or list them under `missing_labels` in a config."
        )


def _typed(spelled: dict[str, str], dtype: pl.DataType) -> dict[str, Label]:
    """Maps each key to its label, sorted. Labels are booleans or numbers if all can be, or else text."""
    numbers = {key: number for key, text in spelled.items() if (number := as_number(text)) is not None}
    if dtype == pl.Boolean:
        return {key: key == "1" for key in sorted(spelled)}
    if len(numbers) < len(spelled):
        return dict(sorted(spelled.items()))
    whole = all(isinstance(number, int) for number in numbers.values())
    return {
        key: numbers[key] if whole else float(numbers[key])
        for key in sorted(numbers, key=numbers.__getitem__)
    }


def find_labels(column: pl.Series, positive: Label | list[Label] | None, missing: Sequence[str]) -> Labels:
    """The column's classes. With more than two, `positive` merges them into the classes 0 and 1."""
    texts = plain_labels(column)
    if texts.n_unique() > _MAX_DISTINCT_CHECKED:
        texts = texts.unique(maintain_order=True).head(_MAX_DISTINCT_CHECKED)
    missing_keys = set(map(label_key, missing))
    spelled = {key: text for key, text in spellings(texts, label_key).items() if key not in missing_keys}
    if not 2 <= len(spelled) <= MAX_CLASSES:
        raise ManyviewsError(
            f"Training needs 2 to {MAX_CLASSES} classes, and column {column.name!r} holds "
            f"{listing(spelled.values(), 5) or 'none'}. Check --label-column."
        )
    _check_not_typos(texts, spelled)
    labels = _typed(spelled, column.dtype)
    if positive is None and len(labels) > 2:
        return Labels(list(labels.values()))
    chosen = {plain_positive(list(labels))} if positive is None else positive_keys(list(labels), positive)
    negatives = [label for key, label in labels.items() if key not in chosen]
    positives = [label for key, label in labels.items() if key in chosen]
    if len(labels) == 2:
        return Labels([*negatives, *positives])
    return Labels([0, 1], merged=[negatives, positives])


def label_indices(column: pl.Series, labels: Labels, missing: Sequence[str]) -> pl.Series:
    """Each row's class, or null where it has no label."""
    texts = plain_labels(column)
    accepted = labels.merged or [[name] for name in labels.names]
    known: dict[str, int | None] = dict.fromkeys(map(label_key, missing))
    known |= {label_key(label): index for index, members in enumerate(accepted) for label in members}
    distinct = texts.drop_nulls().unique(maintain_order=True).to_list()
    if unknown := [text for text in distinct if label_key(text) not in known]:
        raise ManyviewsError(
            f"The label(s) {listing(unknown)} are not among the model's: {listing(chain(*accepted))}."
        )
    indices = {text: known[label_key(text)] for text in distinct}
    return texts.replace_strict(indices, default=None, return_dtype=pl.Int64)
