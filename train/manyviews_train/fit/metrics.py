"""Quality of labels and probabilities against reference labels.

`weights` says how many posts each one stands for, as scikit-learn's `sample_weight` does.
"""

from typing import NamedTuple

import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import Quality

CALIBRATION_BINS = 10
_RESAMPLES = 1000
_STANDARD_ERRORS_PAST_LUCK = 2.5


def f1_of_confusion(counts: Array) -> Array:
    """Macro-F1 of (..., true, predicted) counts, over the classes that occur on either side."""
    totals = counts.sum(axis=-1) + counts.sum(axis=-2)
    scores = 2 * np.einsum("...kk->...k", counts) / np.maximum(totals, 1e-12)
    return scores.sum(axis=-1) / np.maximum((totals > 0).sum(axis=-1), 1)


def _or_equal(weights: Array | None, posts: int) -> Array:
    return np.ones(posts) if weights is None else weights


def confusion(truth: Array, predicted: Array, classes: int, weights: Array | None = None) -> Array:
    return np.bincount(truth * classes + predicted, weights, classes**2).reshape(classes, classes)


def macro_f1(truth: Array, predicted: Array, weights: Array | None = None) -> float:
    classes = int(max(truth.max(), predicted.max())) + 1
    return float(f1_of_confusion(confusion(truth, predicted, classes, weights)))


def guessing_f1(truth: Array) -> float:
    """Of labels drawn at random as often as they occur, which always giving the commonest does not beat."""
    return 1 / len(np.unique(truth))


def bootstrap_f1(truth: Array, predicted: Array, weights: Array | None = None) -> Array:
    """Macro-F1 over resampled posts, averaged over the rows of `predicted` if it has several.

    Posts are resampled with equal chances and keep their weights. Every call draws the same resamples, so
    results can be paired.
    """
    predicted = np.atleast_2d(predicted)
    classes = int(max(truth.max(), predicted.max())) + 1
    cells = (np.arange(len(predicted))[:, None] * classes + truth) * classes + predicted
    random, scores = np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        drawn = random.integers(len(truth), size=len(truth))
        drawn_weights = None if weights is None else np.tile(weights[drawn], len(predicted))
        counts = np.bincount(cells[:, drawn].ravel(), drawn_weights, len(predicted) * classes**2)
        confusions = counts.reshape(-1, classes, classes)
        scores.append(f1_of_confusion(confusions).mean())
    return np.array(scores)


def interval(samples: Array) -> tuple[float, float]:
    low, high = np.quantile(samples, [0.025, 0.975])
    return float(low), float(high)


def _binary_auc(is_positive: Array, scores: Array, weights: Array) -> float:
    """The chance that a positive post outscores a negative one, with half for a tie."""
    _, rank = np.unique(scores, return_inverse=True)
    positives, negatives = (np.bincount(rank, weights * side) for side in (is_positive, ~is_positive))
    negatives_below = negatives.cumsum() - negatives / 2
    return float(positives @ negatives_below / (positives.sum() * negatives.sum()))


def auc(truth: Array, probability: Array, weights: Array | None = None) -> float | None:
    """One class against the rest, averaged. None when the posts have a single class."""
    labels = [1] if probability.shape[1] == 2 else range(probability.shape[1])
    areas = [
        _binary_auc(truth == label, probability[:, label], _or_equal(weights, len(truth)))
        for label in labels
        if 0 < (truth == label).sum() < len(truth)
    ]
    return float(np.mean(areas)) if areas else None


def beats_chance(truth: Array, probability: Array, families: Array) -> bool:
    """Whether the AUC is further above a half than luck, helped by the choice of settings, would put it."""
    known = truth >= 0
    area, counts = auc(truth[known], probability[known]), np.bincount(truth[known])
    if area is None:
        return False
    posts, counts = known.sum(), counts[counts > 0]
    copies = np.square(np.bincount(families[known])).sum() / posts  # a repeated text is no new evidence
    standard_error = np.sqrt(copies * (posts + 1) / (12 * counts * (posts - counts))).mean()
    return bool(area - 0.5 > _STANDARD_ERRORS_PAST_LUCK * standard_error)


class Reliability(NamedTuple):
    """Per bin of probability that has any posts."""

    weight: Array
    effective_posts: Array  # Kish's: as many equally weighted posts would give the same variance
    stated: Array  # the mean probability
    observed: Array  # the label's rate


def reliability(truth: Array, probability: Array, weights: Array | None = None) -> Reliability:
    """For the positive class, or else the likeliest."""
    weights = _or_equal(weights, len(truth))
    label = np.ones(len(truth), np.int64) if probability.shape[1] == 2 else probability.argmax(axis=1)
    claimed = probability[np.arange(len(truth)), label]
    bins = np.minimum((claimed * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    used = np.bincount(bins, weights) > 0
    total, squares, stated, observed = (
        np.bincount(bins, weights * each)[used] for each in (1, weights, claimed, truth == label)
    )
    return Reliability(total, total**2 / squares, stated / total, observed / total)


def calibration_error(truth: Array, probability: Array, weights: Array | None = None) -> float:
    bins = reliability(truth, probability, weights)
    return float(np.average(np.abs(bins.stated - bins.observed), weights=bins.weight))


def quality(
    truth: Array,
    predicted: Array,
    probability: Array,
    ratings: Array | None = None,
    weights: Array | None = None,
) -> Quality:
    """Posts without a majority (negative truth) are left out."""
    known = truth >= 0
    weights = _or_equal(weights, len(truth))[known]
    truth, predicted, probability = truth[known], predicted[known], probability[known]
    squared_errors = np.square(probability - np.eye(probability.shape[1])[truth]).sum(axis=1)
    absolute_error = None
    if ratings is not None:
        absolute_error = float(np.average(np.abs(ratings[truth] - ratings[predicted]), weights=weights))
    return Quality(
        posts=len(truth),
        macro_f1=macro_f1(truth, predicted, weights),
        auc=auc(truth, probability, weights),
        brier=float(np.average(squared_errors, weights=weights)) / (2 if probability.shape[1] == 2 else 1),
        calibration_error=calibration_error(truth, probability, weights),
        absolute_error=absolute_error,
    )


def decision_shares(verdicts: Verdicts, weights: Array | None = None) -> list[float]:
    """How often each perspective is the most confident."""
    decided = np.bincount(verdicts.decider, weights, verdicts.shifted.shape[1])
    return (decided / decided.sum()).tolist()


def closeness(student: Array, teacher: Array) -> tuple[float, float]:
    """The correlation and mean gap of two models' probabilities, each averaged over its perspectives."""
    said, taught = (side.mean(axis=1) for side in (student, teacher))
    first, second = (side - side.mean(axis=0) for side in (said, taught))
    spread = max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-12)
    return float((first * second).sum() / spread), float(np.abs(said - taught).sum(axis=1).mean() / 2)
