"""Annotators to look at: the careless, and those who lean far from everyone."""

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.people.carelessness import find_careless
from manyviews_train.people.design import Design
from manyviews_train.people.judgements import NO_GROUP, Judgements, Trait
from manyviews_train.people.leans import Leans
from manyviews_train.people.results import Outlier, OutlierKind

_FAR = 3.5  # robust standard deviations
_NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal variable
_LEAST_DEGREE = 5
_FEWEST_ANNOTATORS = 5
_LEAST_LEAN = 0.1  # as a share of the labels' standard deviation
_PLAINLY_CAREFUL = 0.01  # as a probability of being careless


def follows_their_group(judgements: Judgements, trait: Trait) -> Array:
    """(annotators,): whether each is plainly careful when compared with members of their group alone.

    Members of a minority that agree with each other are not careless, however far they are from the rest.
    """
    group = trait.group[judgements.annotator]
    rows = np.flatnonzero(group != NO_GROUP)
    # Treating each group's part of a post as a separate post limits all comparisons to the group.
    post_and_group = judgements.post[rows] * len(trait.names) + group[rows]
    design = Design.of_judgements(post_and_group, judgements.annotator[rows], len(judgements.names))
    leans = Leans(design, judgements.values[rows])
    carelessness = find_careless(leans, judgements.label[rows], judgements.scale.values)
    return carelessness.random + carelessness.inverted < _PLAINLY_CAREFUL


def _relative_post_noise(leans: Leans) -> Array:
    """(annotators,): the mean residual variance of each one's posts, as a multiple of σ², and at least 1."""
    design = leans.design
    squares = np.square(leans.residuals).sum(axis=1)
    post_noise = design.post_sums(squares) / np.maximum(design.post_sizes - 1, 1)
    mean_noise = design.annotator_sums(post_noise[design.post]) / np.bincount(design.annotator)
    return np.maximum(mean_noise / leans.noise_variance.sum(), 1)


def _far_leans(leans: Leans) -> Array:
    """(annotators, columns): whether a lean is an outlier among the others', by its robust z-score."""
    all_gaps = leans.gaps()
    far = np.zeros(all_gaps.shape, bool)
    known = leans.design.degree >= _LEAST_DEGREE
    if known.sum() < _FEWEST_ANNOTATORS:
        return far
    gaps, degree = all_gaps[known], leans.design.degree[known, None]
    # A gap's variance is τ² + σ² / degree, so all the scores have the variance σ².
    scores = gaps / np.sqrt(1 / leans.ridge + 1 / degree)
    # The same lean changes more labels on disputed posts than on clear ones.
    scores /= _relative_post_noise(leans)[known, None]
    deviations = np.abs(scores - np.median(scores, axis=0))
    robust_spread = np.median(deviations, axis=0) / _NORMAL_MAD
    # A small team's leans may be alike by luck, so the spread is at least what noise alone gives.
    noise_spread = np.sqrt(leans.noise_variance / (1 + degree / leans.ridge))
    is_outlier = deviations > _FAR * np.maximum(robust_spread, noise_spread)
    is_large = np.abs(gaps) > _LEAST_LEAN * leans.values.std(axis=0)
    far[known] = is_outlier & is_large
    return far


def find_outliers(judgements: Judgements, leans: Leans, exempt: Array) -> list[Outlier]:
    """The careless first, and then by workload.

    `exempt`, (annotators,), marks those who are never called random or inverted, since their group may
    explain why they depart from the others.
    """
    scale, gaps, far = judgements.scale, leans.gaps(), _far_leans(leans)
    carelessness = find_careless(leans, judgements.label, scale.values)
    careless = (carelessness.random + carelessness.inverted > 0.5) & ~exempt
    last_label = np.zeros(len(judgements.names), int)
    last_label[judgements.annotator] = judgements.label

    def describe(annotator: int) -> tuple[OutlierKind, str]:
        if carelessness.constant[annotator]:
            return "constant", f"gave every post the label {scale.labels[last_label[annotator]]}"
        if careless[annotator] and carelessness.inverted[annotator] > carelessness.random[annotator]:
            return "inverted", "labels go against the others'"
        if careless[annotator]:
            return "random", "labels do not follow the others'"
        column = int((np.abs(gaps[annotator]) * far[annotator]).argmax())
        gap = gaps[annotator, column]
        return "lean", f"{scale.measures[column]} {gap:+.2f} against others on the same posts"

    outliers = []
    for annotator in np.flatnonzero(carelessness.constant | careless | far.any(axis=1)).tolist():
        kind, reason = describe(annotator)
        name, workload = judgements.names[annotator], judgements.workload[annotator]
        outliers.append(Outlier(annotator=name, judgements=workload, kind=kind, reason=reason))
    return sorted(outliers, key=lambda outlier: (outlier.kind == "lean", -outlier.judgements))
