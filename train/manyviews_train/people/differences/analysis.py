"""All the tests of one trait."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from manyviews_score.answers.intervals import RISK, Interval
from manyviews_score.arrays import Array
from manyviews_score.options import FEWEST_ANNOTATORS
from manyviews_train.people.differences.consistency import Consistency
from manyviews_train.people.differences.effects import Effect, GroupEffects
from manyviews_train.people.differences.pattern import can_show_own_view, pattern_test
from manyviews_train.people.differences.rates import RateTest, rate_interval, rate_test
from manyviews_train.people.differences.selection import called_in_groups
from manyviews_train.people.judgements import NO_GROUP, Judgements, Trait
from manyviews_train.people.leans import Leans
from manyviews_train.people.results import GroupRate
from manyviews_train.progress import track

MOST_GROUPS = 200
# Of the chance of a false alarm, the share that goes to each of the two tests.
RATE_SHARE, PATTERN_SHARE = 0.7, 0.3


class Contrast(NamedTuple):
    first: str
    second: str
    measure: str
    difference: Interval | None  # None where too few posts link the two
    p_value: float | None
    explained_by_noise: bool = False


def _testable(judgements: Judgements, trait: Trait) -> Array:
    """The groups with three members who shared a post with someone, and the largest 200 at most."""
    sharing = (trait.group != NO_GROUP) & (judgements.design.shared_work > 0)
    members = np.bincount(trait.group[sharing], minlength=len(trait.names))
    largest = np.sort(np.argsort(-members, kind="stable")[:MOST_GROUPS])
    return largest[members[largest] >= FEWEST_ANNOTATORS]


class TraitAnalysis:
    """`names` holds the groups that are tested, and the arrays follow it."""

    def __init__(
        self, judgements: Judgements, leans: Leans, consistency_scores: Leans | None, trait: Trait, seed: int
    ) -> None:
        self._judgements, self.trait = judgements, trait
        self.sizes = np.bincount(trait.group[trait.group != NO_GROUP], minlength=len(trait.names))
        testable = _testable(judgements, trait)
        called_in = called_in_groups(
            judgements, np.where(np.isin(trait.group, testable), trait.group, NO_GROUP)
        )
        self.called_in = [trait.names[number] for number in called_in]
        tested = np.setdiff1d(testable, called_in)
        self.names = [trait.names[number] for number in tested]
        self._group = np.where(np.isin(trait.group, tested), np.searchsorted(tested, trait.group), NO_GROUP)
        self.effects: GroupEffects | None = None
        self.rate: RateTest | None = None
        self.pattern_p_value, self.consistency_p_values = 1.0, np.ones(len(tested))
        self.can_show_own_view = np.zeros(len(tested), bool)
        self._rates: list[Effect | None] = [None] * len(tested)
        if len(tested) >= 2:
            self._test(leans, consistency_scores, seed)

    def _test(self, leans: Leans, consistency_scores: Leans | None, seed: int) -> None:
        group, groups = self._group, len(self.names)
        self.effects = effects = GroupEffects(leans, group, groups)
        self.can_show_own_view = can_show_own_view(leans.design, group, groups)
        consistency = Consistency(consistency_scores, group, groups)
        # What may as well be a view of the group's own must not be discounted as noise.
        noise = [
            gap if can else None for gap, can in zip(consistency.gaps, self.can_show_own_view, strict=True)
        ]
        self.rate = rate_test(effects, noise, leans, self._judgements.scale.values)
        if self.rate:
            self.pattern_p_value = pattern_test(leans, group, effects.means, consistency.slopes, seed)
            self.consistency_p_values = consistency.p_values()
            self._rates = [
                rate if at in self.rate.tested else None for at, rate in enumerate(effects.rates())
            ]

    def may_follow_own_view(self) -> Array:
        """Per annotator, whether their group departs from the others, and nothing tells if that is noise."""
        groups = np.flatnonzero((self.consistency_p_values <= RISK) & ~self.can_show_own_view)
        return np.isin(self._group, groups)

    @property
    def rate_p_value(self) -> float:
        return self.rate.p_value if self.rate else 1.0

    @property
    def p_value(self) -> float:
        """Of either difference, by a weighted Bonferroni correction."""
        return min(1.0, self.rate_p_value / RATE_SHARE, self.pattern_p_value / PATTERN_SHARE)

    def group_rates(self, column: int) -> dict[str, GroupRate]:
        judgements, names = self._judgements, self.trait.names
        group = self.trait.group[judgements.annotator]
        known = group != NO_GROUP
        counts = np.bincount(group[known], minlength=len(names))
        unadjusted: Array = np.bincount(group[known], judgements.values[known, column], len(names)) / counts
        bounds = float(judgements.scale.values.min()), float(judgements.scale.values.max())
        estimates, rates = dict(zip(self.names, self._rates, strict=True)), {}
        for place, name in enumerate(names):
            estimate = estimates.get(name)
            rate, low, high = (
                rate_interval(estimate, column, *bounds) if estimate else (unadjusted[place], None, None)
            )
            rates[name] = GroupRate(
                annotators=self.sizes[place],
                judgements=counts[place],
                rate=rate,
                low=low,
                high=high,
                unadjusted=unadjusted[place],
            )
        return rates

    def contrasts(self) -> Iterator[Contrast]:
        """Each pair's t interval and test. By Bonferroni's correction, they hold together in a trait."""
        if self.effects is None:
            return
        pairs, measures = list(combinations(range(len(self.names)), 2)), self._judgements.scale.measures
        gaps = [self.effects.between(*pair) for pair in track(pairs, "Comparing groups", len(pairs))]
        tests = len(measures) * sum(gap is not None for gap in gaps)
        for (first, second), gap in zip(pairs, gaps, strict=True):
            names = self.names[first], self.names[second]
            if gap is None:
                yield from (Contrast(*names, measure, None, None) for measure in measures)
                continue
            margins, p_values = gap.quantile(RISK / tests) * gap.error, np.minimum(tests * gap.p_value(), 1)
            is_noise = bool(self.rate and {first, second} & set(self.rate.explained_by_noise))
            for measure, value, margin, p_value in zip(measures, gap.value, margins, p_values, strict=True):
                yield Contrast(
                    *names, measure, Interval(value, value - margin, value + margin), p_value, is_noise
                )
