"""Whether groups differ in which posts they give a label, beyond how often and how noisily they give it."""

from itertools import count
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from manyviews_score.arrays import Array
from manyviews_train.people.design import Design, indicators
from manyviews_train.people.differences.consistency import FEWEST_PER_POST
from manyviews_train.people.judgements import NO_GROUP
from manyviews_train.people.leans import Leans

_MOST_PAIRS = 2_500_000
# The least sum of squares of the regressor "in different groups", once the fixed effects are taken out.
_LEAST_REGRESSOR_SQUARES = 5
_LEAST_CORRELATION = 0.99  # groups whose views of the posts correlate more are taken to be alike
_FEWEST_POSTS_WITH_A_PAIR = 20
_SLOPE_MARGIN = 0.15  # per unit of a gap in slopes, since a large one is estimated less well
# As a share of the steepest slope. Noise cannot reverse a slope, so a lower one counts as another view.
_MOST_NEGATIVE_SLOPE = 0.1
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 2_000, 40_000
_RESAMPLED_PAIRS = 200_000_000  # the budget of resamples times pairs of annotators
_CELLS_AT_ONCE = 4_000_000
_ENOUGH_EXCEEDANCES = 200


def _pairs(post: Array) -> tuple[Array, Array]:
    """The first and second rows, (pairs,), of the pairs that have the same value in the sorted `post`.

    Rows are paired one apart, then two apart and so on, until all are paired or the limit is reached.
    """
    firsts: list[Array] = []
    seconds: list[Array] = []
    rows = np.arange(len(post))
    for step in count(1):
        rows = rows[rows + step < len(post)]
        rows = rows[post[rows] == post[rows + step]]
        over_limit = step >= FEWEST_PER_POST and sum(map(len, firsts)) + len(rows) > _MOST_PAIRS
        if over_limit or not len(rows):
            break
        firsts.append(rows)
        seconds.append(rows + step)
    return np.concatenate(firsts), np.concatenate(seconds)


def has_member_pairs(design: Design, group: Array, groups: int) -> Array:
    """(groups,): whether enough posts have two of its members and a third judgement.

    Without those, a view that the members share cannot be told from their individual noise.
    """
    group_of_row = group[design.annotator]
    rows = (group_of_row != NO_GROUP) & (design.post_sizes[design.post] >= FEWEST_PER_POST)
    post_and_group, members = np.unique(design.post[rows] * groups + group_of_row[rows], return_counts=True)
    posts_with_a_pair = np.bincount(post_and_group[members > 1] % groups, minlength=groups)
    return posts_with_a_pair >= _FEWEST_POSTS_WITH_A_PAIR


def _tolerances(leans: Leans, means: Array, slopes: Array) -> Array:
    """(groups, groups): the squared distance that two groups could have though they rank the posts alike.

    A gap in `slopes`, (groups,), causes some. So does a gap in `means`, (groups, columns), since a lean
    changes more labels on doubtful posts than on clear ones.
    """
    slopes = np.maximum(slopes, -_MOST_NEGATIVE_SLOPE * slopes.max())
    slope_gaps = np.abs(slopes[:, None] - slopes)
    slope_gaps *= 1 + _SLOPE_MARGIN * slope_gaps
    from_slopes = leans.post_variance() * (np.square(slope_gaps) + 2 * (1 - _LEAST_CORRELATION))
    from_leans = np.square(means[:, None] - means).sum(axis=-1) / 2
    between_groups = 1 - np.eye(len(means))
    return (from_slopes + from_leans) * between_groups


def _variance_within_posts(
    regressor: Array, distance: Array, post: Array, first: Array, second: Array
) -> float:
    """What the covariances between the pairs of one post add to the variance of Σ regressor * distance.

    As in Mantel's (1967) test, one covariance is estimated for all the pairs that share a given judgement,
    and one for a post's pairs that share none. So a real difference between groups does not inflate it.

    All the arguments are (pairs,). `first` and `second` are each pair's judgements.
    """
    post_of_judgement = np.zeros(max(first.max(), second.max()) + 1, int)
    post_of_judgement[first] = post_of_judgement[second] = post
    judgement = np.concatenate([first, second])

    def cross_products(index: Array, values: Array) -> Array:
        """For each index, the sum of the products of any two of its values: (Σ v)² - Σ v²."""
        return np.square(np.bincount(index, values)) - np.bincount(index, np.square(values))

    def by_overlap(values: Array) -> Array:
        """(judgements + posts,): the cross products of pairs that share a judgement, and then of the rest."""
        overlapping = cross_products(judgement, np.tile(values, 2))
        disjoint = cross_products(post, values) - np.bincount(post_of_judgement, overlapping)
        return np.concatenate([overlapping, disjoint])

    covariances = by_overlap(distance) / np.maximum(by_overlap(np.ones(len(post))), 1)
    return max(0.0, float(by_overlap(regressor) @ covariances))


def _bootstrap_p_value(scores: Any, added_variance: float, random: np.random.Generator) -> float:
    """The one-sided p-value of the sum of the sparse (annotators, annotators) `scores`.

    Resampling stops once the p-value is plainly large (Besag and Clifford, 1991).
    """
    observed = scores.sum()
    threshold = observed - 1e-4 * abs(observed)  # a tie counts, despite float32's rounding
    scores = scores.astype(np.float32)
    annotators = scores.shape[0]
    batch = int(np.clip(_CELLS_AT_ONCE // annotators, 1, 200))
    resamples = np.clip(_RESAMPLED_PAIRS // scores.nnz, _FEWEST_RESAMPLES, _MOST_RESAMPLES)
    exceeded = drawn = 0
    while drawn < resamples and exceeded < _ENOUGH_EXCEEDANCES:
        signs = random.integers(2, size=(annotators, batch), dtype=np.int8).astype(np.float32) * 2 - 1
        flipped_sums = ((scores @ signs) * signs).sum(axis=0)
        resampled = flipped_sums + random.normal(0, np.sqrt(added_variance), batch)
        exceeded += int((resampled >= threshold).sum())
        drawn += batch
    return (exceeded + 1) / (drawn + 1)


def pattern_test(leans: Leans, group: Array, means: Array, slopes: Array, seed: int) -> float:
    """The p-value of δ > 0 in a regression over the pairs of annotators j and k who judged a post i:

        (z_ij - z_ik)² = post_i + noise_j + noise_k + δ * [j and k are in different groups],

    where z is a judgement less its annotator's lean. δ is the variance, over posts, of the gap between two
    groups. A noisy annotator is further from everyone, which noise_j absorbs, so δ measures only a view that
    a group's members share.

    The score for δ is resampled by flipping each annotator's sign, which keeps their workload and any
    individual taste (the wild bootstrap for pairs: Menzel, 2021). The covariance of one post's pairs is added
    as normal noise. The p-value is 1 if no post has three judgements, or if fixed teams leave nothing to
    compare.

    Args:
        leans: The fit to the judgements.
        group: (annotators,), each one's group or NO_GROUP.
        means: (groups, columns), the groups' mean leans.
        slopes: (groups,), how steeply each follows the posts, up to a common constant.
        seed: For the bootstrap.
    """
    design, annotators = leans.design, len(group)
    random = np.random.default_rng(seed)
    is_member = group[design.annotator] != NO_GROUP
    members_on_post = np.bincount(design.post, is_member)[design.post]
    rows = np.flatnonzero(is_member & (members_on_post >= FEWEST_PER_POST))
    if not len(rows):
        return 1.0
    # `_pairs` may pair only nearby rows, so annotators are ordered at random within a post, and not by name.
    random_rank = random.permutation(annotators)[design.annotator[rows]]
    rows = rows[np.lexsort((random_rank, design.post[rows]))]
    first, second = (rows[side] for side in _pairs(design.post[rows]))
    j, k = design.annotator[first], design.annotator[second]

    z = leans.values - leans.unshrunk[design.annotator]
    relative_slopes = 1 + slopes - slopes[group[design.annotator[rows]]].mean()  # their mean is 1
    distance = np.square(z[first] - z[second]).sum(axis=1)
    distance -= _tolerances(leans, means, relative_slopes)[group[j], group[k]]

    # Take the effects of posts and annotators out of both sides of the regression.
    _, post = np.unique(design.post[first], return_inverse=True)
    pair_design = Design(post, indicators(j, annotators) + indicators(k, annotators))
    columns = np.stack([group[j] != group[k], distance], axis=1)
    regressor, distance = pair_design.residuals(columns, pair_design.effects(columns)).T
    if regressor @ regressor < _LEAST_REGRESSOR_SQUARES:
        return 1.0
    scores = csr_array((regressor * distance, (j, k)), (annotators, annotators))
    added_variance = _variance_within_posts(regressor, distance, post, first, second)
    return _bootstrap_p_value(scores, added_variance, random)
