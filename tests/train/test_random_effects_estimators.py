"""The posterior mode and the variance components, against references and planted truth."""

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.optimize import minimize, minimize_scalar
from scipy.sparse import eye_array, hstack
from scipy.special import expit, log_softmax, softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

from manyviews_train.fit.groups.effects import Term, fit_effects, indicator
from manyviews_train.fit.groups.variances import learn_variance, learn_variances

LOG_ODDS = np.array([[-0.5, 0.5]])
GRID_STEP = 0.25  # the nearest variance on the grid is within this share


def intercepts(unit, variances):
    return Term(unit, np.ones((len(unit), 1)), LOG_ODDS, eye_array(len(variances), format="csr"), variances)


def binary_votes(random, log_odds):
    return np.eye(2)[(random.random(len(log_odds)) < expit(log_odds)).astype(int)]


def test_random_intercepts_equal_ridge_logistic_regression():
    random = np.random.default_rng(0)
    unit = random.integers(20, size=500)
    votes, weights = binary_votes(random, random.normal(size=20)[unit]), random.uniform(0.2, 1, 500)
    (effects,), _ = fit_effects([intercepts(unit, np.full(20, 0.7))], 0 * votes, votes * weights[:, None])
    ridge = LogisticRegression(alpha=1 / 0.7, fit_intercept=False, tol=1e-8)
    ridge.fit(np.eye(20)[unit], votes[:, 1], sample_weight=weights)
    assert effects[:, 0] == pytest.approx(ridge.coef_[0], abs=0.005)


def test_crossed_and_nested_effects_equal_a_dense_optimisers():
    """Three labels, offsets, intercepts per post, and two slopes per group and per annotator."""
    random, judgements = np.random.default_rng(1), 200
    post, annotator = random.integers(5, size=judgements), random.integers(4, size=judgements)
    covariates, loadings = random.normal(size=(judgements, 2)), random.normal(size=(2, 3))
    offsets, votes = random.normal(size=(judgements, 3)), np.eye(3)[random.integers(3, size=judgements)]
    group, variances = np.array([0, 0, 1, 1]), np.array([1, 1, 0.2, 0.2, 0.2, 3])

    def loss(flat):
        of_posts, slopes = flat[:5], flat[5:].reshape(6, 2, 2)
        coefficients = slopes[group[annotator]] + slopes[2 + annotator]
        logits = offsets + np.outer(of_posts[post], loadings[0])
        logits += np.einsum("jw,jwc,cl->jl", covariates, coefficients, loadings)
        penalty = np.square(of_posts).sum() / 0.5 + np.square(slopes).sum(axis=(1, 2)) @ (1 / variances)
        return penalty / 2 - (votes * log_softmax(logits, axis=1)).sum()

    membership = hstack([indicator(group, 2), eye_array(4)], format="csr")
    terms = [
        Term(post, np.ones((judgements, 1)), loadings[:1], eye_array(5, format="csr"), np.full(5, 0.5)),
        Term(annotator, covariates, loadings, membership, variances),
    ]
    effects, probabilities = fit_effects(terms, offsets, votes)
    assert np.concatenate(effects, axis=None) == pytest.approx(minimize(loss, np.zeros(29)).x, abs=0.02)
    logits = offsets + terms[0].logits(effects[0]) + terms[1].logits(effects[1])
    assert probabilities == pytest.approx(softmax(logits, axis=1), abs=1e-5)


def test_planted_intercepts_are_recovered_unless_their_variance_is_zero():
    random, planted = np.random.default_rng(2), np.array([-1.5, 0, 0.5, 2, 2])
    unit, offset = random.integers(5, size=20_000), random.normal(size=20_000)
    term, votes = intercepts(unit, np.array([4.0, 4, 4, 4, 0])), binary_votes(random, offset + planted[unit])
    (effects,), _ = fit_effects([term], offset[:, None] * LOG_ODDS, votes)
    assert effects[:4, 0] == pytest.approx(planted[:4], abs=0.12)
    assert effects[4, 0] == 0


def noisy_estimates(random, truth):
    precisions = random.uniform(2, 30, truth.shape)
    return truth + random.normal(size=truth.shape) / np.sqrt(precisions), precisions


@pytest.mark.parametrize("units", [4, 50])
def test_with_equal_precisions_the_variance_is_the_sample_variance_less_the_noise(units):
    estimates = np.random.default_rng(3).normal(5, 1.5, (units, 1))
    expected = estimates.var(ddof=1) - 1 / 4
    assert learn_variance(estimates, np.full((units, 1), 4.0)) == pytest.approx(expected, rel=GRID_STEP)


@pytest.mark.parametrize("seed", range(3))
def test_the_variance_maximises_the_likelihood_of_error_contrasts(seed):
    """That is the definition of REML."""
    random = np.random.default_rng(seed)
    inflation = random.uniform(0.5, 4, (4, 1))
    estimates, precisions = noisy_estimates(random, random.normal([-2, 0, 3], np.sqrt(inflation), (4, 3)))
    contrasts = null_space(np.ones((1, 4))).T

    def loss(variance):
        marginal = variance * inflation + 1 / precisions
        return -sum(
            multivariate_normal.logpdf(contrasts @ column, cov=(contrasts * variances) @ contrasts.T)
            for column, variances in zip(estimates.T, marginal.T, strict=True)
        )

    expected = minimize_scalar(loss, bounds=(0, 25)).x
    assert learn_variance(estimates, precisions, inflation=inflation) == pytest.approx(
        expected, rel=GRID_STEP
    )


@pytest.mark.parametrize("planted", [0.05, 0.5, 4])
def test_a_planted_variance_is_recovered(planted):
    random = np.random.default_rng(4)
    estimates, precisions = noisy_estimates(random, random.normal(1, np.sqrt(planted), (3000, 2)))
    assert learn_variance(estimates, precisions) == pytest.approx(planted, rel=GRID_STEP)


def test_noise_is_seldom_clear_evidence_of_a_variance():
    random = np.random.default_rng(5)
    found = [learn_variance(*noisy_estimates(random, np.zeros((20, 1))), plausible=0) for _ in range(300)]
    assert np.count_nonzero(found) <= 12


def test_each_trait_gets_its_own_variance_and_an_outlier_a_large_one():
    random = np.random.default_rng(6)
    real, idle = random.integers(100, size=(2, 2000))
    group_effects, individual = random.normal(0, 1, 100), random.normal(0, 0.5, 2000)
    individual[0] = 8
    estimates, precisions = noisy_estimates(random, (group_effects[real] + individual)[:, None])
    traits = [indicator(real, 100), indicator(idle, 100)]
    components = learn_variances(estimates, precisions, traits, are_people=True, expected=True)
    assert components.groupings == pytest.approx([group_effects.var(), 0], rel=GRID_STEP, abs=0.01)
    assert np.median(components.annotators) == pytest.approx(0.25, abs=0.1)
    assert components.annotators[0] > 20 * np.median(components.annotators)
    assert np.mean(components.annotators == components.annotators.min()) > 0.95  # no discount for the rest
