"""Groups' mean leans, with the uncertainty from their members and from the posts that link them."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from manyviews_score.arrays import Array
from manyviews_train.people.design import indicators
from manyviews_train.people.judgements import NO_GROUP
from manyviews_train.people.leans import Leans

FEWEST_LINKS = 8  # posts, counted by their weight in an estimate


class Effect(NamedTuple):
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
        self._leans, self._design, self._group = leans, leans.design, group
        members = np.flatnonzero(group != NO_GROUP)
        self._ridge = leans.ridge * (group != NO_GROUP)  # Λ
        self._membership = csr_array((np.ones(len(members)), (members, group[members])), (len(group), groups))
        self._find_sets()
        self._fit_means()
        self._fit_variances()

    def _find_sets(self) -> None:
        """Groups can be compared only within a set that common posts link."""
        component = self._design.component
        self._in_component = indicators(component, component.max() + 1).T @ self._membership
        self.set = connected_components(self._in_component.T @ self._in_component, directed=False)[1]

    def _laplacian_of_each(self, columns: Array) -> Array:
        return np.stack([self._design.laplacian(column) for column in columns.T], axis=1)

    def _fit_means(self) -> None:
        self._loadings = self._design.solve(
            self._ridge[:, None] * self._membership.toarray(), self._ridge
        )  # A
        self._information = self._membership.T @ self._laplacian_of_each(self._loadings)  # Z'L A
        # Adding 1 within each set fixes its level, and changes no contrast.
        self._inverse = np.linalg.inv(self._information + (self.set[:, None] == self.set))
        self.means = self._inverse @ self._loadings.T @ self._leans.totals  # μ, shaped (groups, columns)

    def _fit_variances(self) -> None:
        """Each annotator's own estimate of τ² around their group's mean, and each judgement's residual."""
        design, leans, is_member = self._design, self._leans, self._group != NO_GROUP
        own_leans = self._loadings @ self.means + design.solve(leans.totals, self._ridge)
        fitted = np.where(is_member[:, None], self.means[self._group], own_leans)
        unexplained = leans.totals - self._laplacian_of_each(fitted)
        compared = is_member & (design.shared_work > 0)
        sizes = self._membership @ (self._membership.T @ compared.astype(float))
        bessel = sizes / np.maximum(sizes - 1, 1)  # since each group's mean is fitted
        excess = leans.excess(unexplained, inflation=bessel[:, None])
        self._pooled = leans.pooled(excess, compared)
        self._excess = np.where(compared[:, None], excess, self._pooled)
        self._own_noise = np.outer(compared / np.maximum(design.shared_work, 1e-9), leans.noise)
        at = design.post, design.annotator
        self._residuals = [csr_array((column, at), design.incidence.shape) for column in leans.residuals.T]

    def _people_part(self, influence: Array) -> tuple[Array, Array]:
        """The variance, and its term in Satterthwaite's denominator."""
        squares = np.square(influence)[:, None]
        total, own, noise, fourth_powers = (
            self._membership.T @ each
            for each in (squares, squares * self._excess, squares * self._own_noise, np.square(squares))
        )
        variances = np.maximum(own, total * self._pooled)  # (groups, columns)
        freedom = np.maximum(np.square(total) / np.maximum(fourth_powers, 1e-300) - 1, 1)
        return variances.sum(axis=0), (np.square(variances + noise) / freedom).sum(axis=0)

    def _estimate(self, weights: Array, post_shares: Array | None = None) -> Effect | None:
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
        return Effect(value, np.sqrt(variance), np.maximum(freedom, 1))

    def _weights(self, contrast: Array) -> Array:
        return self._loadings @ (self._inverse @ contrast)

    def has_company(self, group: int) -> bool:
        return bool((self.set == self.set[group]).sum() > 1)

    def against_rest(self, group: int) -> Effect | None:
        """A group's mean lean less the others', each of which counts by how well the two are linked."""
        if not self.has_company(group):
            return None
        return self._estimate(self._loadings[:, group] / self._information[group, group])

    def between(self, first: int, second: int) -> Effect | None:
        if self.set[first] != self.set[second]:
            return None
        contrast = np.zeros(len(self.set))
        contrast[[first, second]] = 1, -1
        return self._estimate(self._weights(contrast))

    def rates(self) -> list[Effect | None]:
        """What one member of each group would say, on average, of all the posts of its set.

        That is the posts' mean judgement, less the mean lean of those who judged them, plus the group's μ.
        """
        design = self._design
        rates: list[Effect | None] = [None] * len(self.set)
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
