"""Making posts that differ only in links, handles, spacing and the like into the same text.

The steps are data in the manifest, so a stored model keeps the cleaning that it was trained with. Their
patterns mean the same to Rust, Python and JavaScript: no flags, no look-around, and no classes like \\w.
"""

import html.entities
import re
from collections.abc import Callable, Sequence
from functools import cache, partial

import polars as pl

from manyviews_score.format.manifest import CleaningStep


def _any_case(word: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in word)


_OTHER_SPACE = "\t-\r\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_INVISIBLE = (
    "[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\ufdd0-\ufdef\ufe00-\ufe0f\ufeff\ufffe\uffff\U000e0000-\U000e01ef]"
)
_ENTITY = "&(?:#[0-9]{1,8}|#[xX][0-9A-Fa-f]{1,8}|[A-Za-z][A-Za-z0-9]{1,31});"
_ADDRESS = f"[^ {_OTHER_SPACE}、。，]*"
_WEB = f"{_any_case('http')}[sS]?://"
_NAME = "0-9A-Z_a-z\xc0-\u052f"
_OTHER_LINK = rf"[A-Za-z][A-Za-z0-9+]{{1,15}}://|mailto:|[wW]{{3}}\.[{_NAME}]|pic\.twitter\.com/"
_HANDLE = f"(?:@|/?u/)[{_NAME}]+(?:[-.@][{_NAME}]+)*"
_STEPS = [
    (_INVISIBLE, ""),
    *[(_ENTITY, None)] * 3,  # data dumps often escape entities more than once
    (_INVISIBLE, ""),
    (rf"\[([^\[\]]*)\]\((?:{_WEB}|www\.){_ADDRESS}\)", "$1"),
    # A web link may touch the word before it. Any other must not, or it would take "Awww.so" and more.
    (rf"[(<\[]?{_WEB}{_ADDRESS}", ""),
    (rf"(^|[^{_NAME}])[(<\[]?(?:{_OTHER_LINK}){_ADDRESS}", "$1"),
    (f"[ {_OTHER_SPACE}]{{2,}}|[{_OTHER_SPACE}]", " "),
    ("(^| )(?:> ?)+", "$1"),  # Markdown's quoting
    ("^ | $", ""),
    (f"(^|[^{_NAME}]){_HANDLE}(?:[ ,]*{_HANDLE})*", "$1@user"),
    ("^(?:RT @user:? ?)+", ""),
    ("[‘’]", "'"),
    ("[“”]", '"'),
    ("…", "..."),
    (r"([^. ]) ?\.$", "$1"),  # a last full stop, but not an ellipsis
    (r"^\[(?:deleted|removed)\]$", ""),
]
_FEW_TEXTS, _FEW_CHARS = 64, 10_000
CLEANING = [CleaningStep(pattern=pattern, replacement=replacement) for pattern, replacement in _STEPS]


def _decoded(entity: str) -> str:
    return html.unescape(entity) if entity[1] == "#" else html.entities.html5.get(entity[1:], entity)


@cache
def _substitution(pattern: str, replacement: str | None) -> Callable[[str], str]:
    if replacement is None:
        return partial(re.compile(pattern).sub, lambda match: _decoded(match[0]))
    return partial(re.compile(pattern).sub, replacement.replace("$1", r"\g<1>"))


def clean_text(text: str, steps: Sequence[CleaningStep]) -> str:
    for step in steps:
        text = _substitution(step.pattern, step.replacement)(text)
    return text


def is_few(texts: pl.Series) -> bool:
    """Whether Python beats Polars, which is ten times as fast per post but takes milliseconds a call."""
    return len(texts) <= _FEW_TEXTS and sum(len(text or "") for text in texts.to_list()) <= _FEW_CHARS


def clean(texts: pl.Series, steps: Sequence[CleaningStep]) -> pl.Series:
    """clean_text() of each."""
    if is_few(texts):
        return pl.Series(texts.name, [text and clean_text(text, steps) for text in texts], pl.String)
    for step in steps:
        if step.replacement is not None:
            texts = texts.str.replace_all(step.pattern, step.replacement)
        elif found := texts.str.extract_all(step.pattern).explode().drop_nulls().unique().to_list():
            texts = texts.str.replace_many(found, list(map(_decoded, found)))
    return texts
