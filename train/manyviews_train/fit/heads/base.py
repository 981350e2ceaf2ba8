"""What every head type provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from manyviews_score.arrays import Array, softmax
from manyviews_train.config import HeadConfig
from manyviews_train.data.votes import one_hot
from manyviews_train.fit.metrics import auc
from manyviews_train.progress import track

Choices = dict[str, Any]
SMALL_GROUP = 100


@dataclass(frozen=True)
class Head(ABC):
    """All perspectives' classifiers as named float32 or int64 arrays."""

    kind: ClassVar[str]

    @abstractmethod
    def scores(self, features: Array) -> Array:
        """Uncalibrated logits shaped (posts, perspectives, labels)."""


@dataclass(frozen=True)
class Problem:
    """Features, and label weights (posts, perspectives, labels) that are all zero where unknown."""

    features: Array
    targets: Array

    def labelled(self) -> "Problem":
        rows = self.targets.any(axis=(1, 2))
        return self if rows.all() else Problem(self.features[rows], self.targets[rows])

    def pooled(self) -> "Problem":
        """One perspective that averages the others."""
        totals = self.targets.sum(axis=1, keepdims=True)
        return Problem(self.features, totals / np.maximum(totals.sum(axis=2, keepdims=True), 1e-9))

    def by_perspective(self, borrow: bool) -> Iterator[tuple[Array, Array, Array]]:
        """Rows, labels and weights for each perspective. A post comes once for each label that it got.

        A small perspective is topped up with pooled labels.
        """
        pooled = self.pooled().targets[:, 0]
        for targets in self.targets.swapaxes(0, 1):
            own = targets.any(axis=1)
            others = ~own & pooled.any(axis=1)
            shortfall = max(0, SMALL_GROUP - own.sum()) if borrow or not own.any() else 0
            borrowed = others[:, None] * min(1, shortfall / max(1, others.sum()))
            weights = targets + borrowed * one_hot(pooled.argmax(axis=1), pooled.shape[1])
            rows, labels = np.nonzero(weights)
            yield rows, labels, weights[rows, labels]


@dataclass(frozen=True)
class Split:
    fit: Problem
    held: Problem


class Learner(ABC):
    def __init__(
        self, config: HeadConfig, emphasis: Array | float = 1.0, ratings: Array | None = None
    ) -> None:
        self.config, self.emphasis, self.ratings = config, emphasis, ratings

    @abstractmethod
    def fit(self, problem: Problem, choices: Choices) -> Head: ...

    @abstractmethod
    def grid(self) -> list[Choices]:
        """Hyperparameters to try, the cheapest first."""

    def fit_each(self, problems: Sequence[Problem], choices: Choices) -> Sequence[Head]:
        return [self.fit(problem, choices) for problem in track(problems, "Fitting", len(problems))]

    def choose(self, splits: Sequence[Split]) -> Choices:
        """Search with one pooled head, which costs a fraction of a head per perspective."""

        def merit(choices: Choices) -> float:
            merits = []
            for split in islice(splits, 2):
                held = split.held.pooled().labelled()
                scores = self.fit(split.fit.pooled(), choices).scores(held.features)[:, 0]
                merits.append(auc(held.targets[:, 0].argmax(axis=1), softmax(scores)) or 0.0)
            return float(np.mean(merits))

        return max(self.grid(), key=merit)


def with_negative_class(scores: Array) -> Array:
    """Two classes need one score. The negative class's is fixed at zero."""
    return np.concatenate([np.zeros_like(scores), scores], axis=-1) if scores.shape[-1] == 1 else scores


def standardiser(features: Array, emphasis: Array | float = 1.0) -> tuple[Array, Array]:
    """Mean and scale. A column that barely moves is not blown up, since rounding would then decide it."""
    spread = features.std(axis=0)
    return features.mean(axis=0), np.maximum(spread, max(0.1 * float(spread.mean()), 1e-6)) / emphasis


def rating_steps(ratings: Array) -> Array:
    """How a score on an ordinal scale enters each rating's logit: the adjacent-category model."""
    return ((ratings - ratings.mean()) / np.ptp(ratings) * 2).astype(np.float32)
