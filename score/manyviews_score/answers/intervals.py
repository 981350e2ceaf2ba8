"""Confidence intervals for shares. `risk` is the chance that one misses, which is 0.05 for 95%."""

import math
from statistics import NormalDist
from typing import NamedTuple

RISK = 0.05


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def normal_quantile(risk: float) -> float:
    return NormalDist().inv_cdf(1 - risk / 2)


def student_quantile(risk: float, freedom: float) -> float:
    """By Fisher's expansion (Abramowitz and Stegun, 1964, 26.7.5), since scoring does without SciPy.

    At 95% it is within 1% from two degrees of freedom on, and 11.3 for 12.7 at one.
    """
    z = normal_quantile(risk)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / max(freedom, 1) ** power for power, term in enumerate(terms))


def wilson(share: float, size: float, quantile: float) -> Interval:
    """Wilson's (1927) score interval: the p for which (share - p)**2 <= quantile**2 * p * (1 - p) / size.

    For a weighted or clustered sample, `size` is the effective one (Korn and Graubard, 1998).
    """
    prior = quantile**2 / size
    centre = (share + prior / 2) / (1 + prior)
    half_width = math.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    # Rounding must not put an end outside [0, 1], or on the wrong side of the share.
    low = max(0.0, min(share, centre - half_width))
    high = min(1.0, max(share, centre + half_width))
    return Interval(share, low, high)


def difference(first: Interval, second: Interval) -> Interval:
    """The first less the second, for independent estimates, by Newcombe's (1998) method 10.

    Each end is the difference, moved by the root of the summed squares of the two margins that lead that way.
    """
    gap = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Interval(gap, gap - below, gap + above)
