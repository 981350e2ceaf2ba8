"""Whether a group's members follow the posts less closely than the others who judged the same ones."""

import numpy as np
from scipy import stats

from manyviews_score.arrays import Array
from manyviews_train.people.design import Design
from manyviews_train.people.differences.effects import Effect, GroupEffects
from manyviews_train.people.leans import Leans

FEWEST_PER_POST = 3  # with two judgements that disagree, either annotator could be the noisy one
_TOLERANCE = 0.1  # a lean alone can move the ratio of noise to slope by about this much
_SLOPE, _INCONSISTENCY = range(2)


def consistency_scores(leans: Leans) -> Leans | None:
    """A fit of two scores per judgement, slope and inconsistency. None if no post has three judgements.

    With z_ij a judgement less its annotator's lean, r_ij its gap to the post's mean, and n the post's
    judgements:

        slope = z_ij * Σ_others z / (n - 2) / post variance
        noise = r_ij² * n / (n - 2) / σ²

    Within a post, two annotators' expected scores differ by as much as their slopes or their noise variances
    do (Grubbs, 1948), so an annotator's lean in a score measures those. Inconsistency is noise less slope. On
    a yes-or-no scale, a lean towards one label moves both alike, and so cancels.
    """
    design = leans.design
    size = design.post_sizes[design.post]  # n, (judgements,)
    usable = size >= FEWEST_PER_POST
    if not usable.any():
        return None
    deviations, others_sum = leans.deviations_and_sums_of_others()
    # A fitted lean absorbs part of its annotator's noise, and more so the fewer posts they judged.
    leverage = (1 - 1 / size) / (design.degree[design.annotator] + leans.ridge)
    squares = np.square(design.within_posts(deviations)).sum(axis=1) / (1 - leverage)
    products = (deviations * others_sum).sum(axis=1)
    size = size[usable]
    slope = products[usable] / (size - 2) / leans.post_variance()
    noise = squares[usable] * size / (size - 2) / leans.noise_variance.sum()
    if not usable.all():
        design = Design.of_judgements(design.post[usable], design.annotator[usable], len(design.degree))
    return Leans(design, np.stack([slope, noise - slope], axis=1))


def _p_value(gap: Effect) -> float:
    """A one-sided t test that a group's inconsistency is above the others' by more than the tolerance."""
    return stats.t.sf((gap.value - _TOLERANCE) / gap.standard_error, gap.df).item()


class Consistency:
    """Each group's consistency against the rest.

    Attributes:
        slopes: (groups,), up to a common constant. All are 0 without scores.
        gaps: Each group's inconsistency less the others'. None where it cannot be compared.
    """

    def __init__(self, scores: Leans | None, group: Array, groups: int) -> None:
        self.slopes = np.zeros(groups)
        self.gaps: list[Effect | None] = [None] * groups
        if scores is not None:
            effects = GroupEffects(scores, group, groups)
            self.slopes = effects.means[:, _SLOPE]
            gaps = map(effects.against_rest, range(groups))
            self.gaps = [None if gap is None else gap.column(_INCONSISTENCY) for gap in gaps]

    def p_values(self) -> Array:
        """(groups,): for being less consistent, with Bonferroni's correction for the number of groups."""
        tested = sum(gap is not None for gap in self.gaps)
        return np.array([1.0 if gap is None else min(1.0, tested * _p_value(gap)) for gap in self.gaps])
