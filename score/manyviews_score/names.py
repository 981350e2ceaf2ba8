"""Names as people type them."""

import re

MISSING_WORDS = "", "#n/a", "n/a", "na", "nan", "null"  # in lower case, as tools write an empty cell
# A terminal's escape sequences, then control characters and those that turn the direction of text.
_UNPRINTABLE = re.compile(
    "(?:\x1b\\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\\][^\x07\x1b]*(?:\x07|\x1b\\\\)"
    "|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


def printable(text: str) -> str:
    """Without anything that would command a terminal. Tabs and line breaks stay."""
    return _UNPRINTABLE.sub("", text)


def tidy(name: str) -> str:
    return " ".join(filter(None, map(printable, name.split())))


def name_key(name: str) -> str:
    """The form in which names that differ only in case or spacing are equal."""
    return tidy(name.replace("_", " ")).casefold()
