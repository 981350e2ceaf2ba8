"""From each trait's tests to what was found, allowing for the number of traits, and in words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manyviews_score.answers.intervals import RISK
from manyviews_score.options import FEWEST_ANNOTATORS
from manyviews_train.people.differences.analysis import PATTERN_SHARE, RATE_SHARE, TraitAnalysis
from manyviews_train.people.judgements import Scale
from manyviews_train.people.results import GroupRate, TraitFindings, describe_p_value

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
    noisy &= analysis.can_show_own_view
    rate_is_noise = bool(analysis.rate and analysis.rate.plain_p_value / RATE_SHARE <= risk and not in_rate)
    return _Found(
        p_value, in_rate, in_posts, [analysis.names[at] for at in np.flatnonzero(noisy)], rate_is_noise
    )


def _named(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _called_in(analysis: TraitAnalysis) -> str:
    return f"the others' labels decided which posts {_named(analysis.called_in)} saw, as with tie-breaks"


def _why_no_telling(analysis: TraitAnalysis) -> str:
    if len(analysis.trait.names) < 2:
        return "there is only one group"
    if analysis.called_in:
        return f"{_called_in(analysis)}, so there is no telling"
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


def _findings(
    analysis: TraitAnalysis, found: _Found, rates: dict[str, GroupRate], measure: str
) -> Iterator[str]:
    p_value = describe_p_value(found.p_value)
    how, verb, which = "how often", "they give a label", "which posts they give a label"
    if measure == "mean rating":
        how, verb, which = "how high", "they rate", "which posts they rate high"
    if found.in_rate:
        both = ", and in which posts" if found.in_posts else ""
        extremes = _range_of_rates(analysis, rates, measure)
        yield f"the groups differ in {how} {verb}{both} ({p_value}): {extremes}"
    elif found.in_posts:
        yield f"the groups differ in {which}, and not clearly in {how} ({p_value})"
    elif found.rate_is_noise:
        yield f"no clear difference ({p_value}) but for a gap in rates that noisier answers alone could give"
    elif not analysis.can_show_own_view.all():
        yield f"no clear difference in {how} {verb} ({p_value}), though a small one could be missed"
    else:
        yield f"no clear difference ({p_value}), though a small one could be missed"
    if found.less_consistent:
        yield f"less consistent than the others on the same posts: {_named(found.less_consistent)}"


def _limits(analysis: TraitAnalysis, found: _Found) -> Iterator[str]:
    sets = _sets(analysis)
    linked = {name for own in sets for name in own}
    unpaired = [analysis.names[at] for at in np.flatnonzero(~analysis.can_show_own_view)]
    if (unpaired := [name for name in unpaired if name in linked]) and not found.in_posts:
        yield (
            f"noise, or a view of their own, cannot be tested for {_named(unpaired)}, since few posts have "
            "two members and a third judgement"
        )
    if unlinked := [name for name in analysis.names if name not in linked]:
        yield f"too few posts link {_named(unlinked)} to the others to tell"
    if analysis.called_in:
        yield f"{_called_in(analysis)}, so those are not tested"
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
        if analysis.rate:
            clauses = [*_findings(analysis, found, rates, measure), *_limits(analysis, found)]
        else:
            clauses = [_why_no_telling(analysis)]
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
