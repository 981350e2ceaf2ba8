"""One thing that annotators were asked, and their answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.labels import Label
from manyviews_train.data.votes import Cells, consensus, count_cells, one_hot, tally

MAX_CELLS = 200_000_000  # posts x perspectives x classes, where each perspective has its own targets
_INTRACLASS_CORRELATION = 0.3  # the usual correlation between two judgements of one post


@dataclass(frozen=True)
class Question:
    """Its memory grows with the judgements, and not with posts x perspectives."""

    name: str
    labels: list[Label]
    ordinal: bool  # whether the labels are ordered ratings
    judgements: pl.DataFrame  # post, label, annotator, validation, weight
    memberships: Array  # (judgements, traits): a perspective's index, or NO_GROUP
    by_majority: bool  # whether a perspective's label for a post is its members' consensus
    post_count: int
    perspective_count: int

    @property
    def ratings(self) -> Array | None:
        """(labels,): their numeric values, if they are ordered."""
        return np.array(self.labels, np.float32) if self.ordinal else None

    @cached_property
    def counts(self) -> Array:
        """(posts, labels): everyone's votes."""
        post, label, weight = (self.judgements[name].to_numpy() for name in ("post", "label", "weight"))
        return tally(post, label, weight, self.post_count, len(self.labels))

    @cached_property
    def consensus(self) -> Array:
        """(posts,): everyone's majority label or median rating, and NO_LABEL for a tie."""
        return consensus(self.counts, self.ordinal)

    @cached_property
    def cells(self) -> Cells:
        """Each perspective's votes on the posts that it judged."""
        cells = count_cells(self.judgements, self.memberships, len(self.labels))
        if not self.by_majority:
            return cells
        majority = consensus(cells.counts, self.ordinal)
        return cells._replace(counts=one_hot(majority, len(self.labels)))

    def pooled_targets(self) -> Array:
        """(posts, 1, labels): everyone's votes, scaled so that the mean post weighs 1.

        Votes on one post are correlated, so they are divided by Kish's design effect.
        """
        votes_per_post = self.counts.sum(axis=1, keepdims=True)
        design_effect = 1 + _INTRACLASS_CORRELATION * (votes_per_post - 1)
        effective_votes = self.counts / design_effect
        return (effective_votes / effective_votes.sum(axis=1).mean())[:, None].astype(np.float32)

    def perspective_targets(self) -> Array:
        """(posts, perspectives, labels): each perspective's votes, all zero where it judged nothing."""
        if self.post_count * self.perspective_count * len(self.labels) > MAX_CELLS:
            raise ManyviewsError(f"Posts x perspectives x classes is past the limit of {MAX_CELLS:,}.")
        return self.cells.dense(np.arange(self.post_count), self.perspective_count)
