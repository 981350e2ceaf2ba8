"""Knowledge distillation: any estimator also learns from posts that a slower model labels."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol

import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import log
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Fold, Split
from manyviews_train.fit.calibration import fit_platt
from manyviews_train.fit.estimators.base import Estimator, Fit
from manyviews_train.fit.estimators.training_set import PseudoLabels


class Teacher(Protocol):
    """A teacher that had seen the student's held-out labels would pass them on through similar posts."""

    name: str

    def fair_split(self, dataset: Dataset, split: Split) -> Split:
        """This split, or else one whose held-out labels the teacher can do without."""

    def label(self, posts: pl.DataFrame, dataset: Dataset, split: Split, fold: Fold) -> list[Array]:
        """Each question's (posts, outputs, labels) probabilities, blind to the labels that the fold hides."""


class FittedTeacher:
    """An estimator on a frozen encoder, which is fitted and calibrated anew inside each fold."""

    def __init__(self, estimator: Estimator) -> None:
        self.name, self._estimator = estimator.embedder.encoder.name, estimator

    def fair_split(self, dataset: Dataset, split: Split) -> Split:
        return split

    def label(self, posts: pl.DataFrame, dataset: Dataset, split: Split, fold: Fold) -> list[Array]:
        log.info("The teacher, %s, labels %s posts", self.name, f"{len(posts):,}")
        fits = self._estimator.fit(dataset, split.nested(fold))
        features, answers = self._estimator.embedder.features(posts, *fits[0].network.setting), []
        for fit in fits:
            rows = fit.split.test_sample()
            calibrators = fit_platt(fit.scores[rows], fit.training_set.targets[rows])
            answers.append(calibrators.apply(fit.network.scores(features)))
        return answers


@dataclass(frozen=True)
class Distilled:
    """Wraps an estimator, the student, and is fitted as one."""

    student: Estimator
    teacher: Teacher
    unlabelled: pl.DataFrame

    def fit(self, dataset: Dataset, split: Split) -> list[Fit]:
        split = self.teacher.fair_split(dataset, split)
        copies = min(self.student.relabelled_copies, len(self.unlabelled) // len(dataset.posts))
        posts = pl.concat([self.unlabelled, *[dataset.posts] * copies])
        label_all = cache(partial(self.teacher.label, posts, dataset, split))

        def label(question: int, fold: Fold) -> Array:
            return label_all(fold)[question]

        pseudo_labels = [
            PseudoLabels(self.teacher.name, posts, len(self.unlabelled), partial(label, number))
            for number in range(len(dataset.questions))
        ]
        return self.student.fit(dataset, split, pseudo_labels)
