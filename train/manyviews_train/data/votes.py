"""Judgements as arrays, and the label that a set of votes gives a post."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import block_array
from scipy.sparse.csgraph import connected_components

from manyviews_score.arrays import Array

NO_LABEL = NO_GROUP = -1


def tally(row: Array, label: Array, weight: Array, rows: int, classes: int) -> Array:
    """Votes per row and label, rounded so that shares of a vote can tie."""
    cell = row.astype(np.int64) * classes + label
    return np.bincount(cell, weight, rows * classes).reshape(rows, classes).round(6)


def consensus(counts: Array, ordinal: bool) -> Array:
    """Along the last axis: the median rating, or the commonest label. NO_LABEL for a tie or for no votes."""
    if not ordinal:
        tied = (counts == counts.max(axis=-1, keepdims=True)).sum(axis=-1) > 1
        return np.where(tied, NO_LABEL, counts.argmax(axis=-1))
    running, total = counts.cumsum(axis=-1), counts.sum(axis=-1)
    half = total[..., None] / 2
    # Any rating between the two middle votes is a median, so take the one nearest to the mean.
    mean = np.rint(counts @ np.arange(counts.shape[-1]) / np.maximum(total, 1e-9)).astype(np.int64)
    lowest, highest = (running < half - 1e-4).sum(axis=-1), (running <= half + 1e-4).sum(axis=-1)
    return np.where(total > 0, mean.clip(lowest, highest), NO_LABEL)


def one_hot(labels: Array, classes: int) -> Array:
    """All zeros where there is no label."""
    return (labels[..., None] == np.arange(classes)).astype(np.float32)


class Cells(NamedTuple):
    """The votes of each pair of a post and a perspective that has any, in the order of the posts."""

    post: Array
    perspective: Array
    counts: Array  # (cells, labels)

    def dense(self, posts: Array, perspectives: int) -> Array:
        """Shaped (posts, perspectives, labels), for some of the posts."""
        place = np.full(1 + max(posts.max(), self.post.max()), -1)
        place[posts] = np.arange(len(posts))
        wanted = place[self.post] >= 0
        counts = np.zeros((len(posts), perspectives, self.counts.shape[1]), np.float32)
        counts[place[self.post[wanted]], self.perspective[wanted]] = self.counts[wanted]
        return counts

    def find(self, post: Array, perspective: Array) -> Array:
        """The index of each (post, perspective) pair, all of which must have a cell."""
        width = self.perspective.max(initial=0) + 1
        return np.searchsorted(
            self.post * width + self.perspective, post.astype(np.int64) * width + perspective
        )

    def by_perspective(self, perspectives: int) -> list[Array]:
        """For each perspective, the indices of its cells."""
        ends = np.cumsum(np.bincount(self.perspective, minlength=perspectives))
        return np.split(np.argsort(self.perspective, kind="stable"), ends[:-1])


def count_cells(judgements: pl.DataFrame, memberships: Array, classes: int) -> Cells:
    """`memberships` is shaped (judgements, traits), and holds a perspective's index or NO_GROUP."""
    row, trait = np.nonzero(memberships != NO_GROUP)
    post, label, weight = (judgements[name].to_numpy()[row] for name in ("post", "label", "weight"))
    width = max(1, memberships.max(initial=0) + 1)
    keys, cell = np.unique(post.astype(np.int64) * width + memberships[row, trait], return_inverse=True)
    return Cells(keys // width, keys % width, tally(cell, label, weight, len(keys), classes))


def linked_components(incidence: Any) -> Array:
    """(annotators,): a number for all whom a chain of posts links. `incidence` is (posts, annotators)."""
    bipartite = block_array([[None, incidence.T], [incidence, None]])  # annotators, then posts
    _, components = connected_components(bipartite, directed=False)
    return components[: incidence.shape[1]]
