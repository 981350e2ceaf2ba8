"""Turning an encoder's own tokenizer into the one that runs and bundles carry."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from manyviews_score.format.manifest import CleaningStep, Cutting, Preprocessing
from manyviews_score.format.tokens import PostTokenizer

_CHARS_PER_TOKEN = 16  # a text is cut to this many characters for each token, before it is tokenised
_MOST_CHARS = 250_000  # of a text that is read in passages: about 40,000 words
_WHOLE_SHARE = 0.99  # of the training posts, which are read in one piece if the encoder has room
_LEAST_PASSAGE_TOKENS = 24
_MEASURED_POSTS = 10_000
# Whitespace, control characters and marks on which tokenising word by word could differ.
_AWKWARD_TEXTS = [
    "It's  two   spaces,\ta tab \t and\n\n breaks \r\n here\u00a0 and \u2003 there .",
    "e\u0301 \u0301 \u200b \u200d x\x0b \x1c \x85 y \x00 \u2581 z\u2581 \ufeff a",
    "a \u3000 日本語 です 🙃 👩\u200d🔬 's 'll",
    "<s> </s><pad> [SEP] [CLS]x <mask> ΟΔΟΣ Σ İ 12 345 ... !!! a",
]


class Markers(NamedTuple):
    """The special tokens around a text and around its context. A family may have none."""

    start_ids: list[int]
    end_ids: list[int]
    context_start_ids: list[int]
    context_end_ids: list[int]
    context_type_id: Literal[0, 1] = 0


def _without_special_tokens(definition: dict[str, Any]) -> dict[str, Any]:
    """Make a literal `</s>` or `[SEP]` in a post plain text, in every tokenizer library."""
    model = definition["model"]
    special = {token["content"] for token in definition["added_tokens"] if token["special"]}
    if model["type"] == "Unigram":
        vocabulary = {piece for piece, _ in model["vocab"]}
        # Unigram would still match them in its vocabulary. Its input has no spaces, so a space prevents that.
        for entry in model["vocab"]:
            if entry[0] in special:
                entry[0] += " "
    else:
        vocabulary = set(model["vocab"])
    added = []
    for token in definition["added_tokens"]:
        if not token["special"]:
            added.append(token)
        elif token["content"] not in vocabulary:
            # Removing it would renumber the tokens after it, so it is respelt with Unicode non-characters.
            added.append(token | {"content": f"\U0010ffff{token['id']}\U0010fffe"})
    return definition | {"added_tokens": added, "post_processor": None, "truncation": None, "padding": None}


def _can_split_words(tokenizer: PostTokenizer, added_tokens: list[str]) -> bool:
    """Whether tokenising each word alone, which can be cached, gives the same ids as a whole text does."""
    # An added token may hold a space, or swallow the one beside it.
    probes = _AWKWARD_TEXTS + [f"a {token} b{token}c {token}{token}  d" for token in added_tokens]
    whole = tokenizer.tokenise(probes)
    by_word = tokenizer.tokenise_by_word(pl.Series(probes))
    return all(map(np.array_equal, whole, by_word))


def make_tokenizer(
    original: Tokenizer,
    markers: Markers,
    pad_id: int,
    max_tokens: int,
    context_tokens: int,
    cleaning: Sequence[CleaningStep],
) -> PostTokenizer:
    preprocessing = Preprocessing(
        **markers._asdict(),
        cleaning=list(cleaning),
        max_chars=_CHARS_PER_TOKEN * max_tokens,
        max_tokens=max_tokens,
        context_tokens=min(context_tokens, max_tokens),
        pad_id=pad_id,
        split_words=False,
    )
    definition = _without_special_tokens(json.loads(original.to_str()))
    # An accent typed as two code points must score as the same text typed with one.
    steps = [step for step in ({"type": "NFC"}, definition["normalizer"]) if step is not None]
    definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
    tokenizer = PostTokenizer(json.dumps(definition, ensure_ascii=False), preprocessing)
    split_words = _can_split_words(tokenizer, [token["content"] for token in definition["added_tokens"]])
    return tokenizer.changed(split_words=split_words)


def cutting_for(texts: pl.Series, tokenizer: PostTokenizer) -> Cutting:
    """Passages as long as the median of these texts, for any text that is longer than nearly all of them."""
    spec = tokenizer.preprocessing
    sample = texts.gather_every(1 + len(texts) // _MEASURED_POSTS)
    lengths = tokenizer.encode(sample).passages.lengths - len(spec.start_ids + spec.end_ids)
    median, longest_usual = np.quantile(lengths, [0.5, _WHOLE_SHARE], method="higher").tolist()
    passage_tokens = min(max(median, _LEAST_PASSAGE_TOKENS), spec.text_room)
    return Cutting(
        most_chars=_MOST_CHARS,
        whole_tokens=min(max(longest_usual, 2 * passage_tokens), spec.text_room),
        passage_tokens=passage_tokens,
        stride=(passage_tokens + 1) // 2,
    )
