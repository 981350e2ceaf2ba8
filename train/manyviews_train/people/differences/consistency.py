"""Whether a group's members follow the posts less closely than the others who judged the same ones."""

import numpy as np
from scipy import stats

from manyviews_score.arrays import Array
from manyviews_train.people.design import Design
from manyviews_train.people.differences.effects import Effect, GroupEffects
from manyviews_train.people.leans import Leans

FEWEST_PER_POST = 3  # of two who disagree, nothing tells which is the noisy one
_TOLERANCE = 0.1  # a lean alone can move the ratio of noise to slope by about this much
_SLOPE, _INCONSISTENCY = range(2)


def consistency_scores(leans: Leans) -> Leans | None:
    """Two scores per judgement, whose annotator effects are relative to the usual annotator's.

    With z_ij a judgement less its annotator's lean, r_ij its gap to the post's mean, and n the post's
    judgements:

        slope = z_ij * Σ_others z / (n - 2) / signal
        noise = r_ij² * n / (n - 2) / σ²

    Within a post, two annotators' expected scores differ by just what their slopes or variances do (Grubbs,
    1948). Inconsistency is noise less slope. On a yes-or-no scale a lean moves both alike, and so cancels.
    """
    design = leans.design
    size = design.size[design.post]
    if not (usable := size >= FEWEST_PER_POST).any():
        return None
    own, others = leans.own_and_others()
    # Fitting an annotator's lean takes up more of their noise the less they judged.
    leverage = (1 - 1 / size) / (design.shared_work[design.annotator] + leans.ridge)
    squares = np.square(design.within_posts(own)).sum(axis=1) / (1 - leverage)
    slope = (own * others).sum(axis=1)[usable] / (size[usable] - 2) / leans.signal()
    noise = (squares * size)[usable] / (size[usable] - 2) / leans.noise.sum()
    if not usable.all():
        design = Design.of_judgements(design.post[usable], design.annotator[usable], len(design.shared_work))
    return Leans(design, np.stack([slope, noise - slope], axis=1))


def _p_value(gap: Effect) -> float:
    """Of a one-sided t test that a group's inconsistency is above the others' by more than the tolerance."""
    return stats.t.sf((gap.value - _TOLERANCE) / gap.error, gap.freedom).item()


class Consistency:
    """Each group against the rest. One that cannot be compared has the usual slope and no gap."""

    def __init__(self, scores: Leans | None, group: Array, groups: int) -> None:
        self.slopes = np.zeros(groups)  # each less a constant
        self.gaps: list[Effect | None] = [None] * groups  # in inconsistency
        if scores is not None:
            effects = GroupEffects(scores, group, groups)
            self.slopes = effects.means[:, _SLOPE]
            gaps = map(effects.against_rest, range(groups))
            self.gaps = [gap and Effect(*(part[[_INCONSISTENCY]] for part in gap)) for gap in gaps]

    def p_values(self) -> Array:
        """Of being less consistent, with Bonferroni's correction for the groups."""
        tested = sum(gap is not None for gap in self.gaps)
        return np.array([1.0 if gap is None else min(1.0, tested * _p_value(gap)) for gap in self.gaps])
