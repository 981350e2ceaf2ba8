"""The metrics that are not a plain call of a library, against the libraries."""

import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, f1_score, roc_auc_score

from manyviews_score.arrays import softmax
from manyviews_train.fit import metrics


def labelled(classes, perspectives=3, posts=120):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=posts)
    scores = np.eye(classes)[truth, None] + random.normal(size=(posts, perspectives, classes))
    return truth, softmax(scores.round()).astype(np.float32), random.lognormal(size=posts)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cells_at_once", [1, 2500, 10**9])
def test_each_resample_is_scikit_learns_macro_f1_however_they_are_batched(
    monkeypatch, weighted, cells_at_once
):
    monkeypatch.setattr(metrics, "_RESAMPLES", 10)
    monkeypatch.setattr(metrics, "_CELLS_AT_ONCE", cells_at_once)
    truth, probabilities, weights = labelled(4)
    truth[truth == 2] = 0
    runs, random, expected = probabilities.argmax(axis=2).T, np.random.default_rng(0), []
    for _ in range(10):
        drawn = random.integers(len(truth), size=len(truth))
        options = {"average": "macro", "sample_weight": weights[drawn] if weighted else None}
        expected.append(np.mean([f1_score(truth[drawn], run[drawn], **options) for run in runs]))
    assert metrics.bootstrap_f1(truth, runs, weights if weighted else None) == pytest.approx(expected)


def test_the_confusion_matrix_is_scikit_learns():
    truth, probabilities, weights = labelled(3)
    predicted = probabilities[:, 0].argmax(axis=1)
    expected = confusion_matrix(truth, predicted, labels=range(4), sample_weight=weights)
    assert metrics.confusion(truth, predicted, 4, weights) == pytest.approx(expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_each_perspectives_auc_is_scikit_learns(classes, weighted):
    truth, probabilities, weights = labelled(classes)
    probabilities[:, 2] = 1 / classes
    weights = weights if weighted else np.full(len(truth), 3.0)
    expected = [
        roc_auc_score(truth, one[:, 1] if classes == 2 else one, multi_class="ovr", sample_weight=weights)
        for one in probabilities.swapaxes(0, 1)
    ]
    assert metrics.auc_by_perspective(truth, probabilities, weights) == pytest.approx(expected)


def test_auc_leaves_out_the_classes_that_do_not_occur():
    truth, probabilities, _ = labelled(3)
    truth[truth == 1] = 0
    expected = np.mean([roc_auc_score(truth == label, probabilities[:, 0, label]) for label in (0, 2)])
    equal = np.ones(len(truth))
    assert metrics.auc(truth, probabilities[:, 0]) == pytest.approx(expected)
    assert metrics.auc_by_perspective(truth, probabilities, equal)[0] == pytest.approx(expected)
    assert metrics.auc_by_perspective(0 * truth, probabilities, equal) == [None] * 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [2, 3])
def test_quality_takes_one_class_and_probabilities_that_rounding_took_past_one(classes):
    truth, probability = np.zeros(5, int), np.zeros((5, classes), np.float32)
    probability[:, 0] = 1.001
    found = metrics.quality(truth, truth, probability)
    assert (found.macro_f1, found.auc, found.brier) == (1, None, pytest.approx(0, abs=1e-5))


def test_the_reliability_curve_is_scikit_learns():
    random = np.random.default_rng(0)
    chance = random.uniform(0.25, 1, 500)
    truth = (random.random(500) < chance**2).astype(int)
    observed, stated = calibration_curve(truth, chance, n_bins=metrics.CALIBRATION_BINS, strategy="uniform")
    found = metrics.reliability(truth, np.stack([1 - chance, chance], axis=1))
    assert (found.observed, found.stated) == (pytest.approx(observed), pytest.approx(stated))


def test_closeness_is_pearsons_correlation_and_the_mean_gap():
    _, probabilities, _ = labelled(2)
    student, teacher = probabilities[:, :1], probabilities[:, 1:]
    first, second = student[:, 0, 1], teacher[:, :, 1].mean(axis=1)
    expected = stats.pearsonr(first, second).statistic, np.abs(first - second).mean()
    assert metrics.closeness(student, teacher) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_auc_within_folds_ignores_each_folds_calibration(classes):
    random, folds = np.random.default_rng(0), np.arange(300) % 5
    truth = random.integers(classes, size=300)
    scores = np.eye(classes)[truth] + random.normal(size=(300, classes))
    found = metrics.auc_within_folds(truth, scores, folds)
    assert found == metrics.auc_within_folds(truth, scores * (1 + folds[:, None]) + folds[:, None], folds)
    assert found.area == pytest.approx(metrics.auc(truth, scores), abs=0.03)
    assert metrics.auc_within_folds(truth, scores, 0 * folds).area == pytest.approx(
        metrics.auc(truth, scores)
    )
    assert metrics.auc_within_folds(truth, scores, truth) is None
