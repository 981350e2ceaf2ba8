"""Platt scaling for any number of classes: softmax(slope * score + bias) per perspective."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from manyviews_score.arrays import Array, softmax

# Standard deviations of the priors. They keep a small group near the others, and separable data finite.
_OWN_LOG_SLOPE, _OWN_BIAS, _SHARED = 0.3, 1.0, 3.0


@dataclass(frozen=True)
class Calibrators:
    slope: Array  # (perspectives,)
    bias: Array  # (perspectives, labels)

    def apply(self, scores: Array) -> Array:
        return softmax(self.slope[:, None] * scores + self.bias)


def identity(perspectives: int, classes: int) -> Calibrators:
    return Calibrators(np.ones(perspectives, np.float32), np.zeros((perspectives, classes), np.float32))


def balanced(targets: Array) -> Array:
    """Reweight (posts, perspectives, labels) so that each perspective's classes weigh the same."""
    per_class = targets.sum(axis=0)
    return targets * per_class.mean(axis=-1, keepdims=True) / np.maximum(per_class, 1)


def fit_platt(scores: Array, targets: Array, ties: Array | None = None) -> Calibrators:
    """Fit on held-out scores. Targets are weighted one-hot labels, all zero where unknown.

    Perspectives with the same number in `ties` get the same calibrator.
    """
    ties = np.arange(scores.shape[1]) if ties is None else ties
    perspectives, classes = ties.max() + 1, scores.shape[2]
    post, owner = np.nonzero(targets.any(axis=2))
    scores, targets = scores[post, owner].astype(np.float64), targets[post, owner]
    owner = ties[owner]
    weights = targets.sum(axis=1, keepdims=True)
    # Row 0 is shared by all perspectives. Column 0 is the log slope, so a head is never turned around.
    spread = np.full((perspectives + 1, classes + 1), _OWN_BIAS)
    spread[:, 0], spread[0] = _OWN_LOG_SLOPE, _SHARED

    def unpack(flat: Array) -> tuple[Array, Array]:
        parts = flat.reshape(spread.shape) * spread
        each = parts[0] + parts[1:]
        return np.exp(each[:, 0].clip(-20, 20)), each[:, 1:]

    def objective(flat: Array) -> tuple[float, Array]:
        slope, bias = unpack(flat)
        scaled = slope[owner, None] * scores
        probabilities = softmax(scaled + bias[owner])
        error = weights * probabilities - targets
        slopes = (error * scaled).sum(axis=1), *error.T
        each = np.stack([np.bincount(owner, part, perspectives) for part in slopes], axis=1)
        loss = -(targets * np.log(probabilities + 1e-300)).sum() + 0.5 * flat @ flat
        return float(loss), (np.vstack([each.sum(axis=0), each]) * spread).ravel() + flat

    slope, bias = unpack(minimize(objective, np.zeros(spread.size), jac=True, method="L-BFGS-B").x)
    return Calibrators(slope[ties].astype(np.float32), bias[ties].astype(np.float32))
