"""Which classes a label column holds, and which of two is the positive one."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

import polars as pl

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.format.manifest import MAX_CLASSES, Label
from manyviews_score.io.columns import as_text
from manyviews_score.names import name_key

MIN_JUDGEMENTS_PER_LABEL = 3
_NEGATIVES = {"0", "no", "n", "not", "none", "neg", "negative"}
_NEGATION = re.compile(r"(?:not|non|no|un)[ -]?(.+)")


def _number(text: str) -> int | float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return None if not math.isfinite(number) else int(number) if number.is_integer() else number


def label_key(value: object) -> str:
    """Equal for labels that differ only in case, spacing or how a number or boolean is written."""
    text = name_key(str(value))
    number = _number(str(value)) if "_" not in str(value) else None
    return {"true": "1", "false": "0"}.get(text, text) if number is None else str(number)


def spellings(values: pl.Series, key: Callable[[str], str]) -> dict[str, str]:
    """Each key's commonest spelling."""
    counts = values.drop_nulls().rename("value").value_counts()
    counts = counts.sort("count", "value", descending=[True, False])
    chosen: dict[str, str] = {}
    for value in counts["value"]:
        chosen.setdefault(key(value), " ".join(value.split()))
    return chosen


def _positive_key(keys: list[str], named: Label | None) -> str:
    if named is not None:
        if label_key(named) not in keys:
            raise ManyviewsError(f"The positive class {named!r} is not one of the labels {listing(keys)}.")
        return label_key(named)
    for negative, positive in (keys, keys[::-1]):
        negated = _NEGATION.fullmatch(negative)
        plain = negative in _NEGATIVES and positive not in _NEGATIVES and (negative != "0" or positive == "1")
        if plain or (negated and negated[1] == positive):
            return positive
    raise ManyviewsError(f"Which of {listing(keys)} is the positive class? Name it with --positive.")


def find_labels(column: pl.Series, positive: Label | None, missing: Sequence[str]) -> list[Label]:
    """The classes in order, spelled as in the data. Of two, the positive one is last."""
    texts = as_text(column)
    if texts.n_unique() > 20 * MAX_CLASSES:
        texts = texts.unique(maintain_order=True).head(20 * MAX_CLASSES)  # enough to refuse on
    spelled = {k: v for k, v in spellings(texts, label_key).items() if k not in map(label_key, missing)}
    if not 2 <= len(spelled) <= MAX_CLASSES:
        raise ManyviewsError(
            f"Training needs 2 to {MAX_CLASSES} classes, and column {column.name!r} holds "
            f"{listing(spelled.values(), 5) or 'none'}. Check --label-column."
        )
    counts = Counter[str]()
    for text, count in texts.drop_nulls().rename("value").value_counts().iter_rows():
        counts[label_key(text)] += count
    if rare := [text for key, text in spelled.items() if counts[key] < MIN_JUDGEMENTS_PER_LABEL]:
        raise ManyviewsError(
            f"The label(s) {listing(rare)} occur fewer than {MIN_JUDGEMENTS_PER_LABEL} times. "
            "Correct them, or list them under `missing_labels` in a config."
        )
    numbers = {key: number for key, text in spelled.items() if (number := _number(text)) is not None}
    numeric = len(numbers) == len(spelled)
    keys = sorted(spelled, key=lambda key: (numbers[key] if numeric else 0, key))
    if len(keys) == 2:
        keys.sort(key=_positive_key(keys, positive).__eq__)
    elif positive is not None:
        raise ManyviewsError(f"--positive needs two classes, and the labels are {listing(spelled.values())}.")
    if column.dtype == pl.Boolean:
        return [key == "1" for key in keys]
    if numeric:
        whole = all(isinstance(number, int) for number in numbers.values())
        return [numbers[key] if whole else float(numbers[key]) for key in keys]
    return [spelled[key] for key in keys]


def label_indices(column: pl.Series, labels: Sequence[Label], missing: Sequence[str]) -> pl.Series:
    """Each row's class, or null where it has no label."""
    texts = as_text(column)
    known: dict[str, int | None] = dict.fromkeys(map(label_key, missing))
    known |= {label_key(label): index for index, label in enumerate(labels)}
    distinct = texts.drop_nulls().unique(maintain_order=True).to_list()
    if unknown := [text for text in distinct if label_key(text) not in known]:
        raise ManyviewsError(f"The label(s) {listing(unknown)} are not among the model's: {listing(labels)}.")
    indices = {text: known[label_key(text)] for text in distinct}
    return texts.replace_strict(indices, default=None, return_dtype=pl.Int64)
