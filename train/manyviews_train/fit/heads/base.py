"""What every head type provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from manyviews_score.arrays import Array, softmax
from manyviews_train.config import HeadConfig
from manyviews_train.data.votes import one_hot
from manyviews_train.fit.metrics import auc
from manyviews_train.progress import track

Hyperparameters = dict[str, Any]
SMALL_GROUP = 100


@dataclass(frozen=True)
class Head(ABC):
    """All perspectives' classifiers as named float32 or int64 arrays."""

    kind: ClassVar[str]

    @abstractmethod
    def scores(self, features: Array) -> Array:
        """Uncalibrated logits shaped (posts, perspectives, labels)."""


@dataclass(frozen=True)
class Examples:
    """Features, and label weights (posts, perspectives, labels) that are all zero where unknown."""

    features: Array
    targets: Array

    def labelled(self) -> "Examples":
        rows = self.targets.any(axis=(1, 2))
        return self if rows.all() else Examples(self.features[rows], self.targets[rows])

    def pooled(self) -> "Examples":
        """One perspective that averages the others."""
        totals = self.targets.sum(axis=1, keepdims=True)
        return Examples(self.features, totals / np.maximum(totals.sum(axis=2, keepdims=True), 1e-9))

    def by_perspective(self, borrow: bool) -> Iterator[tuple[Array, Array, Array]]:
        """Rows, labels and weights for each perspective. A post comes once for each label that it got.

        With `borrow`, a small perspective is topped up with the pooled labels of posts that it did not judge.
        """
        pooled = self.pooled().targets[:, 0]
        pooled_labels = one_hot(pooled.argmax(axis=1), pooled.shape[1])
        for targets in self.targets.swapaxes(0, 1):
            judged = targets.any(axis=1)
            others = ~judged & pooled.any(axis=1)
            shortfall = max(0, SMALL_GROUP - judged.sum()) if borrow or not judged.any() else 0
            weight_of_others = min(1, shortfall / max(1, others.sum()))
            weights = targets + others[:, None] * weight_of_others * pooled_labels
            rows, labels = np.nonzero(weights)
            yield rows, labels, weights[rows, labels]


@dataclass(frozen=True)
class TrainTest:
    train: Examples
    test: Examples


class Learner(ABC):
    """Fits a type of head. `emphasis` weighs the features, and `ratings` makes the labels ordinal."""

    def __init__(
        self, config: HeadConfig, emphasis: Array | float = 1.0, ratings: Array | None = None
    ) -> None:
        self.config, self.emphasis, self.ratings = config, emphasis, ratings

    @abstractmethod
    def fit(self, examples: Examples, hyperparameters: Hyperparameters) -> Head: ...

    @abstractmethod
    def grid(self) -> list[Hyperparameters]:
        """Hyperparameters to try, the cheapest first."""

    def fit_each(self, training_sets: Sequence[Examples], hyperparameters: Hyperparameters) -> Sequence[Head]:
        return [
            self.fit(examples, hyperparameters)
            for examples in track(training_sets, "Fitting", len(training_sets))
        ]

    def choose(self, folds: Sequence[TrainTest]) -> Hyperparameters:
        """Search with one pooled head, which costs a fraction of a head per perspective."""

        def mean_auc(hyperparameters: Hyperparameters) -> float:
            areas = []
            for fold in folds[:2]:
                test = fold.test.pooled().labelled()
                scores = self.fit(fold.train.pooled(), hyperparameters).scores(test.features)[:, 0]
                areas.append(auc(test.targets[:, 0].argmax(axis=1), softmax(scores)) or 0.0)
            return float(np.mean(areas))

        return max(self.grid(), key=mean_auc)


def with_negative_class(scores: Array) -> Array:
    """Two classes need one score. The negative class's is fixed at zero."""
    return np.concatenate([np.zeros_like(scores), scores], axis=-1) if scores.shape[-1] == 1 else scores


def standardiser(features: Array, emphasis: Array | float = 1.0) -> tuple[Array, Array]:
    """Mean and scale. The scale has a floor, or rounding errors in a near-constant column would count."""
    spread = features.std(axis=0)
    return features.mean(axis=0), np.maximum(spread, max(0.1 * float(spread.mean()), 1e-6)) / emphasis


def rating_steps(ratings: Array) -> Array:
    """How a score on an ordinal scale enters each rating's logit: the adjacent-category model."""
    return ((ratings - ratings.mean()) / np.ptp(ratings) * 2).astype(np.float32)
