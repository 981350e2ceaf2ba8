"""`--model table`: logistic regression on tokens and their pairs, with one table for all perspectives."""

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.config import HeadConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator, Fit, Probe
from manyviews_train.fit.estimators.cross_validation import CrossValidated, cross_validate
from manyviews_train.fit.estimators.training_set import PseudoLabels, TrainingSet
from manyviews_train.fit.search import largest_setting
from manyviews_train.fit.trunks.table import SparseLogistic, TokenCounts


def _as_one_output(targets: Array) -> Array:
    """Sum over perspectives. A post's weight grows with the root of the number that labelled it."""
    labellers = targets.any(axis=2).sum(axis=1)[:, None, None]
    typical = max(float(labellers.sum() / np.maximum(1, np.count_nonzero(labellers))), 1)
    summed = targets.sum(axis=1, keepdims=True)
    return (summed / np.sqrt(np.maximum(labellers, 1) * typical)).astype(np.float32)


def cross_validate_table(counts: TokenCounts, training_set: TrainingSet, split: Split) -> CrossValidated:
    learner = SparseLogistic(HeadConfig(), ratings=training_set.dataset.question.ratings)
    return cross_validate(learner, counts.features, training_set, split, _as_one_output)


class TokenTableEstimator(Estimator):
    def _tokenizer(self, dataset: Dataset) -> PostTokenizer:
        return largest_setting(dataset, self.config, self.embedder.encoder).tokenizer

    def fit(self, dataset: Dataset, split: Split, pseudo_labels: PseudoLabels | None = None) -> Fit:
        training_set = self.training_set(dataset, pseudo_labels)
        _, outputs, classes = training_set.targets.shape
        counts = TokenCounts(training_set.posts, self._tokenizer(dataset), classes)
        head, hyperparameters, scores, first_fold_head = cross_validate_table(counts, training_set, split)
        network, blind = (counts.network(each, outputs, self.work) for each in (head, first_fold_head))
        # The served table's sums would give away the labels that it learnt, so these are out of fold too.
        features = scores[:, 0] - head.bias
        return Fit(
            network, training_set, split, scores.repeat(outputs, axis=1), features, hyperparameters, blind
        )

    def probe(self, dataset: Dataset, split: Split, rows: Array) -> Probe:
        counts = TokenCounts(dataset.posts[rows], self._tokenizer(dataset), len(dataset.question.labels))
        return Probe(counts.features, SparseLogistic)
