"""Groups' mean leans, with the doubt about their members and about the posts that link them."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from manyviews_score.arrays import Array
from manyviews_train.people.judgements import NO_GROUP
from manyviews_train.people.leans import Leans

FEWEST_LINKS = 8  # posts, counted by their weight in an estimate


class Estimate(NamedTuple):
    """Each array has an entry per column of the values."""

    value: Array
    error: Array  # the standard error
    freedom: Array

    def p_value(self) -> Array:
        return 2 * stats.t.sf(np.abs(self.value) / self.error, self.freedom)

    def quantile(self, risk: float) -> Array:
        return stats.t.isf(risk / 2, self.freedom)


class GroupEffects:
    """Generalised least squares for μ in lean_j = μ[group of j] + u_j, by Henderson's (1975) equations.

    With Z the memberships, and Λ the ridge σ² / τ² for members and 0 for those who are in no group:

        A = (L + Λ)⁻¹ Λ Z,    (Z'L A) μ = A'X'M y.

    Every estimate is a'X'M y for some weights a on the annotators. Its variance has two parts:

        people: Σ_j (L a)_j² τ²[group of j], with each group's own τ², as in Welch's (1947) test;
        posts:  Σ_i (Σ_j a_j residual_ij)², clustered by post (Liang and Zeger, 1986).

    The second is what a whole pool shares when few posts link it to the rest. Neither is taken to be less
    than the pooled model gives, since a few people or posts may agree by luck. The degrees of freedom are
    Satterthwaite's (1946).
    """

    def __init__(self, leans: Leans, group: Array, groups: int) -> None:
        self._leans, self._design, self._members = leans, leans.design, np.flatnonzero(group != NO_GROUP)
        design, members = self._design, self._members
        self._ridge = leans.ridge * (group != NO_GROUP)
        self._membership = csr_array((np.ones(len(members)), (members, group[members])), (len(group), groups))
        membership = self._membership.toarray()
        self._loadings = design.solve(self._ridge[:, None] * membership, self._ridge)  # A
        applied = np.stack([design.laplacian(column) for column in self._loadings.T], axis=1)
        self._information = membership.T @ applied

        # Groups can be compared only within a set that common posts link.
        in_component = csr_array((np.ones(len(members)), (design.component[members], group[members])))
        in_component.resize((design.component.max() + 1, groups))
        self._in_component = in_component
        self.set = connected_components(in_component.T @ in_component, directed=False)[1]
        # Adding 1 within each set fixes its level, and changes no contrast.
        self._inverse = np.linalg.inv(self._information + (self.set[:, None] == self.set))
        self.means = self._inverse @ self._loadings.T @ leans.totals  # μ, shaped (groups, columns)

        fitted = self._loadings @ self.means
        fitted[members] = self.means[group[members]]
        fitted[group == NO_GROUP] += design.solve(leans.totals, self._ridge)[group == NO_GROUP]
        left = leans.totals - np.stack([design.laplacian(column) for column in fitted.T], axis=1)
        compared = (group != NO_GROUP) & (design.evidence > 0)
        sizes = membership @ (compared @ membership)
        bessel = sizes / np.maximum(sizes - 1, 1)  # since each group's mean is fitted
        excess = leans.excess(left, inflation=bessel[:, None])
        self._pooled = leans.pooled(excess, compared)
        self._excess = np.where(compared[:, None], excess, self._pooled)
        self._own_noise = np.outer(compared / np.maximum(design.evidence, 1e-9), leans.noise)
        at = design.post, design.annotator
        self._residuals = [csr_array((column, at), design.incidence.shape) for column in leans.residuals.T]

    def _people_part(self, influence: Array) -> tuple[Array, Array]:
        """The variance, and its term in Satterthwaite's denominator."""
        squares = np.square(influence)[:, None]
        total, own, noise, fourth = (
            self._membership.T @ each
            for each in (squares, squares * self._excess, squares * self._own_noise, np.square(squares))
        )
        variances = np.maximum(own, total * self._pooled)  # (groups, columns)
        freedom = np.maximum(np.square(total) / np.maximum(fourth, 1e-300) - 1, 1)
        return variances.sum(axis=0), (np.square(variances + noise) / freedom).sum(axis=0)

    def _estimate(self, weights: Array, post_shares: Array | None = None) -> Estimate | None:
        """a'X'M y, plus the posts' means by their shares. None if it rests on too few posts."""
        design, leans = self._design, self._leans
        value, influence = weights @ leans.totals, design.laplacian(weights)
        # Per post, the sum of the squares of its judgements' weights in the estimate.
        squares = design.incidence @ np.square(weights) - np.square(design.incidence @ weights) / design.size
        if post_shares is not None:
            value = value + (post_shares / design.size) @ design.post_sums(leans.values)
            influence = influence + design.incidence.T @ (post_shares / design.size)
            squares = squares + np.square(post_shares) / design.size
        links = squares.sum() ** 2 / max(np.square(squares).sum(), 1e-300)
        if links < FEWEST_LINKS - 0.5:
            return None
        clustered = np.array([np.square(column @ weights).sum() for column in self._residuals])
        if post_shares is not None:
            clustered += leans.noise * (np.square(post_shares) / design.size).sum()
        posts = np.maximum(clustered * links / (links - 1), leans.noise * squares.sum())
        people, people_term = self._people_part(influence)
        variance = people + posts
        freedom = np.square(variance) / (people_term + np.square(posts) / (links - 1))
        return Estimate(value, np.sqrt(variance), np.maximum(freedom, 1))

    def _weights(self, contrast: Array) -> Array:
        return self._loadings @ (self._inverse @ contrast)

    def has_company(self, group: int) -> bool:
        return bool((self.set == self.set[group]).sum() > 1)

    def against_rest(self, group: int) -> Estimate | None:
        """A group's mean lean less the others', each of which counts by how well the two are linked."""
        if not self.has_company(group):
            return None
        return self._estimate(self._loadings[:, group] / self._information[group, group])

    def between(self, first: int, second: int) -> Estimate | None:
        if self.set[first] != self.set[second]:
            return None
        contrast = np.zeros(len(self.set))
        contrast[[first, second]] = 1, -1
        return self._estimate(self._weights(contrast))

    def rates(self) -> list[Estimate | None]:
        """What one member of each group would say, on average, of all the posts of its set.

        That is the posts' mean judgement, less the mean lean of those who judged them, plus the group's μ.
        """
        design = self._design
        rates: list[Estimate | None] = [None] * len(self.set)
        for number in np.flatnonzero(np.bincount(self.set) > 1):
            in_set = self.set == number
            annotators = (self._in_component @ in_set > 0)[design.component]
            posts = design.incidence @ annotators > 0
            post_shares = posts / posts.sum()
            annotator_shares = design.incidence.T @ (post_shares / design.size)
            own_leans = design.solve(annotator_shares[:, None], self._ridge)[:, 0]
            for group in np.flatnonzero(in_set):
                contrast = (np.arange(len(self.set)) == group) - annotator_shares @ self._loadings
                rates[group] = self._estimate(self._weights(contrast) - own_leans, post_shares)
        return rates
