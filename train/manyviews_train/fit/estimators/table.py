"""`--model table`: logistic regression on tokens and their pairs, with one table for all perspectives."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.format.tokens import PostTokenizer
from manyviews_train.config import HeadConfig
from manyviews_train.data.dataset import Dataset
from manyviews_train.data.splits import Split
from manyviews_train.fit.estimators.base import Estimator, Fit, Probe
from manyviews_train.fit.estimators.cross_validation import CrossValidated, cross_validate, fit_each_question
from manyviews_train.fit.estimators.training_set import PseudoLabels, TrainingSet
from manyviews_train.fit.search import largest_setting
from manyviews_train.fit.trunks.table import SparseLogistic, TokenCounts, table_columns


def _as_one_output(targets: Array) -> Array:
    """Sum over perspectives. A post's weight grows with the root of the number that labelled it."""
    labellers = targets.any(axis=2).sum(axis=1)[:, None, None]
    typical = max(float(labellers.sum() / np.maximum(1, np.count_nonzero(labellers))), 1)
    summed = targets.sum(axis=1, keepdims=True)
    return (summed / np.sqrt(np.maximum(labellers, 1) * typical)).astype(np.float32)


def count_tokens(posts: pl.DataFrame, tokenizer: PostTokenizer, dataset: Dataset) -> TokenCounts:
    return TokenCounts(posts, tokenizer, max(len(question.labels) for question in dataset.questions))


def cross_validate_tables(
    counts: TokenCounts, training_sets: Sequence[TrainingSet], split: Split
) -> list[CrossValidated]:
    def fit_question(training_set: TrainingSet) -> CrossValidated:
        learner = SparseLogistic(HeadConfig(), ratings=training_set.question.ratings)
        return cross_validate(learner, counts.features, training_set, split, _as_one_output)

    return fit_each_question(fit_question, training_sets, split, "Fitting a token table")


class TokenTableEstimator(Estimator):
    def _counts(self, posts: pl.DataFrame, dataset: Dataset) -> TokenCounts:
        return count_tokens(
            posts, largest_setting(dataset, self.config, self.embedder.encoder).tokenizer, dataset
        )

    def fit(self, dataset: Dataset, split: Split, pseudo_labels: Sequence[PseudoLabels] = ()) -> list[Fit]:
        training_sets = self.training_sets(dataset, pseudo_labels)
        counts = self._counts(training_sets[0].posts, dataset)
        fitted = cross_validate_tables(counts, training_sets, split)
        outputs = [training_set.targets.shape[1] for training_set in training_sets]
        networks = counts.networks([each.head for each in fitted], outputs, self.work)
        blind = counts.networks([each.first_fold_head for each in fitted], outputs, self.work)
        # The served table's sums would give away the labels that it learnt, so these are out of fold too.
        features = np.hstack([table_columns(each.scores[:, 0] - each.head.bias) for each in fitted])
        fits = []
        for number, (training_set, each) in enumerate(zip(training_sets, fitted, strict=True)):
            scores = each.scores.repeat(outputs[number], axis=1)
            fits.append(
                Fit(
                    networks[number],
                    training_set,
                    split,
                    scores,
                    features,
                    each.hyperparameters,
                    blind[number],
                )
            )
        return fits

    def probe(self, dataset: Dataset, split: Split, rows: Array) -> Probe:
        return Probe(self._counts(dataset.posts[rows], dataset).features, SparseLogistic)
