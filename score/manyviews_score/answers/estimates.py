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

    between: float  # between its members, including each one's noise
    freedom: float  # the degrees of freedom of `between`
    shared: float  # from posts that several members judged


@dataclass(frozen=True)
class Estimate:
    share: float
    variance: float  # over draws of the sample
    effective: float  # Kish's effective sample size
    people: AnnotatorVariance | None = None
    unreached: float = 0.0  # the share of the posts that no sample could have drawn

    def interval(self, risk: float = RISK) -> Interval:
        """Wilson's interval, at the size of the simple random sample that would have this variance."""
        z, variance = normal_quantile(risk), self.variance
        if self.people:
            # `between` gets Student's quantile, and `shared` the normal one (Banerjee, 1961).
            between = self.people.between * (student_quantile(risk, self.people.freedom) / z) ** 2
            variance = max(variance, between + self.people.shared)
        low = high = self.share
        if variance > 0:
            # Agresti and Coull's (1998) adjustment keeps the size above 0 at a share of 0 or 1.
            adjusted = (self.share * self.effective + 2) / (self.effective + 4)
            size = adjusted * (1 - adjusted) / variance
            # Wilson's undercovers near a small count (Brown, Cai and DasGupta, 2001): widen it by one.
            positives, negatives = self.share * size, (1 - self.share) * size
            below = 1 / size if positives < _SMALL_COUNT else 0.0
            above = 1 / size if negatives < _SMALL_COUNT else 0.0
            low = wilson(max(0.0, self.share - below), size, z).low
            high = wilson(min(1.0, self.share + above), size, z).high
        # Posts that were out of reach may be all negative, or all positive.
        reached = 1 - self.unreached
        return Interval(self.share, low * reached, high * reached + self.unreached)


def regression_slope(sample: Sample) -> float:
    """The λ that gives the least variance: the slope of the labels on the probabilities.

    It is 0 where the two are uncorrelated, so a useless model does not widen the interval (Angelopoulos,
    Duchi and Zrnic, 2023, "PPI++").
    """
    if np.count_nonzero(sample.weights) < 3:
        return 0.0
    (variance, covariance), _ = np.cov(sample.probability, sample.truth, aweights=sample.weights**2)
    return float(np.clip(covariance / variance, 0, _STEEPEST_SLOPE)) if variance > 1e-9 else 0.0


def _shares_of_posts(weights: Array, posts: int) -> Array:
    """The weights scaled to sum to 1, with each labelled post standing for itself at least."""
    unlabelled = posts - len(weights)
    if not unlabelled:
        return np.full(posts, 1 / posts)
    others = np.maximum(weights * posts / weights.sum() - 1, 0)  # the other posts that each stands for
    return (1 + others * unlabelled / others.sum()) / posts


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
    votes_per_post = np.bincount(votes.post)
    weights = (shares / votes_per_post)[votes.post]
    weighted_errors = weights * errors

    workloads = np.bincount(votes.annotator, weights)
    annotator_errors = np.bincount(votes.annotator, weighted_errors)
    leave_one_out_shifts = annotator_errors / (1 - workloads)
    between = np.square(leave_one_out_shifts).sum() * (1 - 1 / len(workloads))
    effective_annotators = 1 / np.square(workloads).sum()

    post_errors = np.bincount(votes.post, weighted_errors)
    # Each vote's square is already in `between`, so only the products of different votes remain.
    shared = np.square(post_errors).sum() - np.square(weighted_errors).sum()
    return AnnotatorVariance(float(between), float(effective_annotators - 1), max(0.0, float(shared)))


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
    # The finite population correction, per post.
    undrawn = 1 - 1 / (shares * posts) if votes is None else np.ones(count)
    effective = 1 / np.square(shares).sum()
    squared_errors = np.square(shares * (residuals - correction))
    freedom = max(1, count - 2)  # a mean and a slope were fitted
    variance = undrawn @ squared_errors * count / freedom
    # A floor of two pseudo-errors, since a small sample may hold none of the model's rare mistakes.
    variance += _UNSEEN_MISTAKES * (shares @ undrawn) / effective**2
    people = None
    if votes is not None:
        vote_errors = votes.vote - slope * sample.probability[votes.post] - correction
        people = _annotator_variance(votes, vote_errors, shares)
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
        likelihoods = rate * positive + (1 - rate) * negative
        gradient = posts @ ((positive - negative) / likelihoods)
        low, high = (rate, high) if gradient > 0 else (low, rate)
    return (low + high) / 2
