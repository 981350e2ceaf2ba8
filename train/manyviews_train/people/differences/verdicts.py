"""Each trait's findings, corrected for the number of traits and put into words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manyviews_score.answers.intervals import RISK
from manyviews_score.options import FEWEST_ANNOTATORS
from manyviews_train.people.differences.analysis import PATTERN_SHARE, RATE_SHARE, TraitAnalysis
from manyviews_train.people.judgements import Scale
from manyviews_train.people.results import GroupRate, TraitFindings, describe_p_value

_CONSISTENCY_ALPHA = 0.02
_HINT_OF_PATTERN = 0.1  # as a p-value
_MOST_NAMED = 5


class _Conclusions(NamedTuple):
    p_value: float
    in_rate: bool
    in_posts: bool
    less_consistent: list[str]
    rate_is_noise: bool  # the rates would differ, were it not that noise explains the gap


def holm(p_values: list[float]) -> list[float]:
    """Holm's (1979) correction: the k-th smallest of n is multiplied by n - k + 1, keeping their order.

    Neither SciPy nor scikit-learn has it. It equals statsmodels' `multipletests(method="holm")`.
    """
    order = np.argsort(p_values, kind="stable")
    multipliers = np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * multipliers)
    return np.minimum(corrected, 1.0).tolist()


def _conclude(analysis: TraitAnalysis, p_value: float, alpha: float, traits: int) -> _Conclusions:
    """`p_value` is the corrected one, and `alpha` is the level at which Holm's method tests this trait."""
    differs = p_value <= RISK
    in_rate = differs and analysis.rate_p_value / RATE_SHARE <= alpha
    in_posts = differs and analysis.pattern_p_value / PATTERN_SHARE <= alpha
    differs_in_plain_rate = analysis.rate is not None and analysis.rate.plain_p_value / RATE_SHARE <= alpha
    less_consistent = []
    # A group with a shared view departs from the others too, so any hint of one rules out calling it noisy.
    if analysis.pattern_p_value > _HINT_OF_PATTERN:
        is_noisy = (analysis.consistency_p_values * traits <= _CONSISTENCY_ALPHA) & analysis.has_member_pairs
        less_consistent = [analysis.names[index] for index in np.flatnonzero(is_noisy)]
    rate_is_noise = differs_in_plain_rate and not in_rate
    return _Conclusions(p_value, in_rate, in_posts, less_consistent, rate_is_noise)


def _name_list(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _describe_selection(analysis: TraitAnalysis) -> str:
    groups = _name_list(analysis.selected_by_labels)
    return f"the others' labels decided which posts {groups} saw, as with tie-breaks"


def _why_untestable(analysis: TraitAnalysis) -> str:
    if len(analysis.trait.names) < 2:
        return "there is only one group"
    if analysis.selected_by_labels:
        return f"{_describe_selection(analysis)}, so there is no telling"
    if (analysis.sizes >= FEWEST_ANNOTATORS).sum() < 2:
        return "too few annotators to tell"
    if analysis.effects and any(map(analysis.effects.is_comparable, range(len(analysis.names)))):
        return "too few posts link the groups, so there is no telling"
    return "the groups saw different posts, so there is no telling"


def _range_of_rates(analysis: TraitAnalysis, rates: dict[str, GroupRate], measure: str) -> str:
    """The lowest and highest group in the set that has the most significant one."""
    effects, test = analysis.effects, analysis.rate
    assert effects and test
    sets = effects.set_of_group
    linked = [group for group in test.tested if sets[group] == sets[test.group]]
    linked.sort(key=lambda group: effects.means[group, test.column])
    lowest, highest = analysis.names[linked[0]], analysis.names[linked[-1]]
    if rates[lowest].low is None or rates[highest].low is None:
        return f"{measure} is lowest for {lowest} and highest for {highest}"
    return f"{measure} {rates[lowest].rate:.2f} for {lowest} to {rates[highest].rate:.2f} for {highest}"


def _sets(analysis: TraitAnalysis) -> list[list[str]]:
    if not (analysis.effects and analysis.rate):
        return []
    sets: dict[int, list[str]] = {}
    for group in analysis.rate.tested:
        sets.setdefault(analysis.effects.set_of_group[group], []).append(analysis.names[group])
    return list(sets.values())


def _finding_clauses(
    analysis: TraitAnalysis, found: _Conclusions, rates: dict[str, GroupRate], measure: str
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
    elif not analysis.has_member_pairs.all():
        yield f"no clear difference in {how} {verb} ({p_value}), though a small one could be missed"
    else:
        yield f"no clear difference ({p_value}), though a small one could be missed"
    if found.less_consistent:
        yield f"less consistent than the others on the same posts: {_name_list(found.less_consistent)}"


def _caveat_clauses(analysis: TraitAnalysis, found: _Conclusions) -> Iterator[str]:
    sets = _sets(analysis)
    linked = {name for names in sets for name in names}
    unpaired = [
        name
        for name, has_pairs in zip(analysis.names, analysis.has_member_pairs, strict=True)
        if name in linked and not has_pairs
    ]
    if unpaired and not found.in_posts:
        yield (
            f"noise, or a view of their own, cannot be tested for {_name_list(unpaired)}, since few posts "
            "have two members and a third judgement"
        )
    if unlinked := [name for name in analysis.names if name not in linked]:
        yield f"too few posts link {_name_list(unlinked)} to the others to tell"
    if analysis.selected_by_labels:
        yield f"{_describe_selection(analysis)}, so those are not tested"
    if len(sets) > 1:
        yield f"the groups form {len(sets)} sets that saw different posts, and are compared within each"


def judge(analyses: dict[str, TraitAnalysis], scale: Scale, questions: int = 1) -> dict[str, TraitFindings]:
    """Holm's method corrects for the traits, and Bonferroni's for testing so many questions."""
    p_values = [analysis.p_value for analysis in analyses.values()]
    findings = {}
    for (name, analysis), among_traits in zip(analyses.items(), holm(p_values), strict=True):
        p_value = min(1.0, questions * among_traits)
        holm_multiplier = sum(other >= analysis.p_value for other in p_values)
        found = _conclude(analysis, p_value, RISK / (questions * holm_multiplier), questions * len(analyses))
        column = analysis.rate.column if analysis.rate else 0
        rates, measure = analysis.group_rates(column), scale.measures[column]
        if analysis.rate:
            clauses = [*_finding_clauses(analysis, found, rates, measure), *_caveat_clauses(analysis, found)]
        else:
            clauses = [_why_untestable(analysis)]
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
