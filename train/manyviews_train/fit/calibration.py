"""Platt scaling for any number of classes: softmax(slope * score + bias) per perspective."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from manyviews_score.arrays import Array, softmax

# Standard deviations of the priors. They keep a small group near the others, and separable data finite.
_LOG_SLOPE_SD, _BIAS_SD, _SHARED_SD = 0.3, 1.0, 3.0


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


def fit_platt(scores: Array, targets: Array, calibrator: Array | None = None) -> Calibrators:
    """Fit on held-out scores and label weights, both (posts, perspectives, labels). Zeros mean no label.

    `calibrator` (perspectives,) numbers the calibrator that each one uses. By default none is shared.
    """
    calibrator = np.arange(scores.shape[1]) if calibrator is None else calibrator
    count, classes = calibrator.max() + 1, scores.shape[2]
    post, perspective = np.nonzero(targets.any(axis=2))
    scores, targets = scores[post, perspective].astype(np.float64), targets[post, perspective]
    of_cell, totals = calibrator[perspective], targets.sum(axis=1, keepdims=True)
    # Row 0 is added to all calibrators. Column 0 is the log slope, so that a slope is never negative.
    prior_sd = np.full((count + 1, classes + 1), _BIAS_SD)
    prior_sd[:, 0], prior_sd[0] = _LOG_SLOPE_SD, _SHARED_SD

    def unpack(flat: Array) -> tuple[Array, Array]:
        parts = flat.reshape(prior_sd.shape) * prior_sd
        parameters = parts[0] + parts[1:]
        return np.exp(parameters[:, 0].clip(-20, 20)), parameters[:, 1:]

    def objective(flat: Array) -> tuple[float, Array]:
        slope, bias = unpack(flat)
        scaled = slope[of_cell, None] * scores
        probabilities = softmax(scaled + bias[of_cell])
        loss = -(targets * np.log(probabilities + 1e-300)).sum() + 0.5 * flat @ flat
        by_logit = totals * probabilities - targets
        by_log_slope = (by_logit * scaled).sum(axis=1)
        columns = [np.bincount(of_cell, column, count) for column in (by_log_slope, *by_logit.T)]
        by_parameter = np.stack(columns, axis=1)
        by_part = np.vstack([by_parameter.sum(axis=0), by_parameter])
        return float(loss), (by_part * prior_sd).ravel() + flat

    slope, bias = unpack(minimize(objective, np.zeros(prior_sd.size), jac=True, method="L-BFGS-B").x)
    return Calibrators(slope[calibrator].astype(np.float32), bias[calibrator].astype(np.float32))
