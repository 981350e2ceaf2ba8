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
from manyviews_train.people.differences.pattern import has_member_pairs, pattern_test
from manyviews_train.people.differences.rates import RateTest, rate_interval, rate_test
from manyviews_train.people.differences.selection import groups_selected_by_labels
from manyviews_train.people.judgements import NO_GROUP, Judgements, Trait
from manyviews_train.people.leans import Leans
from manyviews_train.people.results import GroupRate
from manyviews_train.progress import track

MOST_GROUPS = 200
# How the significance level is divided between the two tests.
RATE_SHARE, PATTERN_SHARE = 0.7, 0.3


class Contrast(NamedTuple):
    first: str
    second: str
    measure: str
    difference: Interval | None  # None where too few posts link the two
    p_value: float | None
    explained_by_noise: bool = False


def _testable(judgements: Judgements, trait: Trait) -> Array:
    """The sorted numbers of the largest groups that have enough members who shared a post with someone."""
    sharing = (trait.group != NO_GROUP) & (judgements.design.degree > 0)
    members = np.bincount(trait.group[sharing], minlength=len(trait.names))
    largest = np.sort(np.argsort(-members, kind="stable")[:MOST_GROUPS])
    return largest[members[largest] >= FEWEST_ANNOTATORS]


class TraitAnalysis:
    """The rate, pattern and consistency tests of one trait, before any correction for the number of traits.

    Attributes:
        sizes: The number of members of each of `trait.names`.
        selected_by_labels: The groups that are left out, since the others' labels decided what they saw.
        names: The groups that are tested. Group numbers in `effects`, `rate` and the arrays index this list.
        effects: None with fewer than two such groups.
        rate: None if no group can be compared with another.
        consistency_p_values: (tested groups,).
        has_member_pairs: (tested groups,), whether the design can tell a group's shared view from noise.
    """

    def __init__(
        self, judgements: Judgements, leans: Leans, consistency_scores: Leans | None, trait: Trait, seed: int
    ) -> None:
        self._judgements = judgements
        self.trait = trait
        self.sizes = np.bincount(trait.group[trait.group != NO_GROUP], minlength=len(trait.names))
        testable = _testable(judgements, trait)
        testable_group = np.where(np.isin(trait.group, testable), trait.group, NO_GROUP)
        selected = groups_selected_by_labels(judgements, testable_group)
        self.selected_by_labels = [trait.names[number] for number in selected]
        tested = np.setdiff1d(testable, selected)
        self.names = [trait.names[number] for number in tested]
        # (annotators,): each one's index into `names`.
        self._group = np.where(np.isin(trait.group, tested), np.searchsorted(tested, trait.group), NO_GROUP)

        self.effects: GroupEffects | None = None
        self.rate: RateTest | None = None
        self.pattern_p_value = 1.0
        self.consistency_p_values = np.ones(len(tested))
        self.has_member_pairs = np.zeros(len(tested), bool)
        self._rates: dict[str, Effect | None] = {}
        if len(tested) >= 2:
            self._test(leans, consistency_scores, seed)

    def _test(self, leans: Leans, consistency_scores: Leans | None, seed: int) -> None:
        group, groups = self._group, len(self.names)
        self.effects = effects = GroupEffects(leans, group, groups)
        self.has_member_pairs = has_member_pairs(leans.design, group, groups)
        consistency = Consistency(consistency_scores, group, groups)
        # Without pairs of members, a shared view looks like noise, so it must not discount a gap in rates.
        inconsistency = [
            gap if has_pairs else None
            for gap, has_pairs in zip(consistency.gaps, self.has_member_pairs, strict=True)
        ]
        self.rate = rate_test(effects, inconsistency, leans, self._judgements.scale.values)
        if self.rate:
            self.pattern_p_value = pattern_test(leans, group, effects.means, consistency.slopes, seed)
            self.consistency_p_values = consistency.p_values()
            rates = effects.rates()
            self._rates = {self.names[index]: rates[index] for index in self.rate.tested}

    def may_share_a_group_view(self) -> Array:
        """(annotators,): whether their group departs from the others, and the cause cannot be tested."""
        groups = np.flatnonzero((self.consistency_p_values <= RISK) & ~self.has_member_pairs)
        return np.isin(self._group, groups)

    @property
    def rate_p_value(self) -> float:
        return self.rate.p_value if self.rate else 1.0

    @property
    def p_value(self) -> float:
        """For a difference in either rate or pattern, by a weighted Bonferroni correction."""
        return min(1.0, self.rate_p_value / RATE_SHARE, self.pattern_p_value / PATTERN_SHARE)

    def group_rates(self, column: int) -> dict[str, GroupRate]:
        """Every group's mean of one column of the values. An untested group has only the unadjusted one."""
        judgements, names = self._judgements, self.trait.names
        group = self.trait.group[judgements.annotator]
        known = group != NO_GROUP
        counts = np.bincount(group[known], minlength=len(names))
        unadjusted: Array = np.bincount(group[known], judgements.values[known, column], len(names)) / counts
        lowest, highest = float(judgements.scale.values.min()), float(judgements.scale.values.max())
        rates = {}
        for index, name in enumerate(names):
            rate, low, high = unadjusted[index], None, None
            if estimate := self._rates.get(name):
                rate, low, high = rate_interval(estimate, column, lowest, highest)
            rates[name] = GroupRate(
                annotators=self.sizes[index],
                judgements=counts[index],
                rate=rate,
                low=low,
                high=high,
                unadjusted=unadjusted[index],
            )
        return rates

    def contrasts(self) -> Iterator[Contrast]:
        """Each pair's t interval and test. By Bonferroni's correction, they hold together in a trait."""
        if self.effects is None:
            return
        measures = self._judgements.scale.measures
        pairs = list(combinations(range(len(self.names)), 2))
        gaps = [self.effects.between(*pair) for pair in track(pairs, "Comparing groups", len(pairs))]
        tests = len(measures) * sum(gap is not None for gap in gaps)
        noisy_groups = self.rate.explained_by_noise if self.rate else []
        for (first, second), gap in zip(pairs, gaps, strict=True):
            names = self.names[first], self.names[second]
            if gap is None:
                yield from (Contrast(*names, measure, None, None) for measure in measures)
                continue
            margins = gap.critical_value(RISK / tests) * gap.standard_error
            p_values = np.minimum(tests * gap.p_value(), 1)
            explained_by_noise = first in noisy_groups or second in noisy_groups
            for measure, value, margin, p_value in zip(measures, gap.value, margins, p_values, strict=True):
                difference = Interval(value, value - margin, value + margin)
                yield Contrast(*names, measure, difference, p_value, explained_by_noise)
