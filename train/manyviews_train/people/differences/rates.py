"""Whether groups differ in how often they give a label, or in how high they rate."""

from typing import NamedTuple

import numpy as np

from manyviews_score.answers.intervals import RISK, Interval, wilson
from manyviews_score.arrays import Array
from manyviews_train.people.differences.effects import Effect, GroupEffects
from manyviews_train.people.leans import Leans


class RateTest(NamedTuple):
    p_value: float
    plain_p_value: float  # without allowing for noise
    explained_by_noise: list[int]  # the groups whose significant gap is no more than their noise could give
    column: int  # the column of the values with the smallest p-value
    group: int  # and the group that has it
    tested: list[int]  # the groups that enough posts link to others


def _drift(leans: Leans, values: Array) -> Array:
    """(columns,): how far a group's rate moves per unit of inconsistency, if that comes from random answers.

    A share s of such answers moves it by s * (middle - mean), where the middle is the mean of the scale's
    values. To first order they add s * E(random answer - post's level)² / σ² to the inconsistency.
    """
    to_middle = values.mean(axis=0) - leans.values.mean(axis=0)
    mean_squared_error = values.var(axis=0).sum() + to_middle @ to_middle + leans.post_variance()
    return to_middle * leans.noise_variance.sum() / mean_squared_error


def _p_value_beyond_noise(gap: Effect, inconsistency: Effect | None, drift: Array) -> Array:
    """(columns,): the p-value of the gap in rates, less the part that a significant inconsistency explains.

    It is 0 where nothing is explained, so that the plain p-value decides.
    """
    if inconsistency is None or inconsistency.p_value().item() > RISK:
        return np.zeros_like(gap.value)
    explained = inconsistency.value * drift
    remainder = Effect(
        value=np.maximum(np.abs(gap.value) - np.abs(explained), 0),
        standard_error=np.hypot(gap.standard_error, inconsistency.standard_error * drift),
        df=gap.df,
    )
    has_the_gaps_sign = explained * gap.value > 0
    return np.where(has_the_gaps_sign, remainder.p_value(), 0)


def rate_test(
    effects: GroupEffects, inconsistency: list[Effect | None], leans: Leans, values: Array
) -> RateTest | None:
    """Each group against the rest by a t test, with Bonferroni's correction for the groups and the classes.

    The gap of a noisier group must also be more than its noise explains. `values` is the scale's (labels,
    columns). None if no group can be compared.
    """
    sets = effects.set_of_group
    gaps = {group: gap for group in range(len(sets)) if (gap := effects.against_rest(group))}
    if not gaps:
        return None
    tested = list(gaps)
    # In a set of two, both groups' tests are the same one.
    in_sets_of_two = (np.bincount(sets)[sets[tested]] == 2).sum()
    tests = np.ceil(len(tested) - in_sets_of_two / 2) * values.shape[1]
    plain = tests * np.array([gap.p_value() for gap in gaps.values()])  # (tested groups, columns)
    drift = _drift(leans, values)
    beyond_noise = [_p_value_beyond_noise(gap, inconsistency[group], drift) for group, gap in gaps.items()]
    p_values = np.maximum(plain, beyond_noise)
    row, column = np.unravel_index(p_values.argmin(), p_values.shape)
    is_explained = ((plain <= RISK) & (p_values > RISK)).any(axis=1)
    return RateTest(
        p_value=min(1.0, p_values.min()),
        plain_p_value=min(1.0, plain.min()),
        explained_by_noise=[tested[index] for index in np.flatnonzero(is_explained)],
        column=int(column),
        group=tested[row],
        tested=tested,
    )


def rate_interval(rate: Effect, column: int, lowest: float, highest: float) -> Interval:
    """The union of Wilson's interval and the t interval, on a scale from `lowest` to `highest`.

    Near an end of the scale the error is skewed, which Wilson's interval at the effective sample size allows
    for (Korn and Graubard, 1998). It also shortens the side towards that end, which is valid only for plain
    counts, so the t interval is kept there.

    The class that is shown is picked for its gaps, so Bonferroni's correction covers all the columns.
    """
    span = highest - lowest
    critical_value = float(rate.critical_value(RISK / len(rate.value))[column])
    share = float(np.clip((rate.value[column] - lowest) / span, 0, 1))
    error = rate.standard_error[column] / span
    # Kept one standard error away from 0 and 1, where the effective size would be 0.
    inner_share = float(np.clip(share, min(error, 0.5), max(1 - error, 0.5)))
    effective_size = inner_share * (1 - inner_share) / error**2
    score_interval = wilson(share, effective_size, critical_value)
    low = min(score_interval.low, share - critical_value * error)
    high = max(score_interval.high, share + critical_value * error)
    return Interval(*(float(lowest + span * np.clip(end, 0, 1)) for end in (share, low, high)))
