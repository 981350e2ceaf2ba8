"""Annotators whose labels do not follow the posts: random, constant or inverted."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from manyviews_score.arrays import Array, softmax
from manyviews_train.people.design import Design, indicators
from manyviews_train.people.leans import Leans

# The mixture's components: an annotator's slope as a multiple of the common one, and its prior probability.
_SLOPES = np.array([-1.0, 0.0, 0.5, 1.0, 1.5])
_PRIOR = np.array([0.01, 0.04, 0.15, 0.55, 0.25])
_INVERTED, _RANDOM = 0, 1  # indices into those
_PRIOR_ANNOTATORS = 50  # the prior's weight
_EM_STEPS = 30
_BIAS_PRIOR_JUDGEMENTS = 2.0  # the weight with which an annotator's label shares are pulled to everyone's
_BIAS_STEPS = 3
_STRONG_LEAN = 4.0  # as an odds ratio
_UNLIKELY = 0.01
_MOST_FITTED = 50_000  # judgements


class Carelessness(NamedTuple):
    """Each array is (annotators,)."""

    random: Array  # the posterior probability of a slope of 0
    inverted: Array  # and of a negative one
    constant: Array  # whether they gave one label throughout, which even a strong lean would make unlikely


def _support(leans: Leans, values: Array) -> Array:
    """(judgements, labels): how far the post's other judgements favour each label, scaled to variance 1."""
    design = leans.design
    _, others_sum = leans.deviations_and_sums_of_others()
    other_counts = design.post_sizes[design.post] - 1
    # The post's level as the others saw it, shrunk towards 0 where they are few.
    shrinkage = leans.noise_variance.sum() / leans.post_variance()
    post_level = others_sum / (other_counts + shrinkage)[:, None]
    support = post_level @ (values - values.mean(axis=0)).T
    return support / max(support.std(), 1e-9)


def _fit_common_model(support: Array, label: Array) -> tuple[Array, float]:
    """The intercepts, (labels,), and slope of the conditional logit softmax(intercepts + slope * support).

    scikit-learn's multinomial regression has a slope for each label, and cannot share one.
    """
    step = 1 + len(label) // _MOST_FITTED
    support = support[::step]
    chosen = np.eye(support.shape[1])[label[::step]]

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        intercepts, slope = parameters[:-1], parameters[-1]
        log_probabilities = log_softmax(intercepts + slope * support, axis=1)
        errors = np.exp(log_probabilities) - chosen
        loss = -(chosen * log_probabilities).sum()
        gradient = np.append(errors.sum(axis=0), (errors * support).sum())
        # A slight L2 penalty keeps the slope finite where everyone agrees.
        return loss + parameters @ parameters / 20, gradient + parameters / 10

    fitted = minimize(loss_and_gradient, np.zeros(support.shape[1] + 1), jac=True, method="L-BFGS-B").x
    return fitted[:-1], max(0.0, float(fitted[-1]))


def _log_likelihoods(design: Design, logits: Array, label: Array, counts: Array) -> Array:
    """(annotators,): the log likelihood of each one's labels, under (judgements, labels) logits plus a bias.

    Each annotator's bias for each label is fitted by iterative scaling, so that their expected counts match
    `counts`, (annotators, labels).
    """
    overall_shares = (counts.sum(axis=0) + 1) / (counts.sum() + counts.shape[1])
    observed = counts + _BIAS_PRIOR_JUDGEMENTS * overall_shares
    biases = np.zeros(counts.shape)
    for _ in range(_BIAS_STEPS):
        expected = design.annotator_sums(softmax(logits + biases[design.annotator]))
        expected += _BIAS_PRIOR_JUDGEMENTS * softmax(np.log(overall_shares) + biases)
        biases += np.log(observed / expected)
    log_probabilities = log_softmax(logits + biases[design.annotator], axis=1)
    return design.annotator_sums(log_probabilities[np.arange(len(label)), label])


def _posteriors(log_likelihoods: Array) -> Array:
    """(annotators, slopes), in and out. The mixture's weights are fitted by expectation-maximisation."""
    weights = _PRIOR
    for _ in range(_EM_STEPS):
        posteriors = softmax(log_likelihoods + np.log(weights))
        members = posteriors.sum(axis=0) + _PRIOR_ANNOTATORS * _PRIOR
        weights = members / (len(posteriors) + _PRIOR_ANNOTATORS)
    return posteriors


def _suspiciously_constant(design: Design, logits: Array, label: Array, counts: Array) -> Array:
    """(annotators,): whether each gave one label only, where that is unlikely even with a strong lean."""
    probability = softmax(logits)[np.arange(len(label)), label]
    with_strong_lean = _STRONG_LEAN * probability / (_STRONG_LEAN * probability + 1 - probability)
    is_shared = design.post_sizes[design.post] > 1
    log_likelihoods = design.annotator_sums(is_shared * np.log(with_strong_lean))
    return (np.count_nonzero(counts, axis=1) == 1) & (log_likelihoods < np.log(_UNLIKELY))


def find_careless(leans: Leans, label: Array, values: Array) -> Carelessness:
    """A mixture model of how steeply each annotator follows the others, much like MACE (Hovy et al., 2013).

    A label's logit is its intercept, the annotator's bias, and a slope times its support among the post's
    other annotators. Careful people have about the common slope, random ones none, and inverted ones its
    negative. Where labels are rare or the others agree on nothing, the posteriors stay near the prior.

    `label` is (judgements,), and `values` is the scale's (labels, columns).
    """
    design = leans.design
    support = _support(leans, values)
    intercepts, slope = _fit_common_model(support, label)
    counts = (design.annotators.T @ indicators(label, len(values))).toarray()
    log_likelihoods = [
        _log_likelihoods(design, intercepts + multiple * slope * support, label, counts)
        for multiple in _SLOPES
    ]
    posteriors = _posteriors(np.stack(log_likelihoods, axis=1))
    return Carelessness(
        random=posteriors[:, _RANDOM],
        inverted=posteriors[:, _INVERTED],
        constant=_suspiciously_constant(design, intercepts + slope * support, label, counts),
    )
