"""All the tests of one trait."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from manyviews_score.answers.intervals import RISK, Interval
from manyviews_score.arrays import Array
from manyviews_score.options import FEWEST_ANNOTATORS
from manyviews_train.people.differences.consistency import Consistency
from manyviews_train.people.differences.effects import Estimate, GroupEffects
from manyviews_train.people.differences.pattern import pattern_test
from manyviews_train.people.differences.rates import RateTest, rate_interval, rate_test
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


class TraitAnalysis:
    """Only groups of three or more who shared a post with someone are tested, and the largest 200 at most."""

    def __init__(
        self, judgements: Judgements, leans: Leans, consistency_scores: Leans | None, trait: Trait, seed: int
    ) -> None:
        self._judgements, self.trait = judgements, trait
        has_group = trait.group != NO_GROUP
        self.sizes = np.bincount(trait.group[has_group], minlength=len(trait.names))
        sharing = np.bincount(
            trait.group[has_group], judgements.design.evidence[has_group] > 0, len(trait.names)
        )
        largest = np.sort(np.argsort(-sharing, kind="stable")[:MOST_GROUPS])
        self._tested = largest[sharing[largest] >= FEWEST_ANNOTATORS]
        self.names = [trait.names[place] for place in self._tested]  # the arrays below follow these
        self.effects: GroupEffects | None = None
        self.rate: RateTest | None = None
        self.pattern_p_value, self.consistency_p_values = 1.0, np.ones(len(self._tested))
        self._rates: list[Estimate | None] = [None] * len(self._tested)
        if len(self._tested) < 2:
            return
        group = np.where(
            np.isin(trait.group, self._tested), np.searchsorted(self._tested, trait.group), NO_GROUP
        )
        self.effects = effects = GroupEffects(leans, group, len(self._tested))
        consistency = Consistency(consistency_scores, group, len(self._tested))
        self.rate = rate_test(effects, consistency, leans, judgements.scale.values)
        if self.rate:
            self.pattern_p_value = pattern_test(leans, group, effects.means, consistency.slopes, seed)
            self.consistency_p_values = consistency.p_values()
            rates = effects.rates()
            self._rates = [rates[place] if place in self.rate.tested else None for place in range(len(rates))]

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
            for measure, value, margin, p_value in zip(measures, gap.value, margins, p_values, strict=True):
                yield Contrast(*names, measure, Interval(value, value - margin, value + margin), p_value)
