"""How far annotators agree: all together, and each with the others."""

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.people.leans import Leans


def krippendorff_alpha(counts: Array, values: Array) -> float | None:
    """1 - observed / expected disagreement (Krippendorff, 2011). None if no disagreement is possible.

    `counts` is (posts, labels) votes, and `values` is the scale's (labels, columns). So ratings disagree by
    their squared distance, and any two classes equally.
    """
    # Rounded, since the shares of one person's vote may sum to a little over 1.
    counts = counts[counts.sum(axis=1).round() > 1]
    distances = np.square(values[:, None] - values).sum(axis=-1)  # (labels, labels)
    label_totals = counts.sum(axis=0)
    between_all_votes = label_totals @ distances @ label_totals
    if not between_all_votes:
        return None
    within_posts = (counts @ distances * counts).sum(axis=1)
    observed = (within_posts / (counts.sum(axis=1) - 1)).sum()
    expected = between_all_votes / (label_totals.sum() - 1)
    return float(1 - observed / expected)


def correlations_with_others(leans: Leans) -> Array:
    """(annotators,): Pearson's r with the others' mean on shared posts. NaN if either is constant."""
    design = leans.design
    other_counts = design.post_sizes[design.post][:, None] - 1  # (judgements, 1)
    is_shared = other_counts > 0
    shared_counts = np.maximum(design.annotator_sums(is_shared.astype(float)), 1)
    others_mean = (design.post_sums(leans.values)[design.post] - leans.values) / np.maximum(other_counts, 1)

    def centred_by_annotator(values: Array) -> Array:
        means = design.annotator_sums(is_shared * values) / shared_counts
        return is_shared * (values - means[design.annotator])

    def sums_of_products(first: Array, second: Array) -> Array:
        return design.annotator_sums((first * second).sum(axis=1))

    x, y = centred_by_annotator(leans.values), centred_by_annotator(others_mean)
    xy, xx, yy = sums_of_products(x, y), sums_of_products(x, x), sums_of_products(y, y)
    both_vary = np.minimum(xx, yy) > 1e-9
    return np.where(both_vary, xy / np.sqrt(np.maximum(xx * yy, 1e-18)), np.nan)
