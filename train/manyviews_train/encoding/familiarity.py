"""Telling the posts that a model cannot read, from their token ids alone.

Each token has a strangeness, and a post's is the sum over its text. Text in the training language is mostly
whole, common words. Another language falls into short, rare pieces, or is in a script that training lacks.
So does a hashtag in any language, which is therefore not counted. A text in which most words are unknown to
the vocabulary is past the limit, however short it is.

A token's strangeness is a capped naive Bayes weight: the log of how much commoner its kind is in foreign text
than in the training posts. A kind is a shape and a band of frequency.
"""

import json
import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from tokenizers import decoders

from manyviews_score.arrays import Array
from manyviews_score.format.manifest import Preprocessing
from manyviews_score.format.passages import EncodedPosts, Sequences, post_strangeness
from manyviews_score.format.tokens import PostTokenizer

# Rows are a token's shape: a long word, a short word, a long or capitalised piece of a word, any other piece.
# Columns are how common it is in training: rare, seen, frequent.
_MOST_STRANGENESS = np.array([[-1.5, -3, -3], [1.5, 0, -2], [-0.5, -0.5, -1], [1.5, 1, 0]])
# The approximate share of each kind among the tokens of a foreign text.
_FOREIGN_SHARES = np.array([[0.04, 0.02, 0.01], [0.27, 0.15, 0.05], [0.04, 0.02, 0.01], [0.25, 0.2, 0.03]])
_LONG_WORD, _SHORT_WORD, _LONG_PIECE, _SHORT_PIECE = range(4)
_FOREIGN_SCRIPT_STRANGENESS = 3.0
_UNKNOWN_TOKEN_STRANGENESS = 1.0
_LONG = 5  # characters
_FEWEST_POSTS = 3  # a token in fewer counts as rare, so that a bundle does not reveal one post's words
_SEEN, _FREQUENT = 1e-4, 1e-3  # shares of the training tokens
_TRAINING_SCRIPT_SHARE = 0.015  # a script in fewer of the training posts is foreign
_LOWEST_LIMIT = 7.0
_FAMILIAR_SHARE = 0.98  # at least so many of the training posts stay within the limit
_STEP = 1 / 16  # sums of its multiples are exact in float32, so every runtime flags the same posts
_SYMBOLS = [chr(point) for point in (*range(0x2000, 0x2C00), *range(0x1F000, 0x1FB00))]
_NO_SCRIPT = ""


@dataclass(frozen=True)
class TokenTraits:
    """What the check knows of each token from the vocabulary alone. All are (vocabulary,) and float32."""

    unknownness: Array  # 1 for the unknown token, 0 for punctuation and spaces, and -1 for any other
    is_hash: Array  # `#`, and also `_`, which carries a hashtag on
    starts_word: Array  # punctuation does too

    @classmethod
    def none(cls, vocabulary: int) -> Self:
        """Under which no token is unknown or in a hashtag."""
        return cls(*np.zeros((3, vocabulary), np.float32))

    def in_hashtag(self, ids: Array) -> Array:
        """(tokens,), of sequences end to end. A hashtag is a `#` and the word that follows it."""
        is_hash = self.is_hash[ids] > 0
        follows_hash = np.append(False, is_hash[:-1])
        word = np.cumsum(is_hash | ((self.starts_word[ids] > 0) & ~follows_hash))
        return np.isin(word, word[is_hash])


class _CountedTokens(NamedTuple):
    """The tokens of some passages' texts, without markers, context or hashtags."""

    ids: Array  # (tokens,)
    passage: Array  # (tokens,)
    passages: int

    def sum(self, of_vocabulary: Array) -> Array:
        """From (vocabulary,) to (passages,)."""
        return np.bincount(self.passage, of_vocabulary[self.ids], self.passages)


@dataclass(frozen=True)
class Familiarity:
    strangeness: Array  # (vocabulary,)
    traits: TokenTraits
    limit: float  # a post with more strangeness is unfamiliar

    def of_passages(self, passages: Sequences, spec: Preprocessing) -> Array:
        """(passages,): the strangeness of each."""
        return self.of_tokens(_counted_tokens(passages, spec, self.traits))

    def of_tokens(self, tokens: _CountedTokens) -> Array:
        """(passages,): the strangeness of each."""
        summed = tokens.sum(self.strangeness)
        mostly_unknown = tokens.sum(self.traits.unknownness) > 0
        return np.where(mostly_unknown, np.maximum(summed, self.limit + 1), summed)

    def of(self, posts: EncodedPosts, spec: Preprocessing) -> Array:
        """(posts,): the strangeness of each."""
        return post_strangeness(self.of_passages(posts.passages, spec), posts)


def _counted_tokens(passages: Sequences, spec: Preprocessing, traits: TokenTraits) -> _CountedTokens:
    passage = np.repeat(np.arange(len(passages)), passages.lengths)
    end_markers_so_far = np.cumsum(passages.ids == spec.end_ids[0])
    before_first_end = end_markers_so_far == end_markers_so_far[passages.starts[passage]]
    in_text = before_first_end & ~np.isin(passages.ids, spec.start_ids)
    counted = in_text & ~traits.in_hashtag(passages.ids)
    return _CountedTokens(passages.ids[counted], passage[counted], len(passages))


def _spellings(definition: dict[str, Any]) -> list[str]:
    """Each token's text, with a space before it if it starts a word."""
    model = definition["model"]
    vocabulary = model["vocab"]
    if model["type"] == "Unigram":
        vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
    pieces = {number: piece for piece, number in vocabulary.items()}
    size = 1 + max(pieces) + len(definition["added_tokens"])  # an added token is spelt as nothing
    ordered = [pieces.get(number, "") for number in range(size)]
    if model["type"] == "WordPiece":
        prefix = model["continuing_subword_prefix"]
        return [piece.removeprefix(prefix) if piece.startswith(prefix) else f" {piece}" for piece in ordered]
    if "ByteLevel" in str(definition["pre_tokenizer"]):
        decode = decoders.ByteLevel().decode
        # Part of a character decodes to U+FFFD. The token's first byte is kept, as it hints at the script.
        return [decode([piece]).replace("\ufffd", "\ufffd" + piece.lstrip("Ġ")[:1]) for piece in ordered]
    return [piece.replace("▁", " ") for piece in ordered]


def _script(spelling: str) -> str:
    """Such as ASCII or CYRILLIC: the first word of the Unicode name of the first letter beyond ASCII."""
    if spelling.isascii():
        return "ASCII" if any(map(str.isalpha, spelling)) else _NO_SCRIPT
    if "\ufffd" in spelling:
        return spelling[spelling.index("\ufffd") :][:2]
    letters = [char for char in spelling if unicodedata.category(char)[0] in "LM" and not char.isascii()]
    return unicodedata.name(letters[0], "?").split()[0] if letters else _NO_SCRIPT


def _shape(spelling: str) -> int:
    is_long = len(spelling.strip()) >= _LONG
    if spelling.startswith(" "):
        return _LONG_WORD if is_long else _SHORT_WORD
    # A capitalised piece is often a post's first word, which has no space before it.
    return _LONG_PIECE if is_long or spelling[:1].isupper() else _SHORT_PIECE


def _traits(spellings: list[str], is_unknown: Array, spec: Preprocessing) -> TokenTraits:
    def holds(categories: str, spelling: str) -> bool:
        return any(unicodedata.category(char)[0] in categories for char in spelling)

    is_word = np.array([not spelling or holds("LMNS", spelling) for spelling in spellings])
    is_hash = np.array([spelling.strip() in ("#", "_") for spelling in spellings])
    continues_word = np.array([holds("LMN", each[:1]) or each[:1] == "\ufffd" for each in spellings])
    continues_word[spec.start_ids + spec.end_ids] = False
    unknownness = np.where(is_unknown, 1, -is_word.astype(int))
    return TokenTraits(*np.array([unknownness, is_hash, ~continues_word], np.float32))


def _describe_tokens(tokenizer: PostTokenizer) -> tuple[Array, Array, TokenTraits]:
    """Each token's script and its shape, which are (vocabulary,), and its traits."""
    definition = json.loads(tokenizer.definition)
    spellings = _spellings(definition)
    scripts = np.array(list(map(_script, spellings)))
    shapes = np.array(list(map(_shape, spellings)))
    # Emoji, punctuation and handles occur in every language, so their tokens belong to no script.
    symbols = [" " + symbol for symbol in _SYMBOLS if unicodedata.category(symbol)[0] in "PS"]
    neutral_ids, _ = tokenizer.tokenise(["@user @user", *symbols, *map(str.strip, symbols)])
    scripts[neutral_ids] = _NO_SCRIPT
    model = definition["model"]
    unknown_id = model["unk_id"] if model["type"] == "Unigram" else model["vocab"].get(model["unk_token"])
    is_unknown = np.zeros(len(spellings), bool)
    if unknown_id is not None:
        scripts[unknown_id] = _NO_SCRIPT
        is_unknown[unknown_id] = True
    return scripts, shapes, _traits(spellings, is_unknown, tokenizer.preprocessing)


def _kinds(shapes: Array, post_counts: Array, total: int) -> Array:
    """(vocabulary,): each token's index in the flattened (shapes, frequency bands) tables."""
    bands = np.digitize(post_counts / total, [_SEEN, _FREQUENT])
    bands[post_counts < _FEWEST_POSTS] = 0
    return np.ravel_multi_index((shapes, bands), _MOST_STRANGENESS.shape)


def _strangeness_by_kind(training_kinds: Array) -> Array:
    """(kinds,), from the kind of each token that the training posts have in one script."""
    counts = 1 + np.bincount(training_kinds, minlength=_FOREIGN_SHARES.size)  # Laplace's smoothing
    log_ratios = np.log(_FOREIGN_SHARES.ravel() * counts.sum() / counts)
    capped = np.minimum(_MOST_STRANGENESS.ravel(), log_ratios)
    return np.round(capped / _STEP) * _STEP


def fit_familiarity(tokenizer: PostTokenizer, texts: pl.Series) -> tuple[Familiarity, Array]:
    """The check, and (posts,): whether each text would be unfamiliar, had it been left out of the counts."""
    scripts, shapes, traits = _describe_tokens(tokenizer)
    vocabulary = len(scripts)
    encoded, spec = tokenizer.encode(texts), tokenizer.preprocessing
    tokens = _counted_tokens(encoded.passages, spec, traits)
    ids, post = tokens.ids, encoded.post_of_passage[tokens.passage]
    ids_once_per_post = np.unique(post * vocabulary + ids) % vocabulary
    post_counts = np.bincount(ids_once_per_post, minlength=vocabulary)  # the posts that have each token
    served_kinds = _kinds(shapes, post_counts, len(ids_once_per_post))
    # A training post's tokens all occur in training. Leaving the post out makes it look as a new one would.
    left_out_kinds = _kinds(shapes, post_counts - 1, len(ids_once_per_post))

    without_script = _UNKNOWN_TOKEN_STRANGENESS * (traits.unknownness > 0)
    served = np.where(scripts == _NO_SCRIPT, without_script, _FOREIGN_SCRIPT_STRANGENESS)
    left_out = served.copy()
    for script in set(scripts[post_counts > 0]) - {_NO_SCRIPT}:
        in_script = scripts == script  # (vocabulary,)
        occurrences = in_script[ids]  # (tokens,)
        if len(np.unique(post[occurrences])) >= _TRAINING_SCRIPT_SHARE * len(texts):
            by_kind = _strangeness_by_kind(left_out_kinds[ids[occurrences]])
            served[in_script] = by_kind[served_kinds[in_script]]
            left_out[in_script] = by_kind[left_out_kinds[in_script]]

    of_posts = post_strangeness(tokens.sum(left_out), encoded)
    limit = max(_LOWEST_LIMIT, float(np.quantile(of_posts, _FAMILIAR_SHARE, method="higher")))
    unfamiliar = post_strangeness(Familiarity(left_out, traits, limit).of_tokens(tokens), encoded) > limit
    return Familiarity(served.astype(np.float32), traits, limit), unfamiliar
