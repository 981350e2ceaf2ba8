"""The posts and targets that an estimator learns from: the dataset's, and then any of a teacher."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.question import Question
from manyviews_train.data.splits import Fold

_CHECK_EVERY = 12  # one unlabelled post in so many is kept back, to compare the student with its teacher


@dataclass(frozen=True)
class PseudoLabels:
    """A teacher's answers to one question, for unlabelled posts and then for copies of the labelled ones."""

    teacher_name: str
    posts: pl.DataFrame
    unlabelled_count: int
    label: Callable[[Fold], Array]  # (posts, outputs, labels), from a teacher blind to what the fold hides
    _by_fold: dict[Fold, Array] = field(default_factory=dict)

    @property
    def is_check(self) -> Array:
        """(posts,): whether it is kept back from training."""
        position = np.arange(1, len(self.posts) + 1)
        return (position <= self.unlabelled_count) & (position % _CHECK_EVERY == 0)

    def probabilities(self, fold: Fold) -> Array:
        if fold not in self._by_fold:
            probabilities = self.label(fold).astype(np.float32)
            # A post that the student was trained on, with any label, would be no fair test of it.
            copies = probabilities[self.unlabelled_count :]
            copies[np.resize(fold.hidden, len(copies))] = 0
            self._by_fold[fold] = probabilities
        return self._by_fold[fold]


@dataclass(frozen=True)
class TrainingSet:
    """One question's. Targets are label weights (posts, outputs, labels), all zero where there is none."""

    dataset: Dataset
    question: Question
    targets: Array  # of the dataset's posts alone
    is_pooled: bool  # one output for everyone's votes, rather than one per perspective
    pseudo_labels: PseudoLabels | None = None

    @property
    def posts(self) -> pl.DataFrame:
        if self.pseudo_labels is None:
            return self.dataset.posts
        return pl.concat([self.dataset.posts, self.pseudo_labels.posts])

    def _pseudo_targets(self, fold: Fold, checks: bool) -> Array:
        """The teacher's labels of the check posts, or of the others."""
        if self.pseudo_labels is None:
            return self.targets[:0]
        probabilities = self.pseudo_labels.probabilities(fold)
        if self.targets.shape[1] == 1:
            probabilities = probabilities.mean(axis=1, keepdims=True)
        return probabilities * (self.pseudo_labels.is_check == checks)[:, None, None]

    def train_targets(self, fold: Fold) -> Array:
        return np.concatenate([fold.train_targets(self.targets), self._pseudo_targets(fold, checks=False)])

    def test_targets(self, fold: Fold) -> Array:
        """The fold's held-out labels. A teacher's posts have none."""
        extra_posts = len(self.pseudo_labels.posts) if self.pseudo_labels else 0
        return np.pad(fold.test_targets(self.targets), [(0, extra_posts), (0, 0), (0, 0)])

    def check_targets(self, fold: Fold) -> Array:
        """The teacher's labels of the posts that are kept back."""
        return np.concatenate([np.zeros_like(self.targets), self._pseudo_targets(fold, checks=True)])
