"""Annotators to look at: the careless, and those who lean far from everyone."""

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.people.carelessness import find_careless
from manyviews_train.people.design import Design
from manyviews_train.people.judgements import NO_GROUP, Judgements, Trait
from manyviews_train.people.leans import Leans
from manyviews_train.people.results import Outlier, OutlierKind

_FAR = 3.5  # robust standard deviations
_NORMAL_MAD = 0.6745
_LEAST_SHARED_WORK, _FEWEST_PEOPLE = 5, 5
_LEAST_LEAN = 0.1  # of the labels' standard deviation
_PLAINLY_CAREFUL = 0.01


def follows_own_group(judgements: Judgements, trait: Trait) -> Array:
    """A minority that sees the posts its own way is not careless, however far it is from the rest."""
    group = trait.group[judgements.annotator]
    rows = np.flatnonzero(group != NO_GROUP)
    cell = judgements.post[rows] * len(trait.names) + group[rows]
    within = Design.of_judgements(cell, judgements.annotator[rows], len(judgements.names))
    found = find_careless(
        Leans(within, judgements.values[rows]), judgements.label[rows], judgements.scale.values
    )
    return found.random + found.inverted < _PLAINLY_CAREFUL


def _disputedness(leans: Leans) -> Array:
    """The noise of each annotator's posts over the usual, and at least 1. A lean moves such posts more."""
    design = leans.design
    noise = design.post_sums(np.square(leans.residuals).sum(axis=1)) / np.maximum(design.size - 1, 1)
    workloads = np.bincount(design.annotator)
    return np.maximum(design.annotator_sums(noise[design.post]) / workloads / leans.noise.sum(), 1)


def _far_leans(leans: Leans) -> Array:
    """(annotators, columns): whether a lean is further out than chance and the others' leans explain."""
    shared_work, gaps = leans.design.shared_work, leans.gaps()
    far, known = np.zeros(gaps.shape, bool), shared_work >= _LEAST_SHARED_WORK
    if known.sum() >= _FEWEST_PEOPLE:
        scores = gaps[known] / np.sqrt(1 / leans.ridge + 1 / shared_work[known, None])
        scores /= _disputedness(leans)[known, None]
        scores = np.abs(scores - np.median(scores, axis=0))
        spread = np.median(scores, axis=0) / _NORMAL_MAD
        # In a small team the leans may be alike by luck, but never more so than their noise allows.
        least = np.sqrt(leans.noise / (1 + shared_work[known, None] / leans.ridge))
        is_large = np.abs(gaps[known]) > _LEAST_LEAN * leans.values.std(axis=0)
        far[known] = (scores > _FAR * np.maximum(spread, least)) & is_large
    return far


def find_outliers(judgements: Judgements, leans: Leans, spared: Array) -> list[Outlier]:
    """`spared` marks the annotators whose group may explain why they depart from the others."""
    scale, gaps, far = judgements.scale, leans.gaps(), _far_leans(leans)
    found = find_careless(leans, judgements.label, scale.values)
    careless = (found.random + found.inverted > 0.5) & ~spared
    only_label = np.zeros(len(judgements.names), int)
    only_label[judgements.annotator] = judgements.label

    def describe(person: int) -> tuple[OutlierKind, str]:
        if found.constant[person]:
            return "constant", f"gave every post the label {scale.labels[only_label[person]]}"
        if careless[person] and found.inverted[person] > found.random[person]:
            return "inverted", "labels go against the others'"
        if careless[person]:
            return "random", "labels do not follow the others'"
        column = int((np.abs(gaps[person]) * far[person]).argmax())
        return (
            "lean",
            f"{scale.measures[column]} {gaps[person, column]:+.2f} against others on the same posts",
        )

    outliers = []
    for person in np.flatnonzero(found.constant | careless | far.any(axis=1)).tolist():
        kind, reason = describe(person)
        outliers.append(
            Outlier(
                annotator=judgements.names[person],
                judgements=judgements.workload[person],
                kind=kind,
                reason=reason,
            )
        )
    return sorted(outliers, key=lambda each: (each.kind == "lean", -each.judgements))
