"""One thing that annotators were asked, and their answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing
from manyviews_score.format.labels import Label, label_key
from manyviews_score.format.manifest import Perspective, default_usual_label
from manyviews_train.data.votes import NO_LABEL, Cells, consensus, count_cells, one_hot, tally

MAX_CELLS = 200_000_000  # posts x perspectives x classes, where each perspective has its own targets
_INTRACLASS_CORRELATION = 0.3  # the usual correlation between two judgements of one post


@dataclass(frozen=True)
class Question:
    """Its memory grows with the judgements, and not with posts x perspectives.

    Posts are numbered as in the dataset, so some may have no judgement of this question.
    """

    name: str
    labels: list[Label]
    ordinal: bool  # whether the labels are ordered ratings
    judgements: pl.DataFrame  # post, label, annotator, validation, weight
    memberships: Array  # (judgements, traits): a perspective's index, or NO_GROUP
    by_majority: bool  # whether a perspective's label for a post is its members' consensus
    post_count: int
    personal: Array  # (perspectives,): whether it is a single annotator's
    perspectives: list[Perspective]

    @property
    def perspective_count(self) -> int:
        return len(self.personal)

    def usual_label(self, named: Label | None) -> int:
        """The index of the label that flags nothing. `named` is --usual-label."""
        if named is None:
            return default_usual_label(self.labels, self.perspectives)
        if len(self.labels) == 2:
            raise ManyviewsError("--usual-label is for three or more labels. Of two, --positive settles it.")
        keys = list(map(label_key, self.labels))
        if label_key(named) not in keys:
            raise ManyviewsError(f"--usual-label {named} is not one of the labels {listing(self.labels)}.")
        return keys.index(label_key(named))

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
    def is_judged(self) -> Array:
        """(posts,)."""
        return np.asarray(self.counts.any(axis=1))

    @cached_property
    def posts_per_label(self) -> Array:
        """(labels,): the posts whose consensus it is."""
        return np.bincount(self.consensus[self.consensus != NO_LABEL], minlength=len(self.labels))

    @property
    def is_minority(self) -> Array:
        """(posts,): whether its consensus is another label than the commonest."""
        return ~np.isin(self.consensus, [NO_LABEL, int(self.posts_per_label.argmax())])

    @cached_property
    def cells(self) -> Cells:
        """Each perspective's votes on the posts that it judged."""
        cells = count_cells(self.judgements, self.memberships, len(self.labels))
        if not self.by_majority:
            return cells
        majority = consensus(cells.counts, self.ordinal)
        return cells._replace(counts=one_hot(majority, len(self.labels)))

    def pooled_targets(self) -> Array:
        """(posts, 1, labels): everyone's votes, scaled so that the mean judged post weighs 1.

        Votes on one post are correlated, so they are divided by Kish's design effect.
        """
        votes_per_post = self.counts.sum(axis=1, keepdims=True)
        design_effect = 1 + _INTRACLASS_CORRELATION * (votes_per_post - 1)
        effective_votes = self.counts / design_effect
        return (effective_votes / effective_votes[self.is_judged].sum(axis=1).mean())[:, None].astype(
            np.float32
        )

    def perspective_targets(self) -> Array:
        """(posts, perspectives, labels): each perspective's votes, all zero where it judged nothing."""
        if self.post_count * self.perspective_count * len(self.labels) > MAX_CELLS:
            raise ManyviewsError(f"Posts x perspectives x classes is past the limit of {MAX_CELLS:,}.")
        return self.cells.dense(np.arange(self.post_count), self.perspective_count)
