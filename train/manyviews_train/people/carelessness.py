"""Annotators whose labels do not follow the posts: random, constant or inverted."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from manyviews_score.arrays import Array, softmax
from manyviews_train.people.design import Design, indicators
from manyviews_train.people.leans import Leans

# An annotator's slope on the others' view, as a multiple of the usual one, and its prior probability.
_SLOPES = np.array([-1.0, 0.0, 0.5, 1.0, 1.5])
_PRIOR = np.array([0.01, 0.04, 0.15, 0.55, 0.25])
_PRIOR_PEOPLE, _MIXTURE_STEPS = 50, 30
_HABIT_PRIOR = 2.0  # in judgements
_HABIT_STEPS = 3
_STRONG_LEAN = 4.0  # as a ratio of odds
_UNLIKELY = 0.01
_MOST_FITTED = 50_000


class Carelessness(NamedTuple):
    """Each array has an entry per annotator."""

    random: Array  # posterior probabilities
    inverted: Array
    constant: Array  # whether they gave one label throughout, where even a strong lean would not


def _usual_model(support: Array, label: Array) -> tuple[Array, float]:
    """The intercepts and slope of a multinomial logit, softmax(intercepts + slope * support)."""
    step = 1 + len(label) // _MOST_FITTED
    support, chosen = support[::step], np.eye(support.shape[1])[label[::step]]

    def loss(parameters: Array) -> tuple[float, Array]:
        log_chances = log_softmax(parameters[:-1] + parameters[-1] * support, axis=1)
        errors = np.exp(log_chances) - chosen
        gradient = np.append(errors.sum(axis=0), (errors * support).sum())
        # A slight penalty keeps the slope finite where everyone agrees.
        return -(chosen * log_chances).sum() + parameters @ parameters / 20, gradient + parameters / 10

    fitted = minimize(loss, np.zeros(support.shape[1] + 1), jac=True, method="L-BFGS-B").x
    return fitted[:-1], max(0.0, float(fitted[-1]))


def _log_likelihoods(design: Design, logits: Array, label: Array, counts: Array) -> Array:
    """Of each annotator's labels, with their habit of giving each label fitted by iterative scaling."""
    usual = (counts.sum(axis=0) + 1) / (counts.sum() + counts.shape[1])
    habits = np.zeros(counts.shape)
    for _ in range(_HABIT_STEPS):
        expected = design.annotator_sums(softmax(logits + habits[design.annotator]))
        expected += _HABIT_PRIOR * softmax(np.log(usual) + habits)
        habits += np.log((counts + _HABIT_PRIOR * usual) / expected)
    log_chances = log_softmax(logits + habits[design.annotator], axis=1)[np.arange(len(label)), label]
    return design.annotator_sums(log_chances)


def _posteriors(log_likelihoods: Array) -> Array:
    """(annotators, slopes). How common each slope is here is learnt by expectation-maximisation."""
    shares = _PRIOR
    for _ in range(_MIXTURE_STEPS):
        posteriors = softmax(log_likelihoods + np.log(shares))
        shares = (posteriors.sum(axis=0) + _PRIOR_PEOPLE * _PRIOR) / (len(posteriors) + _PRIOR_PEOPLE)
    return posteriors


def find_careless(leans: Leans, label: Array, values: Array) -> Carelessness:
    """Bayes' rule over how steeply each annotator follows the others, much like MACE (Hovy et al., 2013).

    A label's logit is its intercept, the annotator's habit, and a slope times its support among the post's
    other annotators. Careful people have about the usual slope, random ones none, and inverted ones its
    negative. Where labels are rare or the others agree on nothing, the evidence is weak and nobody is named.
    """
    design, (_, others) = leans.design, leans.own_and_others()
    company = design.size[design.post] - 1
    view = others / (company + leans.noise.sum() / leans.signal())[:, None]  # few others say little
    support = view @ (values - values.mean(axis=0)).T
    support /= max(support.std(), 1e-9)
    intercepts, slope = _usual_model(support, label)
    counts = (design.annotators.T @ indicators(label, len(values))).toarray()

    likelihoods = [
        _log_likelihoods(design, intercepts + each * slope * support, label, counts) for each in _SLOPES
    ]
    inverted, random, *_ = _posteriors(np.stack(likelihoods, axis=1)).T
    chance = softmax(intercepts + slope * support)[np.arange(len(label)), label]
    leaning_chance = _STRONG_LEAN * chance / (_STRONG_LEAN * chance + 1 - chance)
    unlikely = design.annotator_sums((company > 0) * np.log(leaning_chance)) < np.log(_UNLIKELY)
    return Carelessness(random, inverted, unlikely & (np.count_nonzero(counts, axis=1) == 1))
