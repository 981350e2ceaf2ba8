"""Labels as people spell them, and what their names say about which is the positive one."""

import math
import re

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.names import name_key

Label = bool | int | float | str

_NEGATIVES = {"no", "not", "none"}
_PAIRS = {("0", "1"), ("n", "y"), ("neg", "pos"), ("negative", "positive")}
_NEGATION = re.compile(r"(?:not|non|no)[ -]?(.+)")
# In a pair such as "safe" and "not safe", the plain word may be the negative class, so none is guessed.
_HARMLESS = {
    "acceptable", "allowed", "appropriate", "benign", "civil", "clean", "compliant", "fine", "friendly",
    "good", "harmless", "maybe", "neutral", "normal", "ok", "okay", "polite", "respectful", "safe",
    "suitable", "valid",
}  # fmt: skip


def as_number(text: str) -> int | float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(number) if number.is_integer() else number


def label_key(value: object) -> str:
    """Equal for labels that differ only in case, spacing or how a number or boolean is written."""
    text = name_key(str(value))
    number = as_number(str(value)) if "_" not in str(value) else None
    return {"true": "1", "false": "0"}.get(text, text) if number is None else str(number)


def positive_keys(keys: list[str], named: Label | list[Label]) -> set[str]:
    """The label keys that --positive names, as one label, a list or comma-separated text."""
    if not isinstance(named, list):
        named = [named] if label_key(named) in keys else list(str(named).split(","))
    if unknown := [name for name in named if label_key(name) not in keys]:
        raise ManyviewsError(
            f"The positive class {listing(unknown)} is not one of the labels {listing(keys)}."
        )
    chosen = set(map(label_key, named))
    if not 0 < len(chosen) < len(keys):
        raise ManyviewsError(f"--positive must name some of the labels {listing(keys)}, but not all.")
    return chosen


def is_absence_of(negative: str, positive: str) -> bool:
    """Whether two label keys are such as "not ironic" and "ironic", or "none" and "hate"."""
    negated = _NEGATION.fullmatch(negative)
    opposed = negative in _NEGATIVES or (negated is not None and negated[1] == positive)
    return opposed and positive not in _NEGATIVES | _HARMLESS | {"0"}


def named_absence(keys: list[str]) -> int | None:
    """Of three or more label keys, the index of the one such as "none" or "neutral", if just one is."""
    negatives = [key for key in keys if key == "neither" or any(is_absence_of(key, other) for other in keys)]
    named = negatives or [key for key in keys if key in _HARMLESS - {"maybe"}]
    return keys.index(named[0]) if len(named) == 1 else None


def plain_positive(keys: list[str]) -> str:
    """The positive one of two label keys, where their names make it obvious. Otherwise it raises."""
    for negative, positive in (keys, keys[::-1]):
        if (negative, positive) in _PAIRS or is_absence_of(negative, positive):
            return positive
    raise ManyviewsError(f"Which of {listing(keys)} is the positive class? Name it with --positive.")
