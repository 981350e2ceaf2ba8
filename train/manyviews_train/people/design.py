"""Who judged what, and least squares with an effect for each post and each annotator."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from manyviews_score.arrays import Array

_TINY_RIDGE = 1e-4  # in judgements: it only settles the level of annotators who share no post with the rest
_LARGEST_SMALL_POST = 30


def indicators(index: Array, width: int) -> Any:
    """Sparse, with a 1 in each row at that row's index."""
    return csr_array((np.ones(len(index)), index, np.arange(len(index) + 1)), (len(index), width))


class Design:
    """For rows y = post effect + X b + noise, where b has an effect per annotator.

    With M taking each post's mean out of its rows, the least-squares b solves L b = X'M y, where L = X'M X
    (Frisch and Waugh, 1933). L is a graph Laplacian: it ties annotators by the posts that they share.
    """

    def __init__(self, post: Array, annotators: Any) -> None:
        """`post` numbers each row's from 0, without gaps. `annotators` is X, sparse."""
        self.post, self.annotators = post, annotators
        self.size = np.bincount(post)  # rows per post
        self._by_post = indicators(post, len(self.size)).T.tocsr()
        self.incidence = self._by_post @ annotators  # (posts, annotators)
        self._gram = annotators.T @ annotators
        # L's diagonal, which is Σ (1 - 1 / size of the post) over an annotator's judgements.
        self.shared_work = (self._gram.diagonal() - self.incidence.power(2).T @ (1 / self.size)).round(9)

    @classmethod
    def of_judgements(cls, post: Array, annotator: Array, annotators: int) -> Self:
        return cls(np.unique(post, return_inverse=True)[1], indicators(annotator, annotators))

    @property
    def annotator(self) -> Array:
        """Of each row, where a row is a judgement."""
        return self.annotators.indices

    def post_sums(self, values: Array) -> Array:
        return self._by_post @ values

    def annotator_sums(self, values: Array) -> Array:
        return self.annotators.T @ values

    def within_posts(self, values: Array) -> Array:
        """M, on (rows, columns)."""
        return values - (self.post_sums(values) / self.size[:, None])[self.post]

    def laplacian(self, effects: Array) -> Array:
        """L, on a vector."""
        return self._gram @ effects - self.incidence.T @ (self.incidence @ effects / self.size)

    def solve(self, targets: Array, ridge: Array | float) -> Array:
        """(L + ridge)⁻¹ on (annotators, columns), by conjugate gradients."""
        shape = (len(self.shared_work),) * 2
        system = LinearOperator(shape, lambda effects: self.laplacian(effects) + ridge * effects, dtype=float)
        scaling = diags_array(1 / np.maximum(self.shared_work + ridge, _TINY_RIDGE))
        solutions = [cg(system, target, rtol=1e-8, atol=1e-10, M=scaling)[0] for target in targets.T]
        return np.stack(solutions, axis=1)

    def effects(self, values: Array, ridge: float = _TINY_RIDGE) -> Array:
        return self.solve(self.annotator_sums(self.within_posts(values)), ridge)

    def residuals(self, values: Array, effects: Array) -> Array:
        return self.within_posts(values - self.annotators @ effects)

    @cached_property
    def component(self) -> Array:
        """Per annotator, a number shared by all those whom a chain of common posts links."""
        graph = block_array([[None, self.incidence.T], [self.incidence, None]])
        return connected_components(graph, directed=False)[1][: len(self.shared_work)]

    @cached_property
    def crowding(self) -> Array:
        """Per annotator j, Σ (L_jk / L_jj)² over the others: the share of their variance in j's gap to them.

        It is 1/2 in a fixed team of three. A large post adds next to nothing, and would cost the most.
        """
        small = np.flatnonzero(self.size <= _LARGEST_SMALL_POST)
        ties = self.incidence[small].T @ diags_array(1 / self.size[small]) @ self.incidence[small]
        squares = ties.power(2).sum(axis=1) - np.square(ties.diagonal())
        return squares.clip(min=0) / np.maximum(self.shared_work, 1e-9) ** 2
