"""Cells that list labels: as lists, as JSON or Python text, or held apart by a separator."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from manyviews_score.errors import ManyviewsError, listing, log
from manyviews_score.format.labels import label_key, obvious_positive
from manyviews_score.format.manifest import MAX_QUESTIONS
from manyviews_score.io.columns import as_text, literal_name
from manyviews_train.data.labels import plain_labels, spellings

_LISTS = pl.List(pl.String)
_FEWEST_MULTI_LABEL_CELLS = 3
_MOST_FORGOTTEN = 0.05  # the share of empty lists that counts as skipped answers to one question
_QUOTED = r"""'[^'\\]*'|"[^"\\]*\""""
_ITEM = rf"{_QUOTED}|-?\d++(?:\.\d*+)?"
_GAP = r"(?:[\s,]++|(?=[\])}]))"
_PRINTED = re.compile(
    rf"\s*(?:\[\s*(?:(?:{_ITEM}){_GAP})*\]|[({{]\s*(?:(?:{_QUOTED}){_GAP})*[)}}]|set\(\))\s*"
)
_BRACKETED = r"(?s)^\s*(?:[\[({].*[\])}]|set\(\))\s*$"
_ONE_PAIR_OF_BRACKETS = re.compile(r"\s*[\[({][^\[\](){}]*[\])}]\s*")


def _written_list(text: str) -> list[str] | None:
    """JSON's, or a list, tuple, set or array as Python prints it, or Label Studio's object of choices."""
    if _PRINTED.fullmatch(text):
        return [item.strip(item[0]) if item[0] in "'\"" else item for item in re.findall(_ITEM, text)]
    value: Any = None
    with suppress(ValueError):
        value = json.loads(text)
    if isinstance(value, dict) and list(value) == ["choices"]:
        value = value["choices"]
    if not isinstance(value, list) or any(isinstance(each, list | dict) for each in value):
        return None
    return [each if isinstance(each, str) else json.dumps(each) for each in value if each is not None]


def _from_text(column: pl.Series, separator: str | None, missing: Sequence[str]) -> pl.Series | None:
    # With a separator, a blank cell is an empty list.
    missing_keys = set(map(label_key, missing)) - ({""} if separator else set())
    bracketed = column.filter(column.str.contains(_BRACKETED)).unique(maintain_order=True)
    candidates = [text for text in bracketed if label_key(text) not in missing_keys]
    written = {text: labels for text in candidates if (labels := _written_list(text)) is not None}
    if not written and not separator:
        return None
    for text in candidates:
        would_split = separator and separator in text and _ONE_PAIR_OF_BRACKETS.fullmatch(text)
        if text not in written and (written or would_split):
            raise ManyviewsError(
                f"The cell {listing([text])} of {column.name!r} is not a list of labels, such as "
                '["rude", "spam"]. For a field of an object, name its path with --label-column.'
            )
    if separator and (blank := (column.str.strip_chars() == "").sum()):
        log.info("In %r, %s blank cell(s) count as no to every label", column.name, f"{blank:,}")
    texts = [text for text in column.drop_nulls().unique() if label_key(text) not in missing_keys]
    lists = [written.get(text, text.split(separator) if separator else [text]) for text in texts]
    table = pl.DataFrame({"text": texts, "labels": lists}, {"text": pl.String, "labels": _LISTS})
    return column.to_frame("text").join(table, on="text", how="left", maintain_order="left")["labels"]


def label_lists(column: pl.Series, separator: str | None, missing: Sequence[str]) -> pl.Series | None:
    """Each cell as a list of labels, and null for no answer. None if the column holds no lists."""
    lists = None
    if isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested():
        lists = column.cast(_LISTS)
    elif not column.dtype.is_nested():
        lists = _from_text(as_text(column), separator, missing)
    if lists is None:
        return None
    label, missing_keys = pl.element().str.strip_chars(), set(map(label_key, missing))
    lists = lists.list.eval(label.filter(label != ""))
    placeholders = [each for each in lists.explode().drop_nulls().unique() if label_key(each) in missing_keys]
    kept = lists.list.eval(label.filter(~label.is_in(pl.Series(placeholders, dtype=pl.String).implode())))
    is_answered = (kept.list.len() > 0) | (lists.list.len() == 0)  # and so not placeholders alone
    return pl.select(pl.when(is_answered).then(kept).alias(column.name)).to_series()


def as_lists_of_one(column: pl.Series, missing: Sequence[str]) -> pl.Series:
    """For a column that is known to list labels, although each cell of it is a plain label."""
    texts = plain_labels(column)
    answered = [
        text for text in texts.drop_nulls().unique() if label_key(text) not in map(label_key, missing)
    ]
    return (
        pl.select(pl.when(texts.is_in(answered)).then(pl.concat_list(texts))).to_series().alias(column.name)
    )


def has_several_in_a_cell(lists: pl.Series) -> bool:
    """In more cells than slips would explain."""
    return bool((lists.list.len() > 1).sum() >= _FEWEST_MULTI_LABEL_CELLS)


def is_multi_label(lists: pl.Series) -> bool:
    """Otherwise the lists answer one question, and the few that are empty skip it."""
    labels = sorted(set(map(label_key, lists.explode().drop_nulls().unique())))
    is_yes_or_no = len(labels) == 2 and obvious_positive(labels) is not None
    is_often_empty = (lists.list.len() == 0).sum() > _MOST_FORGOTTEN * lists.count()
    if has_several_in_a_cell(lists) or (is_often_empty and not is_yes_or_no):
        return True
    if len(slips := lists.filter(lists.list.len() > 1)):
        raise ManyviewsError(
            f"Cells of {lists.name!r} have one label, apart from {listing(slips.to_list())}. That is too few "
            "to make the column multi-label: correct or remove them."
        )
    return False


def answers_by_label(lists: pl.Series) -> dict[str, pl.Series]:
    """For each label, 1 where a cell lists it, 0 where it does not, and null where there is no answer."""
    labels = lists.explode().drop_nulls()
    spelled = spellings(labels, label_key) if labels.n_unique() <= 20 * MAX_QUESTIONS else None
    if spelled is None or len(spelled) > MAX_QUESTIONS:
        raise ManyviewsError(
            f"Column {lists.name!r} lists more labels than the limit of {MAX_QUESTIONS} questions. "
            "Check --label-column and --label-separator."
        )
    keys = lists.list.eval(pl.element().replace({label: label_key(label) for label in labels.unique()}))
    if len(repeating := lists.filter(keys.list.n_unique() < keys.list.len())):
        raise ManyviewsError(
            f"Cells of {lists.name!r} repeat a label, as {listing(repeating.head(1).to_list())} does. If "
            "they are several people's labels, name the column with --judgements. If they are a 0 or 1 for "
            "each label, give each label a column, and name those with --label-column."
        )
    return {
        name: keys.list.contains(key).cast(pl.Int8).alias(literal_name(name))
        for key, name in sorted(spelled.items())
    }
