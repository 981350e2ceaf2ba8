"""Variance components, from each unit's unshrunk estimate and its precision, as in a meta-analysis.

For annotator a and column c, in a group g(t, a) of each trait t:

    estimates[a, c] ~ Normal(mean[c] + sum_t group[t, g(t, a), c] + annotator[a, c], 1 / precisions[a, c])
    group[t, g, c] ~ Normal(0, trait_variance[t])
    annotator[a, c] ~ Normal(0, annotator_variance * inflation[a]),  1 / inflation[a] ~ Gamma(df / 2, df / 2)

The last line makes annotators' effects Student-t. An outlier gets a large inflation, so its own effect
explains it and it weighs little in its groups. That fit only finds the outliers. The last pass takes all
other annotators as normal, since discounting every strong opinion would also erase a minority's real lean.
A lone outlier's inflation is then (inflation / limit) squared, which starts at 1 and is soon large.

Teams that share no posts are one more grouping, fitted as a trait is, and the annotators' variance is then
learnt within teams. Otherwise gaps between teams would pass for it, and noise would be shrunk too little.

References:
    Patterson and Thompson (1971), Biometrika 58: restricted maximum likelihood (REML).
    Lange, Little and Taylor (1989), JASA 84: fitting Student-t errors by reweighting.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from manyviews_score.arrays import Array

_VARIANCE_GRID = np.square(np.geomspace(0.02, 5, 30))
_REFINEMENTS = np.geomspace(0.8, 1.25, 9)
_CLEAR_EVIDENCE = 2.0  # in log likelihood, which chance passes about once in forty times
_DEGREES_OF_FREEDOM = 4.0
_OUTLIER_INFLATION = 2.6  # for one column, an effect of three times the Student-t scale
_PASSES, _REWEIGHTINGS = 3, 4


class _Camp(NamedTuple):
    """Outliers on one side are a camp if they are at least so many, and such a share of their group."""

    members: int
    share: float


_CAMPS = _Camp(3, 0.1), _Camp(2, 1 / 3)  # two in a larger group may be spammers


class VarianceComponents(NamedTuple):
    groupings: list[float]  # of each trait, and then of any teams
    annotators: Array  # (annotators,): the common variance times each one's inflation


def _totals(values: Array, teams: Any) -> Array:
    """Each column's sum: (1, columns), or (teams, columns) if there are teams."""
    return values.sum(axis=0, keepdims=True) if teams is None else teams.T @ values


def _weights_and_residuals(
    estimates: Array, precisions: Array, prior_variance: Array | float, teams: Any = None
) -> tuple[Array, Array]:
    """Each estimate's inverse marginal variance, and its distance from the weighted mean of its column."""
    weights = precisions / (1 + prior_variance * precisions)
    means = _totals(weights * estimates, teams) / _totals(weights, teams)
    return weights, estimates - (means if teams is None else teams @ means)


def learn_variance(
    estimates: Array,
    precisions: Array,
    plausible: float = math.inf,
    inflation: Array | float = 1.0,
    teams: Any = None,
) -> float:
    """The REML estimate, on a grid, of the variance of the true values behind (units, columns) estimates.

    Each column has a mean of its own, or one for each of the (units, teams) `teams`. A variance above
    `plausible` needs clear evidence against zero. `inflation` (units, 1) multiplies single units' variance.
    """

    def log_likelihood(variance: float) -> float:
        prior_variance = variance * inflation
        weights, residuals = _weights_and_residuals(estimates, precisions, prior_variance, teams)
        log_determinant = np.log1p(prior_variance * precisions).sum() + np.log(_totals(weights, teams)).sum()
        return -0.5 * float(log_determinant + (weights * np.square(residuals)).sum())

    coarse = max(_VARIANCE_GRID, key=log_likelihood)
    # One coarse step in the annotators' variance can decide whether a trait has any.
    best = float(max(coarse * _REFINEMENTS, key=log_likelihood))
    evidence = log_likelihood(best) - log_likelihood(0)
    if evidence <= 0:
        return 0.0
    return best if evidence > _CLEAR_EVIDENCE else min(best, plausible)


class _Backfitting:
    """Each step updates one part of the model, given the others."""

    def __init__(
        self, estimates: Array, precisions: Array, traits: Sequence[Any], expected: bool, teams: Any = None
    ) -> None:
        self._estimates, self._precisions, self._traits = estimates, precisions, traits
        self._expected, self._teams = expected, teams
        # Teams come last, so that a trait which coincides with them keeps its effect.
        self._groupings = traits if teams is None else [*traits, teams]
        self._group_effects = [np.zeros_like(estimates) for _ in self._groupings]  # of each annotator's group
        self.group_variances = [0.0] * len(self._groupings)
        self.variance, self.inflation = 0.0, np.ones((len(estimates), 1))

    def _within_groups(self) -> Array:
        return self._estimates - sum(self._group_effects)

    def update_annotators(self) -> None:
        plausible = math.inf if self._expected else 0
        self.variance = learn_variance(
            self._within_groups(), self._precisions, plausible, self.inflation, self._teams
        )

    def reweight(self) -> None:
        """EM steps for each annotator's inflation."""
        estimates, precisions = self._within_groups(), self._precisions
        for _ in range(_REWEIGHTINGS if self.variance else 0):
            prior_variance = self.variance * self.inflation
            weights, residuals = _weights_and_residuals(estimates, precisions, prior_variance)
            posterior_mean = prior_variance * weights * residuals
            posterior_variance = prior_variance / (1 + prior_variance * precisions)
            second_moment = (np.square(posterior_mean) + posterior_variance).sum(axis=1, keepdims=True)
            distance = second_moment / self.variance
            self.inflation = (_DEGREES_OF_FREEDOM + distance) / (_DEGREES_OF_FREEDOM + estimates.shape[1])

    def update_groups(self) -> None:
        # However much an annotator judged, their weight in a group is at most one over their prior variance.
        weights = self._precisions / (1 + self.variance * self.inflation * self._precisions)
        for number, members in enumerate(self._groupings):
            partial_residuals = self._within_groups() + self._group_effects[number]
            precisions = members.T @ weights
            means = members.T @ (weights * partial_residuals) / precisions
            plausible = self.variance if self._expected and members is not self._teams else 0
            variance = learn_variance(means, precisions, plausible)
            group_weights, residuals = _weights_and_residuals(means, precisions, variance)
            self.group_variances[number] = variance
            self._group_effects[number] = members @ (variance * group_weights * residuals)

    def backfit(self, are_people: bool, robust: bool) -> None:
        for _ in range(_PASSES):
            if are_people:
                self.update_annotators()
                if robust:
                    self.reweight()
            self.update_groups()

    @property
    def is_outlier(self) -> Array:
        return self.inflation[:, 0] > _OUTLIER_INFLATION

    def in_camp(self, is_outlier: Array) -> Array:
        """(annotators,): the outliers who lean the same way as several others of one of their groups.

        A camp is a real part of its group. Discounting it would give the group the view of its other members.
        """
        _, residuals = _weights_and_residuals(self._estimates, self._precisions, self.variance)
        both_ways = np.hstack([residuals, -residuals])
        sides = np.eye(both_ways.shape[1], dtype=np.float32)[both_ways.argmax(axis=1)] * is_outlier[:, None]
        camp_share, in_trio = np.zeros(len(is_outlier)), np.zeros(len(is_outlier), bool)
        for members in self._traits:
            counts, sizes = members.T @ sides, members.sum(axis=0)  # (groups, sides) and (groups,)
            shares = counts / sizes[:, None]
            is_camp = np.any([(counts >= camp.members) & (shares >= camp.share) for camp in _CAMPS], axis=0)
            camp_share = np.maximum(camp_share, (members @ (shares * is_camp) * sides).sum(axis=1))
            in_trio |= members @ (sizes <= 3) > 0
        # One outlier is a third of a group of three, so only a larger share elsewhere keeps them in full.
        return camp_share > np.where(in_trio, 1 / 3, 0)


def lone_suspects(is_suspect: Array, estimates: Array, precisions: Array, traits: Sequence[Any]) -> Array:
    """(annotators,): the suspects that form no camp, with each other or with the Student-t outliers."""
    if not is_suspect.any():
        return is_suspect
    state = _Backfitting(estimates, precisions, traits, expected=True)
    state.backfit(are_people=True, robust=True)
    return is_suspect & ~state.in_camp(is_suspect | state.is_outlier)


def learn_variances(
    estimates: Array,
    precisions: Array,
    traits: Sequence[Any],
    are_people: bool,
    expected: bool,
    robust: bool = True,
    teams: Any = None,
) -> VarianceComponents:
    """By backfitting. Estimates and precisions are (annotators, columns).

    A trait is a sparse (annotators, groups) matrix of ones. Unless the annotators `are_people`, they have no
    effects of their own. Every variance needs clear evidence, unless the effect is `expected`: then the
    annotators' needs none, and nor does a trait's that is no larger. Unless `robust`, annotators are normal.
    `teams` is a matrix like a trait's.
    """
    state = _Backfitting(estimates, precisions, traits, expected, teams)
    state.backfit(are_people, robust)
    if robust and are_people:
        is_lone = state.is_outlier & ~state.in_camp(state.is_outlier)
        state.inflation = np.where(is_lone[:, None], np.square(state.inflation / _OUTLIER_INFLATION), 1)
        state.update_annotators()
        state.update_groups()
    return VarianceComponents(state.group_variances, state.variance * state.inflation[:, 0])
