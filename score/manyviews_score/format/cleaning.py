"""Making posts that differ only in markup, links, handles, spacing and the like into the same text.

The steps are data in the manifest, so a stored model keeps the cleaning that it was trained with. Their
patterns mean the same to Rust, Python and JavaScript: no flags, no look-around, and no classes like \\w.
"""

import html.entities
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import takewhile

import polars as pl

from manyviews_score.format.manifest import CleaningStep, Normalisation, Substitution


def _any_case(word: str) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", word)


def _any_of(names: str) -> str:
    return f"(?:{'|'.join(map(_any_case, names.split()))})"


def _html_tag(names: str) -> str:
    """A tag with one of these names. It needs a value or a known attribute, so `a <b and c> d` is text."""
    space, name = "[ \t\n\r]", "[-:A-Z_a-z][-.0-9:A-Z_a-z]*"
    value = f"""{space}*={space}*(?:"[^"]*"|'[^']*'|[^ \t\n\r"'<>]+)"""
    known = f"(?:{space}+{_any_of(_VALUELESS_ATTRIBUTES)})+"
    attributes = f"(?:{space}+{name})+{value}(?:{space}+{name}(?:{value})?)*|{known}"
    return f"</?{_any_of(names)}(?:{attributes})?{space}*/?>"


def _steps(*pairs: tuple[str, str | None]) -> list[CleaningStep]:
    return [Substitution(pattern=pattern, replacement=replacement) for pattern, replacement in pairs]


_BLANK_GLYPHS = "\u115f\u1160\u2800"  # Hangul fillers and blank Braille, which people type as spaces
_OTHER_SPACE = "\t-\r\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000" + _BLANK_GLYPHS
_INVISIBLE = (
    "[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\ufdd0-\ufdef\ufe00-\ufe0f\ufeff\ufffe\uffff\U000e0000-\U000e01ef]"
)
EMOJI = "\u2190-\u2bff\U0001f000-\U0001faff"  # with other pictorial symbols
BEYOND_ASCII = "[^\x00-\x7f]"  # all that normalising can change
_ENTITY = "&(?:#[0-9]{1,8}|#[xX][0-9A-Fa-f]{1,8}|[A-Za-z][A-Za-z0-9]{1,31});"
UNSPACED = "\u3040-\u9fff"  # Chinese and Japanese, which have no spaces between words
_ADDRESS = f"(?:[/=][{UNSPACED}]+|[^ {_OTHER_SPACE}、。{UNSPACED}{EMOJI}])*"
_ADDRESS_IN_BRACKETS = rf"(?:[^ {_OTHER_SPACE}()]|\([^ {_OTHER_SPACE}()]*\))*"
_WEB = f"{_any_case('http')}[sS]?://"
_MARKDOWN_LINK = rf'\[([^\[\]]*)\]\((?:{_WEB}|www\.){_ADDRESS_IN_BRACKETS}(?: "[^"\[]*")?\)'
_NAME = "0-9A-Z_a-z\xc0-\u052f"
_OTHER_LINK = rf"[A-Za-z][A-Za-z0-9+]{{1,15}}://|mailto:|[wW]{{3}}\.[{_NAME}]|pic\.twitter\.com/"
_HANDLE = f"(?:@|/?u/)[{_NAME}]+(?:[-.@][{_NAME}]+)*"
# Only HTML's own names, since people also write <sarcasm> and </s> and mean them.
_INLINE_TAGS = (
    "a abbr b bdi bdo big cite code del em font i ins kbd mark q ruby samp small span strike strong sub sup "
    "tg-emoji tg-spoiler time tt u var wbr"
)
_VALUELESS_ATTRIBUTES = "allowfullscreen autoplay checked controls disabled hidden loop muted open reversed"
_BLOCK_TAGS = (
    "article aside audio blockquote body br button caption center dd details div dl dt figcaption figure "
    "footer form h[1-6] head header hr html iframe img input label li link main meta nav o:p ol p path "
    "pre script section source style summary svg table tbody td tfoot th thead title tr ul video"
)
# A comment of several words stays, since a site that does not render HTML shows it.
_WORDLESS = (
    f"<!-- ?[-/0-9:A-Z_a-z]* ?-->|<!{_any_case('doctype')}[^<>]*>|<[?]xml [^<>]*>"
    "|<style[^<>]*>[^<{]*[{][^<]*</style>"
)
_BOLD = r"\*\*([^ *](?:[^*]*[^ *])?)\*\*"
_UP_TO_ALT = f"<{_any_case('img')} [^<>]*?{_any_case('alt')}="

_TAGS = _steps(
    # Some sites show emoji as images.
    (f'{_UP_TO_ALT}"([^"<>]*)"[^<>]*>?', " $1 "),
    (f"{_UP_TO_ALT}'([^'<>]*)'[^<>]*>?", " $1 "),
    (f"{_html_tag(_INLINE_TAGS)}|{_WORDLESS}", ""),
    (_html_tag(_BLOCK_TAGS), "\n"),
)
_LETTER_FORMS = [
    *_steps(
        (_INVISIBLE, ""),
        ("[‘’´]", "'"),  # before NFKC, which would make the accent a space and a combining mark
    ),
    Normalisation(normal_form="NFKC"),  # bold and full-width letters, ligatures, and an ellipsis
]
_ENTITIES = _steps(*[(_ENTITY, None)] * 3)  # data dumps often escape entities more than once
_MARKUP = _steps(
    ("[“”]", '"'),
    ("<s>([^<>]+)</s>", "$1"),
    # Discord: a mention, and then a custom emoji, a channel, a command or a time. Names stay and ids go.
    ("<@[!&]?[0-9A-Z]+>", " @user"),
    ("<a?(:[0-9A-Z_a-z~]+:)[0-9]+>", "$1"),
    ("<#[0-9]{6,}>", "#channel"),
    ("<(/[- 0-9_a-z]+):[0-9]{6,}>", "$1"),
    ("<t:-?[0-9]+(?::[A-Za-z])?>", ""),
    # Reddit's pictures, before BBCode takes their [img], and its spoilers.
    (r"!\[(?:gif|img)\]\([^ ()\[]*\)", ""),
    (">!([^<>]+)!<", "$1"),
    # BBCode. An image's address must not touch the next word.
    (rf"\[/?(?:b|i|u|spoiler|{_any_of('color size')})(?:=[^\[\]]*)?\]", ""),
    (r"\[[BIU]\]([^\[\]]*)\[/[BIU]\]", "$1"),  # only as a pair, since quotations have "[I]" for a word
    (rf"\[/?{_any_of('img quote url')}(?:=[^\[\]]*)?\]", " "),
    # Markdown. Asterisks also hide letters, as in f**k, and a model learns them as that.
    (r"(?:^|[ \n])\*\*\*([^ *]+)\*\*\*", " $1"),
    (f"(?:^|[ \n]){_BOLD}", " $1"),
    (rf"\({_BOLD}", "($1"),
    (f'"{_BOLD}"', '"$1"'),
    (r"\|\|([^|]+)\|\|", "$1"),
    (r"(?:^|\n)(?: ?[-*=_]){3,} ?\r?\n|\n-{3,}$|[-*=_~#]{12,}", "\n"),  # a rule
)
_LINKS = _steps(
    (rf"(?:^|[ \n])!{_MARKDOWN_LINK}", " $1"),  # a picture
    (_MARKDOWN_LINK, "$1"),
    (rf"<{_WEB}[^ <>|]*\|([^<>]*)>", "$1"),  # Slack's links
    # A web link may touch the word before it. Any other must not, or it would take "Awww.so" and more.
    (rf"[(<\[]?{_WEB}{_ADDRESS}", ""),
    (rf"(^|[^{_NAME}])[(<\[]?(?:{_OTHER_LINK}){_ADDRESS}", "$1"),
)
_QUOTED = "[^0-9.:;<=>_]"  # in ">50%" and ">:(" the sign is part of the text
_LAYOUT = _steps(
    # Markdown's quoting starts a line.
    (f"(?:^|[\n\r])[ \t]*>(?:[ {_OTHER_SPACE}]*>)*({_QUOTED}|$)", " $1"),
    (f"[ {_OTHER_SPACE}]{{2,}}|[{_OTHER_SPACE}]", " "),
    ("^ | $", ""),
    (f"(^|[^{_NAME}]){_HANDLE}(?:[ ,]*{_HANDLE})*", "$1@user"),
    (f"^(?:RT @user:? ?)+(?:> ?)+({_QUOTED})", "$1"),
    ("^(?:RT @user:? ?)+", ""),
    (r"([^. ]) ?\.$", "$1"),  # a last full stop, but not an ellipsis
    (r"^\[(?:deleted|removed)\]$", ""),
)
# Tags and letter forms come before entities, since a decoded quote would end an attribute, and again after
# them, since an entity may hide either.
CLEANING = [*_TAGS, *_LETTER_FORMS, *_ENTITIES, *_LETTER_FORMS, *_TAGS, *_MARKUP, *_LINKS, *_LAYOUT]
_FEW_TEXTS, _FEW_CHARS = 64, 10_000


def decode_entity(entity: str) -> str:
    return html.unescape(entity) if entity[1] == "#" else html.entities.html5.get(entity[1:], entity)


@cache
def _substitution(pattern: str, replacement: str | None) -> Callable[[str], str]:
    if replacement is None:
        return partial(re.compile(pattern).sub, lambda match: decode_entity(match[0]))
    return partial(re.compile(pattern).sub, replacement.replace("$1", r"\g<1>"))


def clean_text(text: str, steps: Sequence[CleaningStep]) -> str:
    for step in steps:
        if isinstance(step, Normalisation):
            text = unicodedata.normalize(step.normal_form, text)
        else:
            text = _substitution(step.pattern, step.replacement)(text)
    return text


def is_few(texts: pl.Series) -> bool:
    """Whether Python beats Polars, which is ten times as fast per post but takes milliseconds a call."""
    return len(texts) <= _FEW_TEXTS and sum(len(text or "") for text in texts.to_list()) <= _FEW_CHARS


def _clean_column(texts: pl.Series, steps: Sequence[CleaningStep]) -> pl.Series:
    for step in steps:
        if isinstance(step, Normalisation):
            texts = texts.str.normalize(step.normal_form)
        elif step.replacement is not None:
            texts = texts.str.replace_all(step.pattern, step.replacement)
        elif found := texts.str.extract_all(step.pattern).explode().drop_nulls().unique().to_list():
            texts = texts.str.replace_many(found, list(map(decode_entity, found)))
    return texts


def clean(texts: pl.Series, steps: Sequence[CleaningStep]) -> pl.Series:
    """clean_text() of each."""
    if is_few(texts):
        return pl.Series(texts.name, [text and clean_text(text, steps) for text in texts], pl.String)
    # Most posts match none of the steps before the layout's, which one search can tell.
    early = list(takewhile(lambda step: step not in _LAYOUT, steps))
    if early:
        patterns = (BEYOND_ASCII if isinstance(step, Normalisation) else step.pattern for step in early)
        rows = texts.str.contains("|".join(patterns)).arg_true()
        texts = texts.clone().scatter(rows, _clean_column(texts.gather(rows), early))
    return _clean_column(texts, steps[len(early) :])
