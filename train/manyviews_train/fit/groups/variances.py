"""How much groups and annotators differ, learnt from each annotator's own estimate and its precision."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from manyviews_score.arrays import Array

_VARIANCES = np.square(np.geomspace(0.02, 5, 30))
_CLEAR_EVIDENCE = 2.0  # in log likelihood, which chance passes about once in forty times
_PASSES = 2


def _weighed(values: Array, precisions: Array, variance: float) -> tuple[Array, Array]:
    """Each value's weight, and its distance from its column's weighted mean."""
    weights = precisions / (1 + variance * precisions)
    return weights, values - (weights * values).sum(axis=0) / weights.sum(axis=0)


def learn_variance(values: Array, precisions: Array, plausible: float = math.inf) -> float:
    """The variance of the truths behind noisy (units, columns) values, by restricted maximum likelihood.

    Past what is plausible anyway, it needs clear evidence.
    """

    def log_likelihood(variance: float) -> float:
        weights, distances = _weighed(values, precisions, variance)
        spread = np.log1p(variance * precisions).sum() + np.log(weights.sum(axis=0)).sum()
        return -0.5 * float(spread + (weights * np.square(distances)).sum())

    best = max(_VARIANCES, key=log_likelihood)
    evidence = log_likelihood(best) - log_likelihood(0)
    return 0.0 if evidence <= 0 else float(best if evidence > _CLEAR_EVIDENCE else min(best, plausible))


def learn_variances(
    values: Array, precisions: Array, traits: Sequence[Any], are_people: bool, expected: bool
) -> list[float]:
    """One per trait, then the annotators' own. A trait is a sparse (annotators, groups) matrix of ones.

    However much an annotator judged, their weight in a group stops at one over the annotators' variance.
    In an effect that is `expected`, annotators may plausibly differ, and groups as much as they do.
    """
    variances, explained = [0.0] * len(traits), [np.zeros_like(values) for _ in traits]
    for _ in range(_PASSES):
        own = (
            learn_variance(values - sum(explained), precisions, math.inf if expected else 0)
            if are_people
            else 0.0
        )
        weights = precisions / (1 + own * precisions)
        for number, members in enumerate(traits):
            rest = values - sum(explained) + explained[number]
            group_precisions = members.T @ weights
            means = members.T @ (weights * rest) / group_precisions
            variances[number] = learn_variance(means, group_precisions, own if expected else 0)
            group_weights, distances = _weighed(means, group_precisions, variances[number])
            explained[number] = members @ (variances[number] * group_weights * distances)
    return [*variances, own]
