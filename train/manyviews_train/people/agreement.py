"""How far annotators agree: all together, and each with the others."""

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.people.leans import Leans


def krippendorff_alpha(counts: Array, values: Array) -> float | None:
    """1 - observed / expected disagreement (Krippendorff, 2011), from (posts, labels) votes.

    Ratings count by their squared distance, and classes as equal or not. None if nothing can disagree.
    """
    # Rounded, since the shares of one person's vote may sum to a little over 1.
    counts = counts[counts.sum(axis=1).round() > 1]
    distances, totals = np.square(values[:, None] - values).sum(axis=-1), counts.sum(axis=0)
    if not (expected := totals @ distances @ totals):
        return None
    observed = ((counts @ distances * counts).sum(axis=1) / (counts.sum(axis=1) - 1)).sum()
    return float(1 - observed * (totals.sum() - 1) / expected)


def correlations_with_others(leans: Leans) -> Array:
    """Each annotator's Pearson correlation with the others' mean. NaN where either is constant."""
    design = leans.design
    company = design.size[design.post][:, None] - 1
    shared = company > 0
    counts = np.maximum(design.annotator_sums(shared.astype(float)), 1)
    others = (design.post_sums(leans.values)[design.post] - leans.values) / np.maximum(company, 1)
    own, others = (
        shared * (side - (design.annotator_sums(shared * side) / counts)[design.annotator])
        for side in (leans.values, others)
    )
    together, own_squares, other_squares = (
        design.annotator_sums((first * second).sum(axis=1))
        for first, second in ((own, others), (own, own), (others, others))
    )
    varies = np.minimum(own_squares, other_squares) > 1e-9
    return np.where(varies, together / np.sqrt(np.maximum(own_squares * other_squares, 1e-18)), np.nan)
