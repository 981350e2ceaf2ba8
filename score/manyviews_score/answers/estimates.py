"""Estimators of a share of posts, from a model's probabilities and a labelled sample."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manyviews_score.answers.intervals import RISK, Interval, normal_quantile, student_quantile, wilson
from manyviews_score.arrays import Array

_STEEPEST_SLOPE = 2
_UNSEEN_MISTAKES = 2
_SMALL_COUNT = 20
_BISECTIONS = 20


class Sample(NamedTuple):
    """Each array has an entry per labelled post."""

    truth: Array  # NaN where the post got no answer
    probability: Array
    weights: Array  # how many posts each stands for, in any unit. 0 if it stands only for itself


class Votes(NamedTuple):
    """Each array has an entry per judgement."""

    post: Array  # its place in the sample
    annotator: Array  # numbered from 0
    vote: Array


class AnnotatorVariance(NamedTuple):
    """The variance of a group's share, split by where it comes from."""

    between: float  # between its members, each with their own noise
    freedom: float  # of that estimate
    shared: float  # from posts that several members judged


@dataclass(frozen=True)
class Estimate:
    share: float
    variance: float  # over draws of the sample
    effective: float  # Kish's number of labelled posts
    people: AnnotatorVariance | None = None
    unreached: float = 0.0  # the share of the posts that no sample could have drawn

    def interval(self, risk: float = RISK) -> Interval:
        """Wilson's, at the number of plain random labels that would give this variance."""
        z, variance = normal_quantile(risk), self.variance
        if self.people:
            # Each part of the variance is weighted by its own quantile (Banerjee, 1961).
            between = self.people.between * (student_quantile(risk, self.people.freedom) / z) ** 2
            variance = max(variance, between + self.people.shared)
        low = high = self.share
        if variance > 0:
            tempered = (self.share * self.effective + 2) / (self.effective + 4)  # Agresti and Coull's
            size = tempered * (1 - tempered) / variance
            # Wilson's undercovers near a small count (Brown, Cai and DasGupta, 2001): widen it by one.
            below, above = (count < _SMALL_COUNT for count in (self.share * size, (1 - self.share) * size))
            low = wilson(max(0.0, self.share - below / size), size, z).low
            high = wilson(min(1.0, self.share + above / size), size, z).high
        # Posts that were out of reach may be all negative, or all positive.
        return Interval(self.share, low * (1 - self.unreached), high * (1 - self.unreached) + self.unreached)


def regression_slope(sample: Sample) -> float:
    """The λ that gives the least variance: the slope of the labels on the probabilities.

    It is 0 where the model says nothing of the labels, so that it can do no harm (Angelopoulos, Duchi and
    Zrnic, 2023, "PPI++").
    """
    if np.count_nonzero(sample.weights) < 3:
        return 0.0
    (spread, together), _ = np.cov(sample.probability, sample.truth, aweights=sample.weights**2)
    return float(np.clip(together / spread, 0, _STEEPEST_SLOPE)) if spread > 1e-9 else 0.0


def _shares_of_posts(weights: Array, posts: int) -> Array:
    """The weights scaled to sum to 1, with each labelled post standing for itself at least."""
    others = np.maximum(weights * posts / weights.sum() - 1, 0)
    unlabelled = posts - len(weights)
    return (1 + (others * unlabelled / others.sum() if unlabelled else 0 * others)) / posts


def _linearised(truth: Array, shares: Array) -> Array:
    """Values for all posts whose mean, and its variance, are those of the answered posts' mean.

    This is Taylor's linearisation of a domain's mean (Särndal et al., 1992, section 5.8).
    """
    answered = ~np.isnan(truth)
    mean = np.average(truth[answered], weights=shares[answered])
    return mean + np.where(answered, truth - mean, 0) / shares[answered].sum()


def _annotator_variance(votes: Votes, errors: Array, shares: Array) -> AnnotatorVariance:
    """Two-way clustering, by annotator and by post (Cameron, Gelbach and Miller, 2011).

    Between annotators it is the jackknife's, which leaves out one person at a time.
    """
    weights = (shares / np.bincount(votes.post))[votes.post]
    parts = weights * errors
    workloads, totals = np.bincount(votes.annotator, weights), np.bincount(votes.annotator, parts)
    between = np.square(totals / (1 - workloads)).sum() * (1 - 1 / len(totals))
    shared = np.square(np.bincount(votes.post, parts)).sum() - np.square(parts).sum()
    return AnnotatorVariance(
        float(between), float(1 / np.square(workloads).sum() - 1), max(0.0, float(shared))
    )


def prediction_powered(
    sample: Sample, mean_probability: float, posts: int, slope: float, votes: Votes | None = None
) -> Estimate:
    """The mean label of all the posts, by prediction-powered inference (Angelopoulos et al., 2023).

    With λ as `slope`, and weights w that sum to 1:

        share = λ * mean_probability + Σ w * e,  where e = truth - λ * probability
        variance = Σ (1 - 1 / (w * posts)) * w**2 * (e - Σ w * e)**2

    This is survey sampling's regression estimator (Särndal et al., 1992, chapter 6), and is valid whatever
    the model. It is about these posts, so with all of them labelled its variance is 0. With `votes` it is
    about one member of a group instead, and the variance between members remains.
    """
    count, shares = len(sample.truth), _shares_of_posts(sample.weights, posts)
    residuals = _linearised(sample.truth, shares) - slope * sample.probability
    correction = shares @ residuals
    undrawn = 1 - 1 / (shares * posts) if votes is None else np.ones(count)
    effective = 1 / np.square(shares).sum()
    variance = undrawn @ np.square(shares * (residuals - correction)) * count / max(1, count - 2)
    # A floor of two pseudo-errors, since a small sample may hold none of the model's rare mistakes.
    variance += _UNSEEN_MISTAKES * (shares @ undrawn) / effective**2
    people = None
    if votes is not None:
        people = _annotator_variance(
            votes, votes.vote - slope * sample.probability[votes.post] - correction, shares
        )
    share = np.clip(slope * mean_probability + correction, 0, 1)
    return Estimate(float(share), float(variance) if variance > 1e-12 else 0.0, float(effective), people)


def shifted_share(probabilities: Array, posts: Array, base_rate: float) -> float:
    """The base rate under which these scores are likeliest, if only that has changed since training.

    It is the fixed point of Saerens, Latinne and Decaestecker's (2002) expectation-maximisation: the π that
    maximises Σ log(π * p / base_rate + (1 - π) * (1 - p) / (1 - base_rate)). A change in what posts look like
    moves it too, and nothing shows which happened, so it has no interval. `posts` counts each probability.
    """
    positive, negative = probabilities / base_rate, (1 - probabilities) / (1 - base_rate)
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        rate = (low + high) / 2
        rises = posts @ ((positive - negative) / (rate * positive + (1 - rate) * negative)) > 0
        low, high = (rate, high) if rises else (low, rate)
    return (low + high) / 2
