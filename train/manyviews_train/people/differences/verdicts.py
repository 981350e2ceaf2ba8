"""From each trait's tests to what was found, allowing for the number of traits, and in words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manyviews_score.answers.intervals import RISK
from manyviews_score.options import FEWEST_ANNOTATORS
from manyviews_train.people.differences.analysis import PATTERN_SHARE, RATE_SHARE, TraitAnalysis
from manyviews_train.people.judgements import Scale
from manyviews_train.people.results import GroupRate, TraitFindings

_CONSISTENCY_RISK = 0.02
_HINT_OF_PATTERN = 0.1  # as a p-value
_MOST_NAMED = 5


class _Found(NamedTuple):
    p_value: float
    in_rate: bool
    in_posts: bool
    less_consistent: list[str]
    rate_is_noise: bool  # the rates would differ, were it not that noise explains the gap


def holm(p_values: list[float]) -> list[float]:
    """Holm's (1979) correction: the k-th smallest of n is multiplied by n - k + 1, keeping their order."""
    order = np.argsort(p_values, kind="stable")
    corrected = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1.0)[np.argsort(order)].tolist()


def _found(analysis: TraitAnalysis, p_value: float, risk: float, traits: int) -> _Found:
    """`risk` is what Holm's method left for this trait."""
    differs = p_value <= RISK
    in_rate = differs and analysis.rate_p_value / RATE_SHARE <= risk
    in_posts = differs and analysis.pattern_p_value / PATTERN_SHARE <= risk
    # A group with a view of its own departs from the others too, and must not be called noisy for it.
    may_have_own_view = analysis.pattern_p_value <= _HINT_OF_PATTERN
    noisy = (analysis.consistency_p_values * traits <= _CONSISTENCY_RISK) & (not may_have_own_view)
    rate_is_noise = bool(analysis.rate and analysis.rate.plain_p_value / RATE_SHARE <= risk and not in_rate)
    return _Found(
        p_value, in_rate, in_posts, [analysis.names[at] for at in np.flatnonzero(noisy)], rate_is_noise
    )


def _named(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _why_no_telling(analysis: TraitAnalysis) -> str:
    if len(analysis.trait.names) < 2:
        return "there is only one group"
    if (analysis.sizes >= FEWEST_ANNOTATORS).sum() < 2:
        return "too few annotators to tell"
    if analysis.effects and any(map(analysis.effects.has_company, range(len(analysis.names)))):
        return "too few posts link the groups, so there is no telling"
    return "the groups saw different posts, so there is no telling"


def _range_of_rates(analysis: TraitAnalysis, rates: dict[str, GroupRate], measure: str) -> str:
    effects, test = analysis.effects, analysis.rate
    assert effects and test
    linked = [place for place in test.tested if effects.set[place] == effects.set[test.group]]
    linked.sort(key=lambda place: effects.means[place, test.column])
    lowest, highest = analysis.names[linked[0]], analysis.names[linked[-1]]
    if rates[lowest].low is None or rates[highest].low is None:
        return f"{measure} is lowest for {lowest} and highest for {highest}"
    return f"{measure} {rates[lowest].rate:.2f} for {lowest} to {rates[highest].rate:.2f} for {highest}"


def _sets(analysis: TraitAnalysis) -> list[list[str]]:
    if not (analysis.effects and analysis.rate):
        return []
    sets: dict[int, list[str]] = {}
    for place in analysis.rate.tested:
        sets.setdefault(analysis.effects.set[place], []).append(analysis.names[place])
    return list(sets.values())


def _clauses(
    analysis: TraitAnalysis, found: _Found, rates: dict[str, GroupRate], measure: str
) -> Iterator[str]:
    p_value = "p < 0.001" if found.p_value < 0.001 else f"p = {found.p_value:.3f}"
    how, verb, which = "how often", "they give a label", "which posts they give a label"
    if measure == "mean rating":
        how, verb, which = "how high", "they rate", "which posts they rate high"
    if found.in_rate:
        both = ", and in which posts" if found.in_posts else ""
        extremes = _range_of_rates(analysis, rates, measure)
        yield f"the groups differ in {how} {verb}{both} ({p_value}): {extremes}"
    elif found.in_posts:
        yield f"the groups differ in {which}, and not clearly in {how} ({p_value})"
    else:
        yield f"no clear difference ({p_value}), though a small one could be missed"
    if found.less_consistent:
        yield f"less consistent than the others on the same posts: {_named(found.less_consistent)}"
    if found.rate_is_noise and not found.in_posts:
        yield "the gap in their rates is one that noisier answers alone could give"
    sets = _sets(analysis)
    if untested := [name for name in analysis.names if not any(name in own for own in sets)]:
        yield f"too few posts link {_named(untested)} to the others to tell"
    if len(sets) > 1:
        yield f"the groups form {len(sets)} sets that saw different posts, and are compared within each"


def judge(analyses: dict[str, TraitAnalysis], scale: Scale) -> dict[str, TraitFindings]:
    p_values = [analysis.p_value for analysis in analyses.values()]
    findings = {}
    for (name, analysis), p_value in zip(analyses.items(), holm(p_values), strict=True):
        not_smaller = sum(other >= analysis.p_value for other in p_values)
        found = _found(analysis, p_value, RISK / not_smaller, len(analyses))
        column = analysis.rate.column if analysis.rate else 0
        rates, measure = analysis.group_rates(column), scale.measures[column]
        clauses = _clauses(analysis, found, rates, measure) if analysis.rate else [_why_no_telling(analysis)]
        findings[name] = TraitFindings(
            p_value=p_value,
            rate_p_value=analysis.rate_p_value,
            pattern_p_value=analysis.pattern_p_value,
            differs=found.in_rate or found.in_posts,
            differs_in_rate=found.in_rate,
            differs_in_posts=found.in_posts,
            less_consistent=found.less_consistent,
            too_few=analysis.rate is None,
            measure=measure,
            verdict="; ".join(clauses),
            groups=rates,
            sets=_sets(analysis),
        )
    return findings
