"""All that a model is fitted on. It grows with the judgements, and not with posts x perspectives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.manifest import Label, Perspective
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.votes import Cells, consensus, count_cells, one_hot

MAX_CELLS = 200_000_000  # posts x perspectives x classes, where each perspective has labels of its own
_AGREEMENT = 0.3  # about how far two judgements of a post repeat each other


@dataclass(frozen=True)
class Dataset:
    annotations: Annotations
    perspectives: list[Perspective]
    memberships: Array  # (judgements, traits): a perspective's index, or NO_GROUP
    pseudonyms: dict[str, str]
    by_majority: bool  # whether a perspective's label for a post is its members' consensus
    ordinal: bool

    @property
    def posts(self) -> pl.DataFrame:
        return self.annotations.posts

    @property
    def labels(self) -> list[Label]:
        return self.annotations.labels.names

    @property
    def ratings(self) -> Array | None:
        return np.array(self.labels, np.float32) if self.ordinal else None

    @property
    def personal(self) -> Array:
        """Per perspective, whether it is one person's."""
        return np.array([each.trait in self.annotations.personal for each in self.perspectives])

    @property
    def has_split(self) -> bool:
        return self.annotations.judgements["validation"].null_count() == 0

    @cached_property
    def counts(self) -> Array:
        """(posts, labels): everyone's votes."""
        return self.annotations.label_counts()

    @cached_property
    def overall(self) -> Array:
        return consensus(self.counts, self.ordinal)

    @cached_property
    def cells(self) -> Cells:
        cells = count_cells(self.annotations.judgements, self.memberships, len(self.labels))
        if not self.by_majority:
            return cells
        return cells._replace(counts=one_hot(consensus(cells.counts, self.ordinal), len(self.labels)))

    def pooled_targets(self) -> Array:
        """(posts, 1, labels): everyone's votes, of which each further one on a post adds less."""
        totals = self.counts.sum(axis=1, keepdims=True)
        targets = self.counts / (1 + _AGREEMENT * (totals - 1))
        return (targets / targets.sum(axis=1).mean())[:, None].astype(np.float32)

    def own_targets(self) -> Array:
        """(posts, perspectives, labels)."""
        if len(self.posts) * len(self.perspectives) * len(self.labels) > MAX_CELLS:
            raise ManyviewsError(f"Posts x perspectives x classes is past the limit of {MAX_CELLS:,}.")
        return self.cells.dense(np.arange(len(self.posts)), len(self.perspectives))
