"""Labels as people spell them, and what their names say about which is the positive one."""

import math
import re

from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.names import name_key

Label = bool | int | float | str

_NEGATIVES = {"no", "not", "none"}
_PAIRS = {("0", "1"), ("n", "y"), ("neg", "pos"), ("negative", "positive")}
_NEGATION = re.compile(r"(?:not|non|no)[ -]?(.+)")
_HARM = re.compile(r"\b(?:abus|harass|hate|insult|misogyn|obscen|offens|racis|sexis|threat|toxic)|bully|spam")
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


def named_labels(keys: list[str], named: Label | list[Label]) -> list[Label]:
    """--positive as a list. Text is split at commas, unless all of it is one of these label keys."""
    if isinstance(named, list):
        return named
    return [named] if label_key(named) in keys else list(str(named).split(","))


def positive_keys(keys: list[str], named: Label | list[Label]) -> set[str]:
    """The label keys that --positive names, as one label, a list or comma-separated text."""
    named = named_labels(keys, named)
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


def _is_negation(key: str, keys: list[str]) -> bool:
    """Such as "not hate", or "not ironic" beside "very ironic". "Not sure" and "not safe" are none."""
    negated = _NEGATION.fullmatch(key)
    if negated is None or negated[1] in _HARMLESS:
        return False
    return bool(_HARM.search(negated[1])) or any(
        f" {negated[1]} " in f" {other} " for other in keys if other != key
    )


def _is_harm(key: str, keys: list[str]) -> bool:
    return bool(_HARM.search(key)) and not _is_negation(key, keys)


def named_absence(keys: list[str]) -> int | None:
    """Of three or more label keys, the index of the one whose name says that it flags nothing, if any."""
    clearest_first = (
        [key for key in keys if _is_negation(key, keys)],
        [key for key in keys if key in _NEGATIVES | {"neither"}],
        [key for key in keys if key in _HARMLESS - {"maybe"}],
        [key for key in keys if not _is_harm(key, keys)],
    )
    named = next(filter(None, clearest_first), [])
    return keys.index(named[0]) if len(named) == 1 else None


def marks_absence(index: int, keys: list[str]) -> bool:
    """Whether the names show that this label is the others' absence, and not a middle between two sides."""
    if len(keys) == 2 and is_absence_of(keys[index], keys[1 - index]):
        return True
    is_harm = [_is_harm(key, keys) for key in keys]
    return _is_negation(keys[index], keys) or (any(is_harm) and not is_harm[index])


def obvious_positive(keys: list[str]) -> str | None:
    """The positive one of two label keys, where their names make it obvious."""
    for negative, positive in (keys, keys[::-1]):
        if (negative, positive) in _PAIRS or is_absence_of(negative, positive):
            return positive
    return None


def plain_positive(keys: list[str]) -> str:
    """`obvious_positive`, or an error."""
    if (positive := obvious_positive(keys)) is None:
        raise ManyviewsError(f"Which of {listing(keys)} is the positive class? Name it with --positive.")
    return positive
