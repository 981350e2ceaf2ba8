"""Why a post was flagged: the words without which its score falls most (leave-one-out, or occlusion)."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
import pyarrow as pa

from manyviews_score.arrays import Array
from manyviews_score.format.cleaning import EMOJI, UNSPACED, clean_text
from manyviews_score.format.manifest import Decision
from manyviews_score.format.offsets import clean_with_offsets
from manyviews_score.format.passages import Sequences, cut
from manyviews_score.format.tokens import PostTokenizer

EVIDENCE = "evidence"
_WORD_FIELDS = pl.Schema({"text": pl.String, "start": pl.Int64, "end": pl.Int64, "effect": pl.Float32})
EVIDENCE_TYPE = pl.List(pl.Struct(_WORD_FIELDS))
_MOST_WORDS = 3
_LEAST_EFFECT = 0.05  # as a share of the strongest word's
_POSTS_AT_ONCE = 128
_MOST_CHARS = 2_000_000  # before cleaning: far past what any model reads, and a bound on memory
_MOST_OVERHANG = 20  # characters of a word beyond a passage's edge, which take room from the passage's own

_PUNCTUATION = "!-/:-@\\[-^`{-~\xa1-\xbf\u2010-\u206f\u3000-\u303f"
_LETTERS = f"[^\\s{_PUNCTUATION}{EMOJI}{UNSPACED}]+"
_WORD = re.compile(
    f"[#@]?{_LETTERS}(?:[-'’*@$]+{_LETTERS})*"
    "|[\U0001f1e6-\U0001f1ff]{2}"  # a flag
    f"|([{EMOJI}][\U0001f3fb-\U0001f3ff]?)\\1*"  # with its skin tone, and its repeats
    f"|[{UNSPACED}]"  # each character counts as a word
    f"|[{_PUNCTUATION}]{{2,}}"
)
_STARTS_WORD = re.compile(f"[#@]|{_LETTERS}")


class Site(NamedTuple):
    """A post, and the number of its passage that did most to flag it."""

    text: str
    context: str | None
    passage: int


class Flag(NamedTuple):
    question: int  # its place among the explainer's
    label: int


class QuestionLike(Protocol):
    """What the explainer needs to know of a question."""

    decision: Decision
    usual_label: int


class Word(NamedTuple):
    text: str
    start: int
    end: int
    effect: float


class _Passage(NamedTuple):
    """The part of a cleaned text that is explained."""

    text: str
    words: list[tuple[int, int]]  # spans in `text`
    original_spans: list[tuple[int, int]]  # of the same words in the post

    def variants(self) -> list[str]:
        """The passage, and then the passage without each word in turn."""
        return [self.text, *(_joined(self.text[:start], self.text[end:]) for start, end in self.words)]


def _between_spaces(text: str, start: int, end: int) -> tuple[int, int]:
    """The range, widened to the nearest spaces."""
    next_space = text.find(" ", end)
    return text.rfind(" ", 0, start) + 1, len(text) if next_space < 0 else next_space


def _joined(before: str, after: str) -> str:
    """Closes the gap that a word left, without making one word of its neighbours."""
    return before.removesuffix(" ") + " " * bool(_STARTS_WORD.match(after)) + after


def _doubt(probability: Array, label: int, question: QuestionLike) -> Array:
    """One less the label's probability. It is summed from the other labels, so it does not round to zero.

    On a scale, the ratings beyond the label agree with it, and are left out.
    """
    labels = np.arange(probability.shape[1])
    if not question.decision.ordinal:
        return probability @ (labels != label)
    return probability @ (labels < label if label > question.usual_label else labels > label)


class Explainer:
    """`probability` scores rows of tokens, and gives (rows, labels) for each question."""

    def __init__(
        self,
        tokenizer: PostTokenizer,
        probability: Callable[[Sequences], list[Array]],
        questions: Sequence[QuestionLike],
    ) -> None:
        self._spec, self._probability = tokenizer.preprocessing, probability
        self._questions = questions
        self._tokenizer = tokenizer.changed(cleaning=[], cutting=None)  # for passages that are clean already

    def _char_range(self, text: str, passage: int) -> tuple[int, int]:
        """Where a passage lies in a cleaned text, by counting tokens: tokenizers 1 gives no offsets."""
        pieces = re.findall(r"\s*\S+", text[: self._spec.chars_read])
        distinct = list(set(pieces))
        tokens_in = dict(zip(distinct, self._tokenizer.tokenise(distinct)[1].tolist(), strict=True))
        token_ends = np.cumsum([0, *map(tokens_in.__getitem__, pieces)])
        char_ends = np.cumsum([0, *map(len, pieces)])
        _, offsets, lengths = cut(token_ends[-1:], self._spec)
        passage = min(passage, len(offsets) - 1)  # some tokenizers give a word alone another count
        token_range = offsets[passage], offsets[passage] + lengths[passage]
        start, end = np.interp(token_range, token_ends, char_ends)
        return int(start), min(int(end), int(start) + self._spec.max_chars)  # a variant is cut there

    def _passage(self, post: Site) -> _Passage:
        cleaned = clean_with_offsets(post.text[:_MOST_CHARS], self._spec.cleaning)
        if len(post.text) > _MOST_CHARS and len(cleaned.text) < self._spec.chars_read:
            return _Passage("", [], [])  # the passage may lie in the part that was cut off
        start, end = self._char_range(cleaned.text, post.passage)
        matches = _WORD.finditer(cleaned.text, *_between_spaces(cleaned.text, start, end))
        words = [match.span() for match in matches if match.end() > start and match.start() < end]
        del words[self._spec.text_room :]  # each costs a pass, and one unknown token can stand for many
        if words:  # a word on the edge is completed
            start -= min(max(start - words[0][0], 0), _MOST_OVERHANG)
            end += min(max(words[-1][1] - end, 0), _MOST_OVERHANG)
        return _Passage(
            cleaned.text[start:end],
            [(max(first - start, 0), last - start) for first, last in words],
            [(int(cleaned.spans[first, 0]), int(cleaned.spans[last - 1, 1])) for first, last in words],
        )

    def _strongest_words(self, post: Site, flag: Flag, passage: _Passage, probability: Array) -> list[Word]:
        question = self._questions[flag.question]
        # Without its only word a post has no score, so the effect is counted from the decision point.
        probability = np.where(np.isnan(probability), question.decision.point, probability)
        doubts = _doubt(probability, flag.label, question)
        effects, words = doubts[1:] - doubts[0], []
        for number in np.argsort(-effects, kind="stable")[:_MOST_WORDS]:
            if effects[number] > max(0, _LEAST_EFFECT * effects.max()):
                start, end = passage.original_spans[number]
                words.append(Word(post.text[start:end], start, end, float(effects[number])))
        return words

    def _score_variants(self, posts: Sequence[Site], passages: Sequence[_Passage]) -> list[list[Array]]:
        """By question and post, the probabilities of the passage's variants."""
        counts = [1 + len(passage.words) for passage in passages]
        texts = pl.Series([text for passage in passages for text in passage.variants()])
        contexts = pl.Series([clean_text(post.context or "", self._spec.cleaning) for post in posts])
        encoded = self._tokenizer.encode(texts, contexts.gather(np.arange(len(posts)).repeat(counts)))
        return [np.split(each, np.cumsum(counts)[:-1]) for each in self._probability(encoded.passages)]

    def explain(self, flagged: Iterable[tuple[Site, Flag]]) -> dict[tuple[Site, Flag], list[Word]]:
        """Each flag's evidence, strongest first. One pass serves all the flags of a passage."""
        flags_at, found = defaultdict[Site, set[Flag]](set), {}
        for post, flag in flagged:
            flags_at[post].add(flag)
        for posts in batched(flags_at, _POSTS_AT_ONCE):
            passages = list(map(self._passage, posts))
            scored = self._score_variants(posts, passages)
            for place, (post, passage) in enumerate(zip(posts, passages, strict=True)):
                for flag in flags_at[post]:
                    found[post, flag] = self._strongest_words(
                        post, flag, passage, scored[flag.question][place]
                    )
        return found


def evidence_column(name: str, found: list[list[Word]], rows: Array, posts: int) -> pl.Series:
    """What was found for these rising rows, and an empty list for every other post."""
    counts = np.zeros(posts + 1, np.int64)
    counts[rows + 1] = list(map(len, found))
    words = pl.DataFrame([word for each in found for word in each], _WORD_FIELDS, orient="row")
    return pl.Series(name, pa.LargeListArray.from_arrays(counts.cumsum(), words.to_struct().to_arrow()))


def evidence_as_json(column: pl.Series) -> pl.Series:
    """For a format whose cells are flat."""
    words = column.list.eval(pl.element().struct.json_encode()).list.join(",")
    return ("[" + words + "]").alias(column.name)
