"""Logistic heads, fitted together: each is a shared direction plus its own deviation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from manyviews_score.arrays import Array, softmax
from manyviews_train.fit.calibration import fit_platt
from manyviews_train.fit.heads.base import (
    Examples,
    Head,
    Hyperparameters,
    Learner,
    TrainTest,
    rating_steps,
    standardiser,
    with_negative_class,
)
from manyviews_train.parallel import parallel_map

_BIAS_SCALE = 0.1  # brings the biases' curvature near the weights', so that L-BFGS needs fewer steps
_BIAS_PENALTY = 1e-3  # keeps the bias of a label that a group never gives finite
_DEVIATION_SCALES = (1.0, 3.0)
_SEARCH_FOLDS = 4


@dataclass(frozen=True)
class LinearHead(Head):
    kind = "linear"
    centre: Array  # (features,), subtracted first because large means would cost float32 its precision
    weights: Array  # (features, perspectives, labels)
    bias: Array  # (perspectives, labels)

    def scores(self, features: Array) -> Array:
        return np.tensordot(features - self.centre, self.weights, axes=1) + self.bias


def _loss_and_gradient(scores: Array, targets: Array, totals: Array) -> tuple[float, Array]:
    """Cross-entropy. With one score column, `targets` holds only the positive class."""
    if scores.shape[-1] == 1:
        normaliser, probabilities = np.logaddexp(0, scores), expit(scores)
    else:
        probabilities = softmax(scores)
        normaliser = scores.max(-1, keepdims=True) - np.log(probabilities.max(-1, keepdims=True))
    loss = (totals * normaliser).sum(dtype=np.float64) - (targets * scores).sum(dtype=np.float64)
    return float(loss), totals * probabilities - targets


def calibrated_loss(heads: Sequence[Head], folds: Sequence[TrainTest]) -> float:
    """Judged after calibration, which undoes the shrinkage that would count against a strong penalty."""
    pairs = zip(heads, folds, strict=True)
    scores = np.concatenate([head.scores(fold.test.features) for head, fold in pairs])
    targets = np.concatenate([fold.test.targets for fold in folds])
    probabilities = fit_platt(scores, targets).apply(scores)
    return -float((targets * np.log(probabilities + 1e-9)).sum(dtype=np.float64))


class Logistic(Learner):
    def fit_each(self, training_sets: Sequence[Examples], hyperparameters: Hyperparameters) -> Sequence[Head]:
        return parallel_map(lambda examples: self.fit(examples, hyperparameters), training_sets)

    def grid(self) -> list[Hyperparameters]:
        return [{"penalty": 2.0**power, "deviation_scale": _DEVIATION_SCALES[0]} for power in range(-9, 7)]

    def choose(self, folds: Sequence[TrainTest]) -> Hyperparameters:
        """Descend along the penalties from 1, then try letting the perspectives deviate further."""
        grid, folds = self.grid(), folds[:_SEARCH_FOLDS]

        @cache
        def loss(step: int, deviation_scale: float) -> float:
            hyperparameters = grid[step] | {"deviation_scale": deviation_scale}
            return calibrated_loss(self.fit_each([fold.train for fold in folds], hyperparameters), folds)

        step, scale = [each["penalty"] for each in grid].index(1.0), _DEVIATION_SCALES[0]
        for direction in (-1, 1):
            while 0 <= step + direction < len(grid) and loss(step + direction, scale) < loss(step, scale):
                step += direction
        if self.config.share_strength and folds[0].train.targets.shape[1] > 1:
            steps = step, min(step + 1, len(grid) - 1)
            step, scale = min(product(steps, _DEVIATION_SCALES), key=lambda pair: loss(*pair))
        return grid[step] | {"deviation_scale": scale}

    def standardise(self, examples: Examples, penalty: float) -> tuple[Array, Array, Array]:
        """Features, mean and scale. Folding the penalty into them leaves a unit ridge on the weights."""
        mean, scale = standardiser(examples.features, self.emphasis)
        scale = scale * np.float32(np.sqrt(penalty * len(mean)))
        return (examples.features - mean) / scale, mean, scale

    def fit(self, examples: Examples, hyperparameters: Hyperparameters) -> LinearHead:
        """A perspective's weights are `shared + deviation_scale * deviation`, with a unit ridge on both."""
        examples = examples.labelled()
        features, mean, scale = self.standardise(examples, hyperparameters["penalty"])
        count, perspectives, classes = examples.targets.shape
        width, columns = len(mean), 1 if classes == 2 else classes
        shared_scale = float(self.config.share_strength and perspectives > 1)
        deviation_scale = hyperparameters["deviation_scale"]
        # A post that many groups labelled is still one post's worth of evidence for the shared part.
        targets = examples.targets * np.float32(count / examples.targets.sum() if shared_scale else 1)
        totals, targets = targets.sum(-1, keepdims=True), np.ascontiguousarray(targets[..., -columns:])
        # (directions, columns). On an ordinal scale, one direction moves the logits of all ratings.
        loadings = np.eye(columns, dtype=np.float32)
        if self.ratings is not None:
            loadings = rating_steps(self.ratings)[None]
        weight_count = width * (perspectives + 1) * len(loadings)

        def unpack(flat: Array) -> tuple[Array, Array]:
            """Weights (features, perspectives, directions) and biases (perspectives, columns)."""
            parts = flat[:weight_count].reshape(width, perspectives + 1, -1).astype(np.float32)
            bias = (_BIAS_SCALE * flat[weight_count:]).reshape(perspectives, columns).astype(np.float32)
            return shared_scale * parts[:, :1] + deviation_scale * parts[:, 1:], bias

        def objective(flat: Array) -> tuple[float, Array]:
            weights, bias = unpack(flat)
            projections = (features @ weights.reshape(width, -1)).reshape(count, perspectives, -1)
            loss, by_score = _loss_and_gradient(projections @ loadings + bias, targets, totals)
            by_projection = (by_score @ loadings.T).reshape(count, -1)
            by_weight = (by_projection.T @ features).T.reshape(weights.shape)
            by_shared = shared_scale * by_weight.sum(axis=1, keepdims=True)
            by_part = np.concatenate([by_shared, deviation_scale * by_weight], axis=1)
            gradient = np.concatenate([by_part.ravel(), _BIAS_SCALE * by_score.sum(axis=0).ravel()])
            ridge = np.concatenate([flat[:weight_count], _BIAS_PENALTY * flat[weight_count:]])
            return loss + 0.5 * float(ridge @ flat), gradient + ridge

        start = np.zeros(weight_count + perspectives * columns)
        stopping = {"ftol": 1e-5, "maxcor": 6, "maxiter": 400}
        weights, bias = unpack(minimize(objective, start, jac=True, method="L-BFGS-B", options=stopping).x)
        unscaled = weights @ loadings / scale[:, None, None]
        return LinearHead(mean, with_negative_class(unscaled), with_negative_class(bias))
