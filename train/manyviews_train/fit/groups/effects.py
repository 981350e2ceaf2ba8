"""A multinomial logit with normal random effects, fitted on one row per judgement.

    logits[j] = offsets[j] + sum over terms of covariates[j] @ coefficients[unit[j]] @ loadings
    coefficients = membership @ effects,  effects[e] ~ Normal(0, prior_variances[e])

A unit's coefficients are a (covariates, contrasts) matrix, which is kept flat as one row of `columns`.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from manyviews_score.arrays import Array, softmax

_LEAST_INFORMATION = 1e-6  # so that a unit without evidence can be divided by it
_STOPPING = {"ftol": 1e-6, "maxcor": 6, "maxiter": 200}


def indicator(columns: Array, width: int) -> Any:
    """A sparse matrix with a one per row, or none where the column is negative."""
    rows = np.flatnonzero(columns >= 0)
    return csr_array((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(columns), width))


class Term:
    """One random-effects term. Its units are posts or annotators.

    unit: (judgements,), the index of each judgement's unit.
    covariates: (judgements, width). A column of ones gives random intercepts.
    loadings: (contrasts, labels), how each contrast enters the labels' logits.
    membership: sparse (units, effects), the effects that sum to a unit's coefficients.
    prior_variances: (effects,). An effect with a variance of zero is fixed at zero.
    """

    def __init__(
        self, unit: Array, covariates: Array, loadings: Array, membership: Any, prior_variances: Array
    ) -> None:
        self.loadings, self.membership, self.prior_variances = loadings, membership, prior_variances
        judgements, self.width = covariates.shape
        self.units = membership.shape[0]
        # Row j of the design matrix holds covariates[j] in the block of columns that belongs to unit[j].
        columns = unit[:, None].astype(np.int32) * self.width + np.arange(self.width, dtype=np.int32)
        row_starts = np.arange(judgements + 1) * self.width
        entries = covariates.astype(np.float32).ravel()
        self._design = csr_array(
            (entries, columns.ravel(), row_starts), (judgements, self.units * self.width)
        )

    def with_prior(self, prior_variances: Array) -> "Term":
        """A copy that shares the design matrix."""
        term = copy(self)
        term.prior_variances = prior_variances
        return term

    def logits(self, effects: Array) -> Array:
        """From (effects, columns) to (judgements, labels)."""
        coefficients = (self.membership @ effects).reshape(-1, len(self.loadings))
        return self._design @ coefficients @ self.loadings

    def gradient(self, logit_gradient: Array) -> Array:
        """The chain rule, from (judgements, labels) to the units' coefficients (units, columns)."""
        return (self._design.T @ (logit_gradient @ self.loadings.T)).reshape(self.units, -1)

    def curvature(self, probabilities: Array) -> Array:
        """(judgements, contrasts): one vote's Fisher information, which is the variance of its loading."""
        return probabilities @ np.square(self.loadings.T) - np.square(probabilities @ self.loadings.T)

    def information(self, curvature: Array) -> Array:
        """(units, columns): the diagonal of the Fisher information about the units' coefficients."""
        return (self._design.power(2).T @ curvature).reshape(self.units, -1) + _LEAST_INFORMATION


class _Parameters:
    """A term's free effects as L-BFGS sees them: flat, and each in units of its posterior standard error."""

    def __init__(self, term: Term, curvature: Array) -> None:
        self.term, self._free = term, term.prior_variances > 0
        self._prior_precisions = 1 / term.prior_variances[self._free, None]
        information = (term.membership.T @ term.information(curvature))[self._free]
        self._standard_errors = (information + self._prior_precisions) ** -0.5
        self.size = self._standard_errors.size

    def effects(self, flat: Array) -> Array:
        effects = np.zeros((len(self._free), self._standard_errors.shape[1]), np.float32)
        effects[self._free] = flat.reshape(self._standard_errors.shape) * self._standard_errors
        return effects

    def penalty(self, effects: Array) -> float:
        return 0.5 * float((self._prior_precisions * np.square(effects[self._free])).sum())

    def gradient(self, effects: Array, logit_gradient: Array) -> Array:
        of_likelihood = (self.term.membership.T @ self.term.gradient(logit_gradient))[self._free]
        of_prior = self._prior_precisions * effects[self._free]
        return ((of_likelihood + of_prior) * self._standard_errors).ravel()


def fit_effects(terms: Sequence[Term], offsets: Array, votes: Array) -> tuple[list[Array], Array]:
    """The joint posterior mode: each term's (effects, columns), and the probabilities under them.

    `offsets`, `votes` and the probabilities are (judgements, labels). Votes are weighted one-hot labels.
    """
    weights, at_start = votes.sum(axis=1, keepdims=True), softmax(offsets)
    blocks = [_Parameters(term, weights * term.curvature(at_start)) for term in terms]
    ends = np.cumsum([block.size for block in blocks])

    def evaluate(flat: Array) -> tuple[list[Array], Array]:
        effects = [block.effects(part) for block, part in zip(blocks, np.split(flat, ends[:-1]), strict=True)]
        logits = offsets.copy()
        for term, effect in zip(terms, effects, strict=True):
            logits += term.logits(effect)
        return effects, softmax(logits)

    def objective(flat: Array) -> tuple[float, Array]:
        effects, probabilities = evaluate(flat)
        loss = -float((votes * np.log(probabilities + 1e-30)).sum(dtype=np.float64))
        logit_gradient, gradients = weights * probabilities - votes, []
        for block, effect in zip(blocks, effects, strict=True):
            loss += block.penalty(effect)
            gradients.append(block.gradient(effect, logit_gradient))
        return loss, np.concatenate(gradients)

    return evaluate(minimize(objective, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=_STOPPING).x)
