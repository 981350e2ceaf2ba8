"""Quality of labels and probabilities against reference labels.

Throughout, `truth` and `predicted` are (posts,) class numbers, and `probability` is (posts, classes).
`weights`, (posts,), says how many posts each one stands for, as scikit-learn's `sample_weight` does.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.metrics import brier_score_loss, mean_absolute_error, roc_auc_score

from manyviews_score.arrays import Array
from manyviews_score.format.aggregation import Verdicts
from manyviews_score.format.manifest import Quality

CALIBRATION_BINS = 10
_RESAMPLES = 1000
_CELLS_AT_ONCE = 30_000  # a batch of resamples stays in the CPU's cache
# Above the usual 1.96, since the settings were chosen on the same held-out posts.
_CRITICAL_Z = 2.5


def _weights_or_ones(weights: Array | None, posts: int) -> Array:
    return np.ones(posts) if weights is None else weights


def confusion(truth: Array, predicted: Array, classes: int, weights: Array | None = None) -> Array:
    """(true classes, predicted classes) counts."""
    cells = truth * classes + predicted
    return np.bincount(cells, weights, classes**2).reshape(classes, classes)


def f1_of_confusion(counts: Array) -> Array:
    """Macro-F1 of (..., true, predicted) counts, over the classes that occur on either side.

    It equals scikit-learn's `f1_score(average="macro")`, which takes a millisecond or more for each set of
    labels. The threshold search and the bootstrap score thousands of confusion matrices at once.
    """
    true_positives = np.einsum("...kk->...k", counts)
    true_plus_predicted = counts.sum(axis=-1) + counts.sum(axis=-2)
    f1_per_class = 2 * true_positives / np.maximum(true_plus_predicted, 1e-12)
    classes_present = (true_plus_predicted > 0).sum(axis=-1)
    return f1_per_class.sum(axis=-1) / np.maximum(classes_present, 1)


def macro_f1(truth: Array, predicted: Array, weights: Array | None = None) -> float:
    classes = int(max(truth.max(), predicted.max())) + 1
    return float(f1_of_confusion(confusion(truth, predicted, classes, weights)))


def guessing_f1(truth: Array) -> float:
    """The macro-F1 of guessing each label as often as it occurs. Always giving the commonest scores less."""
    return 1 / len(np.unique(truth))


def bootstrap_f1(truth: Array, predicted: Array, weights: Array | None = None) -> Array:
    """(resamples,): macro-F1 over resampled posts. Given (runs, posts) labels, it is the mean over the runs.

    Posts are resampled with equal chances and keep their weights. Every call draws the same resamples, so
    subtracting two results gives a paired bootstrap.
    """
    predicted = np.atleast_2d(predicted)
    runs, posts = predicted.shape
    classes = int(max(truth.max(), predicted.max())) + 1
    # (runs, posts): each label's index in the flattened (runs, true, predicted) confusion matrices.
    cells = (np.arange(runs)[:, None] * classes + truth) * classes + predicted
    cells_per_resample = runs * classes**2
    batch_size = max(1, _CELLS_AT_ONCE // max(cells.size, cells_per_resample))
    random, scores = np.random.default_rng(0), []
    for start in range(0, _RESAMPLES, batch_size):
        batch = min(batch_size, _RESAMPLES - start)
        drawn = random.integers(posts, size=(batch, posts))
        offsets = cells_per_resample * np.arange(batch)[:, None]
        drawn_cells = cells.take(drawn, axis=1) + offsets  # (runs, batch, posts)
        drawn_weights = None if weights is None else np.tile(weights[drawn].ravel(), runs)
        counts = np.bincount(drawn_cells.ravel(), drawn_weights, batch * cells_per_resample)
        scores.append(f1_of_confusion(counts.reshape(batch, runs, classes, classes)).mean(axis=1))
    return np.concatenate(scores)


def interval(samples: Array, together: int = 1) -> tuple[float, float]:
    """A percentile interval of bootstrap samples. So many hold `together` at 95%, by Bonferroni."""
    low, high = np.quantile(samples, [0.025 / together, 1 - 0.025 / together])
    return float(low), float(high)


def _classes_with_an_auc(truth: Array, classes: int) -> list[int]:
    """scikit-learn's multi-class AUC needs every class to occur, which a small fold does not promise."""
    labels = [1] if classes == 2 else range(classes)
    return [label for label in labels if 0 < np.count_nonzero(truth == label) < len(truth)]


def auc(truth: Array, probability: Array, weights: Array | None = None) -> float | None:
    """The mean one-against-the-rest ROC AUC of the classes that occur. None if only one does."""
    areas = [
        roc_auc_score(truth == label, probability[:, label], sample_weight=weights)
        for label in _classes_with_an_auc(truth, probability.shape[1])
    ]
    return float(np.mean(areas)) if areas else None


def auc_by_perspective(truth: Array, probabilities: Array, weights: Array) -> list[float | None]:
    """`auc` of each perspective in (posts, perspectives, classes) probabilities.

    scikit-learn takes 3 ms for each perspective and class, and a model may have thousands of perspectives.
    SciPy's Mann-Whitney U gives all their areas at once, but only where the posts weigh the same.
    """
    _, perspectives, classes = probabilities.shape
    labels = _classes_with_an_auc(truth, classes)
    if not labels or np.ptp(weights) > 0:
        return [auc(truth, probabilities[:, index], weights) for index in range(perspectives)]
    areas = []
    for label in labels:
        scores = probabilities[:, :, label].astype(np.float64)  # sums of ranks are not exact in float32
        positives, negatives = scores[truth == label], scores[truth != label]
        wins = mannwhitneyu(positives, negatives, method="asymptotic").statistic  # a tie counts as half
        areas.append(wins / (len(positives) * len(negatives)))
    return np.mean(areas, axis=0).tolist()


class FoldedAuc(NamedTuple):
    area: float
    z: float  # standard errors above chance, if labels were independent of each other and of the scores


def auc_within_folds(truth: Array, probability: Array, folds: Array) -> FoldedAuc | None:
    """`auc` over the pairs of posts that share a fold, as in a stratified Mann-Whitney test.

    A fold's calibrator is fitted on the other folds, so it shifts the fold against its own labels. Pairs
    across folds would count that shift as error. Posts with negative `truth` are left out.
    """
    known = truth >= 0
    truth, probability, folds = truth[known], probability[known], folds[known]
    by_class = []
    for label in _classes_with_an_auc(truth, probability.shape[1]):
        pairs = wins = null_variance = 0.0
        for fold in np.unique(folds):
            is_positive, scores = truth[folds == fold] == label, probability[folds == fold, label]
            if fold_pairs := int(is_positive.sum()) * int((~is_positive).sum()):
                pairs += fold_pairs
                wins += fold_pairs * roc_auc_score(is_positive, scores)
                null_variance += fold_pairs * (len(scores) + 1) / 12
        if pairs:
            by_class.append((wins / pairs, null_variance / pairs**2))
    if not by_class:
        return None
    areas, variances = np.transpose(by_class)
    # Classes are pooled by inverse variance, so that one with a post or two cannot decide. They share their
    # posts, which at most doubles the pooled variance.
    excess = np.average(areas - 0.5, weights=1 / variances)
    standard_error = np.sqrt(min(len(areas), 2) / (1 / variances).sum())
    return FoldedAuc(float(areas.mean()), float(excess / standard_error))


def beats_chance(
    truth: Array, probability: Array, folds: Array, duplicate_groups: Array, cross_validated: bool
) -> bool:
    """Whether `auc_within_folds` is significantly above 0.5. Of a post's duplicates, only one counts."""
    # In random order, since a file may list each text with one label first and then with another.
    known = np.random.default_rng(0).permutation(np.flatnonzero(truth >= 0))
    rows = known[np.unique(duplicate_groups[known], return_index=True)[1]]
    found = auc_within_folds(truth[rows], probability[rows], folds[rows])
    # Under cross-validation each post of a pair is in the other's training set, which doubles the variance.
    return found is not None and bool(found.z > _CRITICAL_Z * (np.sqrt(2) if cross_validated else 1))


class Reliability(NamedTuple):
    """A reliability curve. Each array has an entry per bin of probability that has any posts."""

    weight: Array
    effective_posts: Array  # Kish's: as many equally weighted posts would give the same variance
    stated: Array  # the mean probability
    observed: Array  # the label's rate


def reliability(truth: Array, probability: Array, weights: Array | None = None) -> Reliability:
    """For the positive one of two classes, or else each post's likeliest class.

    scikit-learn's `calibration_curve` takes no weights, and does not return the bins' sizes.
    """
    posts, classes = probability.shape
    weights = _weights_or_ones(weights, posts)
    label = np.ones(posts, np.int64) if classes == 2 else probability.argmax(axis=1)
    stated = probability[np.arange(posts), label]
    bins = np.minimum((stated * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    bin_weights = np.bincount(bins, weights)
    used = bin_weights > 0

    def bin_means(values: Array) -> Array:
        return np.bincount(bins, weights * values)[used] / bin_weights[used]

    return Reliability(
        weight=bin_weights[used],
        effective_posts=bin_weights[used] / bin_means(weights),
        stated=bin_means(stated),
        observed=bin_means(truth == label),
    )


def calibration_error(truth: Array, probability: Array, weights: Array | None = None) -> float:
    """The expected calibration error (ECE), over bins of equal width."""
    bins = reliability(truth, probability, weights)
    return float(np.average(np.abs(bins.stated - bins.observed), weights=bins.weight))


def _brier_score(truth: Array, probability: Array, weights: Array) -> float:
    # scikit-learn refuses a probability that rounding took past 1, and warns of rows that do not sum to 1.
    normalised = probability / probability.sum(axis=1, keepdims=True, dtype=np.float64)
    classes = np.arange(probability.shape[1])
    return float(brier_score_loss(truth, normalised, sample_weight=weights, labels=classes))


def quality(
    truth: Array,
    predicted: Array,
    probability: Array,
    ratings: Array | None = None,
    weights: Array | None = None,
) -> Quality:
    """Posts without a majority (negative truth) are left out. `ratings` has each class's ordinal value."""
    known = truth >= 0
    weights = _weights_or_ones(weights, len(truth))[known]
    truth, predicted, probability = truth[known], predicted[known], probability[known]
    absolute_error = None
    if ratings is not None:
        absolute_error = float(mean_absolute_error(ratings[truth], ratings[predicted], sample_weight=weights))
    return Quality(
        posts=len(truth),
        macro_f1=macro_f1(truth, predicted, weights),
        auc=auc(truth, probability, weights),
        brier=_brier_score(truth, probability, weights),
        calibration_error=calibration_error(truth, probability, weights),
        absolute_error=absolute_error,
    )


def decision_shares(verdicts: Verdicts, weights: Array | None = None) -> list[float]:
    """For each perspective, the share of the posts on which it is the most confident."""
    perspectives = verdicts.shifted.shape[1]
    decided = np.bincount(verdicts.decider, weights, perspectives)
    return (decided / decided.sum()).tolist()


def closeness(student: Array, teacher: Array) -> tuple[float, float]:
    """Pearson's correlation and the mean total variation distance between two models' probabilities.

    Each is (posts, perspectives, classes), and is first averaged over its perspectives. The correlation is
    pooled over the classes, and is 0 if either model is constant.
    """
    student, teacher = student.mean(axis=1), teacher.mean(axis=1)
    student_centred = student - student.mean(axis=0)
    teacher_centred = teacher - teacher.mean(axis=0)
    norms = float(np.linalg.norm(student_centred) * np.linalg.norm(teacher_centred))
    correlation = (student_centred * teacher_centred).sum() / max(norms, 1e-12)
    total_variation = np.abs(student - teacher).sum(axis=1) / 2
    return float(correlation), float(total_variation.mean())
