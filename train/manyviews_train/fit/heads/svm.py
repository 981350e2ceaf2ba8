"""Support vector machines. The perspectives label the same posts, so they share one kernel matrix."""

from dataclasses import dataclass

import numpy as np
from sklearn.svm import SVC

from manyviews_score.arrays import Array
from manyviews_train.fit.heads.base import (
    Examples,
    Head,
    Hyperparameters,
    Learner,
    standardiser,
    with_negative_class,
)
from manyviews_train.fit.heads.linear import LinearHead

MAX_POSTS = 10_000  # the kernel matrix grows with the square of this


def _rbf(points: Array, support: Array) -> Array:
    products = 2 * points @ support.T
    return np.exp(products - np.square(points).sum(axis=1)[:, None] - np.square(support).sum(axis=1))


@dataclass(frozen=True)
class KernelHead(Head):
    kind = "rbf"
    centre: Array  # (features,)
    scale: Array  # (features,), with the kernel's width folded in
    support: Array  # (vectors, features), already centred and scaled
    weights: Array  # (vectors, perspectives, labels)
    bias: Array  # (perspectives, labels)

    def scores(self, features: Array) -> Array:
        kernel = _rbf((features - self.centre) / self.scale, self.support)
        return np.tensordot(kernel, self.weights, axes=1) + self.bias


def _sample(examples: Examples, seed: int) -> Examples:
    """At most MAX_POSTS labels per perspective, favouring the posts that small groups labelled."""
    known = examples.targets.any(axis=2)
    most = int(MAX_POSTS * known.sum() / np.count_nonzero(examples.targets))
    if len(examples.features) <= most:
        return examples
    chance = (known / np.maximum(known.sum(axis=0), 1)).max(axis=1)
    rows = np.random.default_rng(seed).choice(len(chance), most, replace=False, p=chance / chance.sum())
    return Examples(examples.features[rows], examples.targets[rows])


class Svm(Learner):
    def grid(self) -> list[Hyperparameters]:
        costs = {"linear": (0.3, 1.0, 3.0), "rbf": (0.5, 2.0)}
        wanted = [kernel for kernel in costs if self.config.kernel in ("auto", kernel)]
        return [{"kernel": kernel, "cost": cost} for kernel in wanted for cost in costs[kernel]]

    def fit(self, examples: Examples, hyperparameters: Hyperparameters) -> Head:
        examples = _sample(examples.labelled(), self.config.seed)
        mean, scale = standardiser(examples.features, self.emphasis)
        scale = scale * np.float32(np.sqrt(len(mean)))
        points = (examples.features - mean) / scale
        kernel = _rbf(points, points) if hyperparameters["kernel"] == "rbf" else points @ points.T
        count, perspectives, classes = examples.targets.shape
        positives = [1] if classes == 2 else range(classes)
        dual = np.zeros((count, perspectives, len(positives)), np.float32)
        bias = np.zeros(dual.shape[1:], np.float32)
        labelled_sets = examples.by_perspective(self.config.share_strength)
        for perspective, (rows, labels, weights) in enumerate(labelled_sets):
            kernel_of_rows = kernel[np.ix_(rows, rows)].astype(np.float64)
            for column, positive in enumerate(positives):
                wanted = labels == positive
                if wanted.all() or not wanted.any():
                    bias[perspective, column] = 1 if wanted.any() else -1
                    continue
                # Unbalanced, the hinge loss gives up on a rare class and its scores stop ranking posts.
                machine = SVC(C=hyperparameters["cost"], kernel="precomputed", class_weight="balanced")
                machine.fit(kernel_of_rows, wanted, sample_weight=weights)
                np.add.at(dual[:, perspective, column], rows[machine.support_], machine.dual_coef_[0])
                bias[perspective, column] = machine.intercept_[0]
        dual, bias = with_negative_class(dual), with_negative_class(bias)
        if hyperparameters["kernel"] == "linear":
            return LinearHead(mean, np.tensordot((points / scale).T, dual, axes=1), bias)
        used = dual.any(axis=(1, 2)) | (np.arange(count) == 0)  # a graph needs at least one vector
        return KernelHead(mean, scale, points[used], dual[used], bias)
