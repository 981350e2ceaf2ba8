"""Choosing and fitting a head on fixed features, once for each fold."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import scatter
from manyviews_train.fit.estimators.training_set import TrainingSet
from manyviews_train.fit.heads.base import Examples, Hyperparameters, Learner, TrainTest
from manyviews_train.parallel import for_each_question


class CrossValidated(NamedTuple):
    head: Any  # the served one, of the learner's type
    hyperparameters: Hyperparameters
    scores: Array  # (posts, outputs, labels): out of fold, and NaN where no fold tests the post
    first_fold_head: Any


def cross_validate(
    learner: Learner,
    features: Any,
    training_set: TrainingSet,
    split: Split,
    transform_targets: Callable[[Array], Array] = np.asarray,
) -> CrossValidated:
    """`features` is a dense or sparse array with a row for each of the training set's posts."""
    trains = [Examples(features, transform_targets(training_set.train_targets(fold))) for fold in split.fits]
    tests = []
    for fold in split.folds:
        targets = training_set.test_targets(fold)[fold.test_rows]
        tests.append(Examples(features[fold.test_rows], transform_targets(targets)))
    # After cross-validation the served fit is an extra one, which has no test.
    hyperparameters = learner.choose([TrainTest(*pair) for pair in zip(trains, tests, strict=False)])
    heads = learner.fit_each(trains, hyperparameters)
    scores = np.concatenate([head.scores(test.features) for head, test in zip(heads, tests, strict=False)])
    rows = np.concatenate([fold.test_rows for fold in split.folds])
    return CrossValidated(
        heads[-1], hyperparameters, scatter(scores, rows, len(training_set.targets)), heads[0]
    )


def fit_each_question[T](
    fit: Callable[[TrainingSet], T], training_sets: Sequence[TrainingSet], split: Split, description: str
) -> list[T]:
    """A teacher labels for all questions at once, so it is asked before they are fitted side by side."""
    if pseudo_labels := training_sets[0].pseudo_labels:
        for fold in split.fits:
            pseudo_labels.probabilities(fold)
    return for_each_question(fit, training_sets, description)
