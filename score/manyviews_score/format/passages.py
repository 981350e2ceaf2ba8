"""A long post is read as several passages: how it is cut, and how their scores become the post's."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from manyviews_score.arrays import Array, gather_runs, softmax, starts_of
from manyviews_score.format.manifest import Combination, Preprocessing

LEAST_PROBABILITY = 1e-30  # keeps a logarithm finite


@dataclass(frozen=True)
class Sequences:
    """Rows of token ids, end to end. The row of a post without text has length 0."""

    ids: Array
    lengths: Array

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Array:
        return starts_of(self.lengths)

    def take(self, rows: Array) -> "Sequences":
        lengths = self.lengths[rows]
        return Sequences(gather_runs(self.ids, self.starts[rows], lengths), lengths)

    def padded(self, rows: Array, width: int, pad_id: int) -> tuple[Array, Array]:
        """The rows as an int64 matrix, and its attention mask."""
        columns = np.arange(width)
        ids = self.ids.take(self.starts[rows, None] + columns, mode="clip").astype(np.int64)
        mask = columns < self.lengths[rows, None]
        ids[~mask] = pad_id
        return ids, mask.astype(np.int64)

    def to_lists(self) -> list[list[int]]:
        return [row.tolist() for row in self.rows()]

    def rows(self) -> list[Array]:
        return np.split(self.ids, self.starts[1:]) if len(self) else []


@dataclass(frozen=True)
class EncodedPosts:
    """Posts as token ids. Each has at least one passage, and an ordinary post has just one."""

    passages: Sequences
    counts: Array  # (posts,): how many passages each has
    truncated: Array  # (posts,)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def firsts(self) -> Array:
        """(posts,): the row of each one's first passage."""
        return starts_of(self.counts)

    @cached_property
    def post_of_passage(self) -> Array:
        return np.arange(len(self)).repeat(self.counts)

    @property
    def is_empty(self) -> Array:
        return self.passages.lengths[self.firsts] == 0

    @property
    def has_long_post(self) -> bool:
        return len(self.passages) > len(self)

    def sum(self, values: Array) -> Array:
        """From (passages, ...) to (posts, ...)."""
        return np.add.reduceat(values, self.firsts) if self.has_long_post else values

    def mean(self, values: Array) -> Array:
        """From (passages, ...) to (posts, ...)."""
        return _mean_per_post(values, self.counts) if self.has_long_post else values


def _mean_per_post(values: Array, counts: Array) -> Array:
    sums = np.add.reduceat(values, starts_of(counts))
    return sums / counts.astype(values.dtype).reshape(-1, *[1] * (values.ndim - 1))


class Cuts(NamedTuple):
    counts: Array  # (texts,): passages in each
    offsets: Array  # (passages,): tokens of the text before each
    lengths: Array  # (passages,)


def cut(text_lengths: Array, spec: Preprocessing) -> Cuts:
    """Where texts of these lengths in tokens are cut.

    Passages overlap, so that a phrase which one of them cuts short is whole in the next. The last one ends
    with the text, and so is as long as the others.
    """
    cutting = spec.cutting
    if cutting is None or not (text_lengths > cutting.whole_tokens).any():
        lengths = np.minimum(text_lengths, spec.text_room)
        return Cuts(np.ones_like(lengths), np.zeros_like(lengths), lengths)
    lengths = np.where(text_lengths > cutting.whole_tokens, cutting.passage_tokens, text_lengths)
    last_offsets = text_lengths - lengths
    counts = 1 + -(-last_offsets // cutting.stride)  # rounded up
    numbers = np.arange(counts.sum()) - starts_of(counts).repeat(counts)
    offsets = np.minimum(numbers * cutting.stride, last_offsets.repeat(counts))
    return Cuts(counts, offsets, lengths.repeat(counts))


def post_strangeness(of_passages: Array, posts: EncodedPosts) -> Array:
    """(posts,). A long post's sum is halved, since each of its tokens is in two passages."""
    return posts.sum(of_passages) / np.minimum(posts.counts, 2)


def penalised(probabilities: Array, counts: Array, penalty: float, usual_label: int) -> Array:
    """Raises the usual label's odds, since the strongest of more passages scores higher by chance."""
    weights = probabilities.copy()
    weights[..., usual_label] *= counts[:, None] ** penalty
    return weights / weights.sum(axis=-1, keepdims=True)


class Combined(NamedTuple):
    probabilities: Array  # (posts, perspectives, labels)
    strongest: Array  # (posts,): the number within each of the passage that does most to flag it


def _highest_rows(values: Array, counts: Array) -> Array:
    """(posts,): the row of each one's passage with the highest value, and the first if tied."""
    return np.lexsort((-values, np.arange(len(counts)).repeat(counts)))[starts_of(counts)]


def _combine_long(passages: Array, counts: Array, combination: Combination, usual_label: int) -> Combined:
    if combination.method == "max":
        rows = _highest_rows(-passages[..., usual_label].mean(axis=1), counts)
        probabilities = penalised(passages[rows], counts, combination.penalty, usual_label)
    else:
        probabilities = softmax(_mean_per_post(np.log(np.maximum(passages, LEAST_PROBABILITY)), counts))
        # A passage may be sure of another label than the post's, and that does not explain the post.
        is_usual = np.arange(passages.shape[2]) == usual_label
        labels = np.where(is_usual, -1, probabilities.mean(axis=1)).argmax(axis=1).repeat(counts)
        rows = _highest_rows(passages[np.arange(len(passages)), :, labels].mean(axis=1), counts)
    return Combined(probabilities, rows - starts_of(counts))


def combine(passages: Array, counts: Array, combination: Combination | None, usual_label: int) -> Combined:
    """From probabilities shaped (passages, perspectives, labels), and how many passages each post has."""
    is_long, strongest = counts > 1, np.zeros_like(counts)
    if combination is None or not is_long.any():
        return Combined(passages, strongest)
    # An ordinary post's score is copied, so that not even rounding makes it depend on its neighbours.
    probabilities = passages.take(starts_of(counts), axis=0)
    of_long_posts = passages.compress(is_long.repeat(counts), axis=0)
    probabilities[is_long], strongest[is_long] = _combine_long(
        of_long_posts, counts[is_long], combination, usual_label
    )
    return Combined(probabilities, strongest)
