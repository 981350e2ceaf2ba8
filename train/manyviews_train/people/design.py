"""Who judged what, and least squares with an effect for each post and each annotator."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from manyviews_score.arrays import Array
from manyviews_train.data.votes import linked_components

# L is singular, since adding a constant to linked annotators' effects changes no fit. This picks a solution.
_TINY_RIDGE = 1e-4
_LARGEST_SMALL_POST = 30  # judgements


def indicators(index: Array, width: int) -> Any:
    """The sparse one-hot matrix of `index`, shaped (len(index), width)."""
    return csr_array((np.ones(len(index)), index, np.arange(len(index) + 1)), (len(index), width))


class Design:
    """The design of the regression y = post effect + X b + noise, where b has an effect per annotator.

    Let M subtract from each row its post's mean. The least-squares b then solves L b = X'M y, where L = X'M X
    (Frisch and Waugh, 1933). L is the Laplacian of the graph that links annotators by their common posts.

    Attributes:
        post: (rows,), each row's post, numbered from 0 without gaps. A row is usually a judgement.
        annotators: X, sparse (rows, annotators).
        post_sizes: (posts,), the number of rows of each.
        incidence: Sparse (posts, annotators), how many of a post's rows have each annotator.
        degree: (annotators,), L's diagonal: Σ (1 - 1 / post size) over an annotator's judgements. It is their
            effective number of judgements, and 0 if they share no post with anyone.
    """

    def __init__(self, post: Array, annotators: Any) -> None:
        self.post = post
        self.annotators = annotators
        self.post_sizes = np.bincount(post)
        self._by_post = indicators(post, len(self.post_sizes)).T.tocsr()  # (posts, rows)
        self._gram = annotators.T @ annotators  # X'X
        self.incidence = self._by_post @ annotators
        degree = self._gram.diagonal() - self.incidence.power(2).T @ (1 / self.post_sizes)
        self.degree = degree.round(9)  # so that rounding errors do not pass for a shared post

    @classmethod
    def of_judgements(cls, post: Array, annotator: Array, annotators: int) -> Self:
        """From each judgement's post, whose numbers may have gaps, and annotator."""
        _, renumbered = np.unique(post, return_inverse=True)
        return cls(renumbered, indicators(annotator, annotators))

    @property
    def annotator(self) -> Array:
        """(rows,): each row's annotator. Valid only where a row has exactly one."""
        return self.annotators.indices

    def post_sums(self, values: Array) -> Array:
        """From (rows, ...) to (posts, ...)."""
        return self._by_post @ values

    def annotator_sums(self, values: Array) -> Array:
        """From (rows, ...) to (annotators, ...)."""
        return self.annotators.T @ values

    def within_posts(self, values: Array) -> Array:
        """M y: (rows, columns) values less their post's mean."""
        post_means = self.post_sums(values) / self.post_sizes[:, None]
        return values - post_means[self.post]

    def laplacian(self, effects: Array) -> Array:
        """L b for (annotators,) effects, without forming L, which may be dense."""
        return self._gram @ effects - self.incidence.T @ (self.incidence @ effects / self.post_sizes)

    def solve(self, targets: Array, ridge: Array | float) -> Array:
        """(L + diag(ridge))⁻¹ times (annotators, columns) targets, by preconditioned conjugate gradients."""
        shape = len(self.degree), len(self.degree)
        system = LinearOperator(shape, lambda effects: self.laplacian(effects) + ridge * effects, dtype=float)
        jacobi = diags_array(1 / np.maximum(self.degree + ridge, _TINY_RIDGE))
        solutions = [cg(system, target, rtol=1e-8, atol=1e-10, M=jacobi)[0] for target in targets.T]
        return np.stack(solutions, axis=1)

    def effects(self, values: Array, ridge: float = _TINY_RIDGE) -> Array:
        """The least-squares b, (annotators, columns), for (rows, columns) values."""
        return self.solve(self.annotator_sums(self.within_posts(values)), ridge)

    def residuals(self, values: Array, effects: Array) -> Array:
        """(rows, columns): the values less their annotators' and their post's effects."""
        return self.within_posts(values - self.annotators @ effects)

    @cached_property
    def component(self) -> Array:
        """(annotators,): each one's connected component, which holds all whom a chain of posts links."""
        return linked_components(self.incidence)

    @cached_property
    def partner_concentration(self) -> Array:
        """(annotators,): Σ (L_jk / L_jj)² over annotator j's partners k, or 1 / their effective number.

        It is 1/2 in a fixed team of three. The partners' effects add this multiple of their variance to j's
        mean gap to them. Large posts are left out, since they add almost nothing and cost the most.
        """
        small = np.flatnonzero(self.post_sizes <= _LARGEST_SMALL_POST)
        incidence = self.incidence[small]
        adjacency = incidence.T @ diags_array(1 / self.post_sizes[small]) @ incidence  # -L, off the diagonal
        off_diagonal_squares = adjacency.power(2).sum(axis=1) - np.square(adjacency.diagonal())
        return off_diagonal_squares.clip(min=0) / np.maximum(self.degree, 1e-9) ** 2
