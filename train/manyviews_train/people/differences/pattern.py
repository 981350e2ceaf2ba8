"""Whether groups differ in which posts they give a label, beyond how often and how noisily they give it."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from manyviews_score.arrays import Array
from manyviews_train.people.design import Design, indicators
from manyviews_train.people.differences.consistency import FEWEST_PER_POST
from manyviews_train.people.judgements import NO_GROUP
from manyviews_train.people.leans import Leans

_MOST_PAIRS = 2_500_000
_FEWEST_CONTRASTS = 5  # the sum of squares of what is left of "different groups" after the fixed effects
_LEAST_CORRELATION = 0.99  # groups whose views of the posts correlate more are taken to be alike
_FEWEST_POSTS_WITH_A_PAIR = 20
_SLOPE_MARGIN = 0.15  # per unit of a gap in slopes, since a large one is estimated less well
_MOST_NEGATIVE_SLOPE = 0.1  # as a share of the steepest: below it, a group has a view of its own
_RESAMPLES = 2_000, 40_000  # for many pairs of annotators, and for few
_RESAMPLED_PAIRS, _CELLS_AT_ONCE = 200_000_000, 4_000_000
_ENOUGH_EXCEEDANCES = 200


def _pairs(post: Array) -> tuple[Array, Array]:
    """Pairs of rows of one post, where `post` rises. Past the limit, only rows that lie close are paired."""
    firsts: list[Array] = []
    seconds: list[Array] = []
    rows = np.arange(len(post))
    while True:
        step = len(firsts) + 1
        rows = rows[rows + step < len(post)]
        rows = rows[post[rows] == post[rows + step]]
        if not len(rows) or (step >= FEWEST_PER_POST and sum(map(len, firsts)) + len(rows) > _MOST_PAIRS):
            return np.concatenate(firsts), np.concatenate(seconds)
        firsts.append(rows)
        seconds.append(rows + step)


def can_show_own_view(design: Design, group: Array, groups: int) -> Array:
    """Whether enough posts have two members of each group, and a third judgement.

    Only members' agreement with each other tells a view that they share from each one's own noise.
    """
    rows = (group[design.annotator] != NO_GROUP) & (design.size[design.post] >= FEWEST_PER_POST)
    cells, members = np.unique(design.post[rows] * groups + group[design.annotator[rows]], return_counts=True)
    return np.bincount(cells[members > 1] % groups, minlength=groups) >= _FEWEST_POSTS_WITH_A_PAIR


def _tolerances(leans: Leans, means: Array, slopes: Array) -> Array:
    """(groups, groups): the squared distance that two groups could have with one view of the posts.

    A flatter slope, or a lean, which moves doubtful posts more than plain ones, each put some between them.
    """
    slopes = np.maximum(slopes, -_MOST_NEGATIVE_SLOPE * slopes.max())
    slope_gaps = np.abs(slopes[:, None] - slopes)
    slope_gaps *= 1 + _SLOPE_MARGIN * slope_gaps
    lean_gaps = np.square(means[:, None] - means).sum(axis=-1)
    tolerances = leans.signal() * (np.square(slope_gaps) + 2 * (1 - _LEAST_CORRELATION)) + lean_gaps / 2
    return tolerances * (1 - np.eye(len(means)))


def _variance_within_posts(apart: Array, distance: Array, post: Array, first: Array, second: Array) -> float:
    """What the covariances between the pairs of one post add to the variance of Σ apart * distance.

    As in Mantel's (1967) test, pairs that overlap alike have one covariance: those that share a given
    judgement, and those of a post that share none. So a real difference between groups does not inflate it.
    """
    post_of_row = np.zeros(max(first.max(), second.max()) + 1, int)
    post_of_row[first] = post_of_row[second] = post

    def products(values: Array) -> Array:
        """Summed over each judgement's pairs of pairs, and then over each post's disjoint ones."""
        ends, both = np.concatenate([first, second]), np.tile(values, 2)
        sharing = np.square(np.bincount(ends, both)) - np.bincount(ends, np.square(both))
        every = np.square(np.bincount(post, values)) - np.bincount(post, np.square(values))
        return np.concatenate([sharing, every - np.bincount(post_of_row, sharing)])

    covariances = products(distance) / np.maximum(products(np.ones(len(post))), 1)
    return max(0.0, float(products(apart) @ covariances))


def _bootstrap_p_value(by_pair: Any, post_variance: float, random: np.random.Generator) -> float:
    """It stops once the p-value is plainly large (Besag and Clifford, 1991)."""
    observed, exceeded, drawn = by_pair.sum(), 0, 0
    by_pair, batch = by_pair.astype(np.float32), int(np.clip(_CELLS_AT_ONCE // by_pair.shape[0], 1, 200))
    resamples = np.clip(_RESAMPLED_PAIRS // by_pair.nnz, *_RESAMPLES)
    while drawn < resamples and exceeded < _ENOUGH_EXCEEDANCES:
        signs = random.integers(2, size=(by_pair.shape[0], batch), dtype=np.int8).astype(np.float32) * 2 - 1
        resampled = ((by_pair @ signs) * signs).sum(axis=0) + random.normal(0, np.sqrt(post_variance), batch)
        exceeded, drawn = exceeded + int((resampled >= observed - 1e-4 * abs(observed)).sum()), drawn + batch
    return (exceeded + 1) / (drawn + 1)


def pattern_test(leans: Leans, group: Array, means: Array, slopes: Array, seed: int) -> float:
    """The p-value of δ > 0 in a regression over the pairs of annotators j and k who judged a post i:

        (z_ij - z_ik)² = post_i + noise_j + noise_k + δ * [j and k are in different groups],

    where z is a judgement less its annotator's lean. δ is the variance, over posts, of the gap between two
    groups. A noisy annotator is further from everyone, which noise_j takes up, so only taste is left for δ.

    The score for δ is resampled by flipping each annotator's sign, which keeps their workload and any taste
    of their own (the wild bootstrap for pairs: Menzel, 2021). What the pairs of one post share is added as
    normal noise. The p-value is 1 if no post has three judgements, or if fixed teams leave nothing to
    compare.
    """
    design, random = leans.design, np.random.default_rng(seed)
    in_group = group[design.annotator] != NO_GROUP
    rows = np.flatnonzero(in_group & (np.bincount(design.post, in_group)[design.post] >= FEWEST_PER_POST))
    if not len(rows):
        return 1.0
    # In a random order of annotators, so that it does not matter whose names lie close.
    rows = rows[np.lexsort((random.permutation(len(group))[design.annotator[rows]], design.post[rows]))]
    first, second = (rows[side] for side in _pairs(design.post[rows]))
    one, other = design.annotator[first], design.annotator[second]
    adjusted = leans.values - leans.unshrunk[design.annotator]
    distance = np.square(adjusted[first] - adjusted[second]).sum(axis=1)
    slopes = 1 + slopes - slopes[group[design.annotator[rows]]].mean()  # as multiples of the usual one
    distance -= _tolerances(leans, means, slopes)[group[one], group[other]]

    post = np.unique(design.post[first], return_inverse=True)[1]
    pairs = Design(post, indicators(one, len(group)) + indicators(other, len(group)))
    columns = np.stack([group[one] != group[other], distance], axis=1)
    apart, distance = pairs.residuals(columns, pairs.effects(columns)).T
    if apart @ apart < _FEWEST_CONTRASTS:
        return 1.0
    by_pair = csr_array((apart * distance, (one, other)), (len(group), len(group)))
    return _bootstrap_p_value(by_pair, _variance_within_posts(apart, distance, post, first, second), random)
