"""`compare`'s verdict, on simulated arms whose true quality is known."""

import numpy as np
import pytest
from scipy import stats

from manyviews_score.format.aggregation import RULES
from manyviews_train.assess.significance import Arm, Outcomes, simultaneous_intervals, summarise

MODELS = "logistic", "svm", "forest", "xgboost"
ARMS = [Arm(model, "real", way, rule) for model in MODELS for way in ("none", "balanced") for rule in RULES]
REFERENCE = ARMS[0]


def compared(seed, arms=ARMS, accuracies=None, posts=300, positive_share=0.5, shared_errors=0.0):
    """An arm is right on 75% of the posts, unless `accuracies` says otherwise."""
    random = np.random.default_rng(seed)
    truth = (random.random(posts) < positive_share).astype(int)
    difficulty, outcomes = random.random(posts), Outcomes()
    for arm in arms:
        draws = np.where(random.random(posts) < shared_errors, difficulty, random.random(posts))
        is_right = draws < (accuracies or {}).get(arm, 0.75)
        outcomes.labels[arm].append(np.where(is_right, truth, 1 - truth))
    return summarise(outcomes, truth, REFERENCE, seen_in_training=0, redrawn=False)


def best_row(result):
    return max(result.rows, key=lambda row: row.macro_f1)


@pytest.mark.parametrize(("correlation", "independent_tests"), [(0, 20), (1, 1)])
def test_the_critical_value_is_sidaks_for_independent_estimates_and_plain_for_equal_ones(
    correlation, independent_tests
):
    noise = np.random.default_rng(0).normal(size=(21, 50_000))
    errors = correlation * noise[0] + (1 - correlation) * noise[1:]
    estimates, scales = np.arange(20.0), np.geomspace(0.01, 10, 20)
    low, high = simultaneous_intervals(estimates, estimates[:, None] + scales[:, None] * errors).T
    expected = stats.norm.isf((1 - 0.95 ** (1 / independent_tests)) / 2)
    assert (high - estimates) / scales == pytest.approx(expected, rel=0.02)
    assert (estimates - low) / scales == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"shared_errors": 0.9}, {"positive_share": 0.1}])
def test_the_best_of_many_equal_arms_is_seldom_said_to_win(settings):
    runs = 100
    results = [compared(seed, **settings) for seed in range(runs)]
    wins = sum("It beats" in result.verdict[0] for result in results)
    uncorrected_wins = sum((best_row(result).gain_interval or [0])[0] > 0 for result in results)
    most_by_chance = stats.binom.ppf(0.99, runs, 0.025)  # a win takes the upper tail of a 95% interval
    assert wins <= most_by_chance < uncorrected_wins


@pytest.mark.parametrize("seed", range(3))
def test_a_real_gain_is_found_among_many_equal_arms(seed):
    better = ARMS[17]
    result = compared(seed, accuracies={better: 0.85}, posts=800)
    low, high = best_row(result).simultaneous_gain_interval
    assert result.verdict[0].startswith(f"{better.name} scores highest")
    assert "It beats" in result.verdict[0]
    assert (
        f"({100 * low:+.1f} to {100 * high:+.1f} points, corrected for picking the best of 31)"
        in (result.verdict[0])
    )
    assert low < best_row(result).gain_interval[0] < best_row(result).gain_interval[1] < high
    assert low < 0.1 < high


def test_arms_that_predict_alike_leave_the_reference_as_the_best():
    result = compared(0, ARMS[:3], shared_errors=1)
    assert result.verdict[0].endswith("It is the reference.")
    assert [row.simultaneous_gain_interval for row in result.rows] == [None, (0, 0), (0, 0)]


def test_controls_are_not_contenders():
    control = REFERENCE._replace(groups="none")
    result = compared(0, [REFERENCE, control], accuracies={control: 0.95})
    assert result.verdict[0].endswith("It is the reference.")


def test_the_shuffled_controls_are_corrected_for_the_number_of_models():
    def margin(models):
        arms = [REFERENCE._replace(model=m, groups=groups) for m in models for groups in ("real", "shuffled")]
        line = compared(0, arms, accuracies={REFERENCE: 0.95}).verdict[1]
        assert line.startswith("logistic: real groups predict the majority better than random ones")
        low, _, high = line.partition("(")[2].split()[:3]
        return float(high) - float(low)

    assert 1.15 < margin(MODELS) / margin(MODELS[:1]) < 1.4


@pytest.mark.slow
def test_the_intervals_over_seeds_and_over_posts_cover_the_true_score():
    random, runs, seeds, posts, accuracy = np.random.default_rng(0), 600, 4, 300, 0.75
    misses = np.zeros(2)
    for _ in range(runs):
        truth, outcomes = random.integers(2, size=posts), Outcomes()
        for is_right in random.random((seeds, posts)) < accuracy:
            outcomes.labels[REFERENCE].append(np.where(is_right, truth, 1 - truth))
        (row,) = summarise(outcomes, truth, REFERENCE, seen_in_training=0, redrawn=True).rows
        # With balanced classes and errors, macro-F1 tends to the accuracy.
        misses += [not low <= accuracy <= high for low, high in (row.seed_interval, row.post_interval)]
    fewest, most = stats.binom.interval(0.99, runs, 0.05)
    assert fewest <= misses.min() <= misses.max() <= most
