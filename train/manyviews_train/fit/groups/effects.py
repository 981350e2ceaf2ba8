"""A multinomial logit with random effects, fitted on one row per judgement."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from manyviews_score.arrays import Array, softmax

_TINY = 1e-6


def indicator(columns: Array, width: int) -> Any:
    """A sparse matrix with a one per row, or none where the column is negative."""
    rows = np.flatnonzero(columns >= 0)
    return csr_array((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(columns), width))


class Term:
    """Adds covariates x a unit's coefficients x loadings to a judgement's logits.

    A unit is a post or an annotator. Its coefficients are a sum of effects, such as its groups' and its own.
    """

    def __init__(self, unit: Array, covariates: Array, loadings: Array, sums: Any, variances: Array) -> None:
        self.loadings, self.sums = loadings, sums  # (contrasts, labels); sparse (units, effects)
        self.variances = variances  # per effect
        count, self.width = covariates.shape
        columns = unit[:, None].astype(np.int32) * self.width + np.arange(self.width, dtype=np.int32)
        parts = covariates.astype(np.float32).ravel(), columns.ravel(), np.arange(count + 1) * self.width
        self._design = csr_array(parts, (count, sums.shape[0] * self.width))

    def logits(self, effects: Array) -> Array:
        return self._design @ (self.sums @ effects).reshape(-1, len(self.loadings)) @ self.loadings

    def gradient(self, residuals: Array) -> Array:
        """Per unit."""
        return (self._design.T @ (residuals @ self.loadings.T)).reshape(self.sums.shape[0], -1)

    def curvature(self, probabilities: Array) -> Array:
        """Per judgement and contrast."""
        return probabilities @ np.square(self.loadings.T) - np.square(probabilities @ self.loadings.T)

    def precision(self, curvature: Array) -> Array:
        """Per unit."""
        return (self._design.power(2).T @ curvature).reshape(self.sums.shape[0], -1) + _TINY


def fit_effects(terms: Sequence[Term], offsets: Array, votes: Array) -> tuple[list[Array], Array]:
    """Each term's likeliest effects, and the probabilities under them. Votes are weighted one-hot labels."""
    weights, start = votes.sum(axis=1, keepdims=True), softmax(offsets)
    free = [term.variances > 0 for term in terms]
    # In units of its own standard error, every effect is about equally easy for L-BFGS.
    scales = [
        ((term.sums.T @ term.precision(weights * term.curvature(start)))[own] + 1 / term.variances[own, None])
        ** -0.5
        for term, own in zip(terms, free, strict=True)
    ]
    cuts = np.cumsum([scale.size for scale in scales])

    def evaluate(flat: Array) -> tuple[list[Array], Array]:
        effects, logits = [], offsets.copy()
        for term, own, scale, part in zip(terms, free, scales, np.split(flat, cuts[:-1]), strict=True):
            effects.append(np.zeros((len(own), scale.shape[1]), np.float32))
            effects[-1][own] = part.reshape(scale.shape) * scale
            logits += term.logits(effects[-1])
        return effects, softmax(logits)

    def objective(flat: Array) -> tuple[float, Array]:
        effects, probabilities = evaluate(flat)
        loss, gradients = -(votes * np.log(probabilities + 1e-30)).sum(dtype=np.float64), []
        for term, own, scale, effect in zip(terms, free, scales, effects, strict=True):
            pull = effect[own] / term.variances[own, None]
            loss += 0.5 * (pull * effect[own]).sum()
            gradients.append(
                ((term.sums.T @ term.gradient(weights * probabilities - votes))[own] + pull) * scale
            )
        return float(loss), np.concatenate([gradient.ravel() for gradient in gradients])

    stopping = {"ftol": 1e-6, "maxcor": 6, "maxiter": 200}
    return evaluate(minimize(objective, np.zeros(cuts[-1]), jac=True, method="L-BFGS-B", options=stopping).x)
