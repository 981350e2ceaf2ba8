"""Cleaning that remembers where in the original text each character came from."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.format.cleaning import BEYOND_ASCII, decode_entity
from manyviews_score.format.manifest import CleaningStep, Normalisation


class CleanedText(NamedTuple):
    text: str
    spans: Array  # (characters, 2): each one's start and end in the original


class _Edit(NamedTuple):
    start: int
    end: int
    replacement: str


def _edits(text: str, step: CleaningStep) -> Iterator[_Edit]:
    """In order, and without what `$1` keeps."""
    if isinstance(step, Normalisation):
        # One character at a time. That leaves an accent beside its letter, and the tokenizer joins them.
        for match in re.finditer(BEYOND_ASCII, text):
            if (normal := unicodedata.normalize(step.normal_form, match[0])) != match[0]:
                yield _Edit(*match.span(), normal)
        return
    for match in re.finditer(step.pattern, text):
        if step.replacement is None:
            yield _Edit(*match.span(), decode_entity(match[0]))
        elif "$1" in step.replacement:
            before, after = step.replacement.split("$1")
            yield _Edit(match.start(), match.start(1), before)
            yield _Edit(match.end(1), match.end(), after)
        else:
            yield _Edit(*match.span(), step.replacement)


def _edited(old: CleanedText, edits: list[_Edit]) -> CleanedText:
    """Every character of a replacement gets the span of all that it replaces."""
    texts, spans, done = [], [], 0
    for start, end, replacement in edits:
        texts += [old.text[done:start], replacement]
        spans.append(old.spans[done:start])
        if replacement:
            spans.append(np.tile([old.spans[start, 0], old.spans[end - 1, 1]], (len(replacement), 1)))
        done = end
    return CleanedText("".join(texts) + old.text[done:], np.concatenate([*spans, old.spans[done:]]))


def clean_with_offsets(text: str, steps: Sequence[CleaningStep]) -> CleanedText:
    cleaned = CleanedText(text, np.arange(len(text))[:, None] + np.arange(2))
    for step in steps:
        if edits := list(_edits(cleaned.text, step)):
            cleaned = _edited(cleaned, edits)
    return cleaned
