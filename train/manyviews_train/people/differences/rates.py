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
    explained_by_noise: list[int]  # the groups whose clear gap is no more than their noise could give
    column: int  # of the values, on which the groups differ most clearly
    group: int  # that stands out there
    tested: list[int]  # the groups that enough posts link to others


def _drift(leans: Leans, values: Array) -> Array:
    """How far a group's rate moves per unit of inconsistency, if that comes from random answers.

    A share s of such answers moves it by s * (middle - mean), where the middle is the mean of the scale's
    values. To first order they add s * E(random answer - post's level)² / σ² to the inconsistency.
    """
    to_middle = values.mean(axis=0) - leans.values.mean(axis=0)
    distance = values.var(axis=0).sum() + to_middle @ to_middle + leans.signal()
    return to_middle * leans.noise.sum() / distance


def _p_value_beyond_noise(gap: Effect, inconsistency: Effect | None, drift: Array) -> Array:
    """Of the gap in rates less what a clear inconsistency explains. 0 if there is nothing to subtract."""
    if inconsistency is None or inconsistency.p_value().item() > RISK:
        return np.zeros_like(gap.value)
    explained = inconsistency.value * drift
    left = np.maximum(np.abs(gap.value) - np.abs(explained), 0)
    p_values = Effect(left, np.hypot(gap.error, inconsistency.error * drift), gap.freedom).p_value()
    return np.where(explained * gap.value > 0, p_values, 0)


def rate_test(
    effects: GroupEffects, inconsistency: list[Effect | None], leans: Leans, values: Array
) -> RateTest | None:
    """Each group against the rest by a t test, with Bonferroni's correction for the groups and the classes.

    The gap of a noisier group must also be more than its noise explains. `values` are the scale's. None if no
    group can be compared.
    """
    gaps = {group: gap for group in range(len(effects.set)) if (gap := effects.against_rest(group))}
    if not gaps:
        return None
    tested, drift = list(gaps), _drift(leans, values)
    in_pairs = np.bincount(effects.set)[effects.set[tested]] == 2  # there, both groups' tests are the same
    tests = np.ceil(len(tested) - in_pairs.sum() / 2) * values.shape[1]
    plain = tests * np.array([gap.p_value() for gap in gaps.values()])  # (groups, columns)
    beyond_noise = [_p_value_beyond_noise(gap, inconsistency[group], drift) for group, gap in gaps.items()]
    p_values = np.maximum(plain, beyond_noise)
    row, column = np.unravel_index(p_values.argmin(), p_values.shape)
    is_explained = ((plain <= RISK) & (p_values > RISK)).any(axis=1)
    return RateTest(
        p_value=min(1.0, p_values.min()),
        plain_p_value=min(1.0, plain.min()),
        explained_by_noise=[tested[at] for at in np.flatnonzero(is_explained)],
        column=int(column),
        group=tested[row],
        tested=tested,
    )


def rate_interval(rate: Effect, column: int, lowest: float, highest: float) -> Interval:
    """Wilson's on the scale's range (Korn and Graubard, 1998), since near an end the error is one-sided.

    Of several classes, the one shown is chosen by its gaps, so the intervals hold for all classes together.
    """
    span, quantile = highest - lowest, float(rate.quantile(RISK / len(rate.value))[column])
    share, error = float(np.clip((rate.value[column] - lowest) / span, 0, 1)), rate.error[column] / span
    tempered = float(np.clip(share, min(error, 0.5), max(1 - error, 0.5)))  # at an end, the size would be 0
    interval = wilson(share, tempered * (1 - tempered) / error**2, quantile)
    # Wilson's is shorter on the side of the nearer end, which is right only for plain counts.
    low, high = min(interval.low, share - quantile * error), max(interval.high, share + quantile * error)
    return Interval(*(float(lowest + span * np.clip(end, 0, 1)) for end in (share, low, high)))
