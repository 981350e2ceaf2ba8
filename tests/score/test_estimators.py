"""The estimators of shares, against reference libraries and in simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
from scipy import stats
from scipy.special import ndtr
from statsmodels.api import OLS
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from manyviews_score.answers.estimates import (
    Sample,
    Votes,
    prediction_powered,
    regression_slope,
    shifted_share,
)
from manyviews_score.answers.intervals import difference, normal_quantile, student_quantile, wilson

Z = normal_quantile(0.05)
counts = st.integers(1, 500).flatmap(lambda size: st.tuples(st.integers(0, size), st.just(size)))


@given(counts)
def test_wilsons_interval_is_statsmodels(count):
    positive, size = count
    expected = proportion_confint(positive, size, method="wilson")
    assert wilson(positive / size, size, Z)[1:] == pytest.approx(expected, abs=1e-9)


@given(counts, counts)
def test_a_difference_is_newcombes(first, second):
    found = difference(*(wilson(positive / size, size, Z) for positive, size in (first, second)))
    expected = confint_proportions_2indep(*first, *second, method="newcomb")
    assert found[1:] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("freedom", [2, 2.5, 3, 5, 10, 1000])
def test_students_quantile_is_scipys(freedom):
    assert student_quantile(0.05, freedom) == pytest.approx(stats.t.isf(0.025, freedom), rel=0.01)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_share_and_its_interval_are_ppis(weighted):
    """The lake is so much larger than the sample that it does not matter whether it is finite."""
    random = np.random.default_rng(0)
    chance = random.beta(1, 2, 1_000_000)
    probability, truth = np.sqrt(chance), (random.random(2000) < chance[:2000]).astype(float)
    weights = random.uniform(1, 3, 2000) if weighted else np.ones(2000)
    sample = Sample(truth, probability[:2000], weights)
    found = prediction_powered(sample, probability.mean(), len(probability), 0.8).interval()
    arguments = truth, sample.probability, probability
    assert found.value == pytest.approx(ppi_mean_pointestimate(*arguments, lam=0.8, w=weights).item())
    low, high = np.ravel(ppi_mean_ci(*arguments, alpha=0.05, lam=0.8, w=weights))
    assert found[1:] == pytest.approx((low, high), abs=0.001)


def test_the_reliance_on_the_model_is_ppis():
    random = np.random.default_rng(0)
    chance = random.beta(1, 2, 1_000_000)
    probability = (chance + random.normal(0, 0.2, len(chance))).clip(0, 1)
    sample = Sample((random.random(5000) < chance[:5000]).astype(float), probability[:5000], np.ones(5000))
    found = prediction_powered(sample, probability.mean(), len(probability), regression_slope(sample))
    expected = ppi_mean_pointestimate(sample.truth, sample.probability, probability).item()
    assert found.share == pytest.approx(expected, abs=2e-4)


def test_a_groups_variance_is_clustered_by_annotator_and_post():
    random, people, posts = np.random.default_rng(0), 60, 300
    post, annotator = np.divmod(np.arange(people * posts), people)
    level = random.normal(size=posts)[post] + random.normal(0, 0.5, people)[annotator]
    vote = (level + random.normal(size=len(post)) > 0).astype(float)
    sample = Sample(vote.reshape(posts, people).mean(axis=1), np.zeros(posts), np.ones(posts))
    found = prediction_powered(sample, 0, 100_000, 0, Votes(post, annotator, vote)).people
    clusters = {"groups": np.stack([post, annotator], axis=1)}
    expected = OLS(vote, np.ones(len(vote))).fit(cov_type="cluster", cov_kwds=clusters).bse.item()
    assert found.between + found.shared == pytest.approx(expected**2, rel=0.01)


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.7])
def test_the_shifted_share_finds_a_changed_base_rate(rate):
    """Each class's posts stay as they were in training, where 30% were positive."""
    random = np.random.default_rng(0)
    feature = random.normal(2.0 * (random.random(200_000) < rate))
    odds = 0.3 / 0.7 * np.exp(2 * feature - 2)
    assert shifted_share(odds / (1 + odds), np.ones(len(odds)), 0.3) == pytest.approx(rate, abs=0.005)


# Over so many runs, the coverage of a true 95% interval has a standard error of 0.005.
RUNS, LEAST_COVERAGE = 2000, 0.935


def simulated_intervals(seed, rate=0.3, size=200, posts=20_000, model="right", uneven=False, unsure=0.0):
    """The true share of one lake, and the interval from each of many samples of it."""
    random = np.random.default_rng(seed)
    chance = random.beta(2 * rate, 2 * (1 - rate), posts)
    truth = (random.random(posts) < chance).astype(float)
    truth[random.random(posts) < unsure * chance] = np.nan
    probability = {"right": chance, "biased": np.sqrt(chance), "backwards": 1 - chance}[model]
    rates = 0.08 + np.sqrt(probability * (1 - probability)) if uneven else np.ones(posts)
    cumulative, intervals = np.cumsum(rates / rates.sum()), []
    for _ in range(RUNS):
        if uneven:  # with replacement, which is close enough for 1% of the posts
            drawn = np.searchsorted(cumulative, random.random(size))
        else:
            drawn = random.choice(posts, size, replace=False)
        sample = Sample(truth[drawn], probability[drawn], 1 / rates[drawn])
        slope = regression_slope(Sample(*(part[~np.isnan(sample.truth)] for part in sample)))
        intervals.append(prediction_powered(sample, probability.mean(), posts, slope).interval())
    return np.nanmean(truth), intervals


def coverage(truth, intervals):
    return np.mean([interval.low <= truth <= interval.high for interval in intervals])


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"model": "biased", "uneven": True},
        {"model": "backwards"},
        {"rate": 0.02, "model": "backwards"},
        {"size": 30},
        {"size": 300, "posts": 500},
        {"unsure": 0.3},
    ],
    ids=str,
)
def test_a_shares_interval_covers_95_percent(design):
    assert coverage(*simulated_intervals(0, **design)) >= LEAST_COVERAGE


def test_a_differences_interval_covers_95_percent():
    first, first_intervals = simulated_intervals(0, rate=0.5)
    second, second_intervals = simulated_intervals(1, rate=0.3)
    differences = map(difference, first_intervals, second_intervals)
    assert coverage(first - second, differences) >= LEAST_COVERAGE


@pytest.mark.parametrize("members", [3, 10, 40])
def test_a_groups_interval_covers_95_percent(members):
    """Each run has new posts and new members, three of whom judge each post. The true rate is a half."""
    random, posts, intervals = np.random.default_rng(0), 200, []
    post = np.arange(posts).repeat(3)
    annotator = np.arange(len(post)) % members
    for _ in range(RUNS):
        level = random.normal(size=posts)
        lean = random.normal(0, 0.35, members)
        vote = (level[post] + lean[annotator] + random.normal(size=len(post)) > 0).astype(float)
        sample = Sample(vote.reshape(posts, 3).mean(axis=1), ndtr(level), np.ones(posts))
        votes = Votes(post, annotator, vote)
        intervals.append(prediction_powered(sample, 0.5, 100_000, regression_slope(sample), votes).interval())
    assert coverage(0.5, intervals) >= LEAST_COVERAGE
