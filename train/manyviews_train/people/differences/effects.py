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

FEWEST_LINKS = 8  # the effective number of posts that an estimate must rest on


class Effect(NamedTuple):
    """An estimate with a t distribution. Each array is (columns,)."""

    value: Array
    standard_error: Array
    df: Array  # degrees of freedom

    def p_value(self) -> Array:
        """Two-sided, against a true value of 0."""
        return 2 * stats.t.sf(np.abs(self.value) / self.standard_error, self.df)

    def critical_value(self, alpha: float) -> Array:
        """How many standard errors a 1 - alpha interval reaches on each side."""
        return stats.t.isf(alpha / 2, self.df)

    def column(self, index: int) -> "Effect":
        return Effect(self.value[[index]], self.standard_error[[index]], self.df[[index]])


class GroupEffects:
    """Generalised least squares for μ in lean_j = μ[group of j] + u_j, by Henderson's (1975) equations.

    L, M and X are as in `Design`. With Z the (annotators, groups) memberships, and Λ the ridge σ² / τ² for
    members and 0 for those who are in no group:

        A = (L + Λ)⁻¹ Λ Z,    (Z'L A) μ = A'X'M y.

    Every estimate is a'X'M y for some weights a on the annotators. Its variance has two parts:

        annotators: Σ_j (L a)_j² τ²[group of j], with a separate τ² for each group, as in Welch's (1947) test;
        posts:      Σ_i (Σ_j a_j residual_ij)², clustered by post (Liang and Zeger, 1986).

    The second dominates when few posts link a pool of annotators to the rest. Neither is taken to be less
    than the pooled model gives, since a few people or posts may agree by luck. The degrees of freedom are
    Satterthwaite's (1946).

    Attributes:
        means: μ, (groups, columns). Only differences within a set have a meaning.
        set_of_group: (groups,). A set holds the groups that common posts link, which can be compared.
    """

    def __init__(self, leans: Leans, group: Array, groups: int) -> None:
        """`group`, (annotators,), is each one's number below `groups`, or NO_GROUP."""
        self._leans = leans
        self._design = leans.design
        self._group = group
        self._ridge = leans.ridge * (group != NO_GROUP)  # Λ's diagonal
        members = np.flatnonzero(group != NO_GROUP)
        self._membership = csr_array((np.ones(len(members)), (members, group[members])), (len(group), groups))
        self._find_sets()
        self._fit_means()
        self._fit_variances()

    def _find_sets(self) -> None:
        component = self._design.component
        # (components, groups): the number of each group's members in each component.
        self._members_by_component = indicators(component, component.max() + 1).T @ self._membership
        linked_groups = self._members_by_component.T @ self._members_by_component
        _, self.set_of_group = connected_components(linked_groups, directed=False)

    def _laplacian_of_each(self, columns: Array) -> Array:
        return np.stack([self._design.laplacian(column) for column in columns.T], axis=1)

    def _fit_means(self) -> None:
        ridge_membership = self._ridge[:, None] * self._membership.toarray()  # Λ Z
        self._loadings = self._design.solve(ridge_membership, self._ridge)  # A, (annotators, groups)
        self._information = self._membership.T @ self._laplacian_of_each(self._loadings)  # Z'L A
        # Z'L A is singular. Adding 1 within each set makes the set's μ sum to 0, and changes no contrast.
        in_same_set = self.set_of_group[:, None] == self.set_of_group
        self._inverse = np.linalg.inv(self._information + in_same_set)
        self.means = self._inverse @ self._loadings.T @ self._leans.totals

    def _fit_variances(self) -> None:
        """Estimate τ² around the groups' means, from each annotator and pooled, and lay out the residuals."""
        design, leans = self._design, self._leans
        is_member = self._group != NO_GROUP
        individual_leans = self._loadings @ self.means + design.solve(leans.totals, self._ridge)
        fitted = np.where(is_member[:, None], self.means[self._group], individual_leans)
        unexplained_totals = leans.totals - self._laplacian_of_each(fitted)

        compared = is_member & (design.degree > 0)
        group_size = self._membership @ (self._membership.T @ compared.astype(float))  # (annotators,)
        bessel = group_size / np.maximum(group_size - 1, 1)  # since each group's mean is fitted
        lean_variances = leans.lean_variances(unexplained_totals, inflation=bessel[:, None])
        self._pooled_variance = leans.pool(lean_variances, compared)  # (columns,)
        # Both are (annotators, columns). The second is σ² / L_jj, the noise in an annotator's mean gap.
        self._lean_variances = np.where(compared[:, None], lean_variances, self._pooled_variance)
        self._gap_noise = np.outer(compared / np.maximum(design.degree, 1e-9), leans.noise_variance)
        # For each column, sparse (posts, annotators).
        self._residuals = [
            csr_array((column, (design.post, design.annotator)), design.incidence.shape)
            for column in leans.residuals.T
        ]

    def _variance_from_annotators(self, influence: Array) -> tuple[Array, Array]:
        """That part of the variance, and its term in Satterthwaite's denominator. Both are (columns,).

        `influence`, (annotators,), is how far each one's lean moves the estimate.
        """
        squares = np.square(influence)[:, None]
        sum_by_group = self._membership.T
        total = sum_by_group @ squares
        separate = sum_by_group @ (squares * self._lean_variances)
        variances = np.maximum(separate, total * self._pooled_variance)  # (groups, columns)
        noise = sum_by_group @ (squares * self._gap_noise)
        effective_members = np.square(total) / np.maximum(sum_by_group @ np.square(squares), 1e-300)
        df = np.maximum(effective_members - 1, 1)
        return variances.sum(axis=0), (np.square(variances + noise) / df).sum(axis=0)

    def _estimate(self, weights: Array, post_shares: Array | None = None) -> Effect | None:
        """a'X'M y for (annotators,) weights a, plus the posts' mean judgements times (posts,) `post_shares`.

        None if it rests on too few posts.
        """
        design, leans = self._design, self._leans
        sizes = design.post_sizes
        value = weights @ leans.totals
        influence = design.laplacian(weights)
        # (posts,): the sum of the squared coefficients that the estimate gives to a post's judgements.
        squares = design.incidence @ np.square(weights) - np.square(design.incidence @ weights) / sizes
        clustered = np.array([np.square(residuals @ weights).sum() for residuals in self._residuals])
        if post_shares is not None:
            value = value + (post_shares / sizes) @ design.post_sums(leans.values)
            influence = influence + design.incidence.T @ (post_shares / sizes)
            squares = squares + np.square(post_shares) / sizes
            clustered += leans.noise_variance * (np.square(post_shares) / sizes).sum()
        links = squares.sum() ** 2 / max(np.square(squares).sum(), 1e-300)  # Kish's effective number of posts
        if links < FEWEST_LINKS - 0.5:
            return None

        from_posts = np.maximum(clustered * links / (links - 1), leans.noise_variance * squares.sum())
        posts_term = np.square(from_posts) / (links - 1)
        from_annotators, annotators_term = self._variance_from_annotators(influence)
        variance = from_annotators + from_posts
        df = np.square(variance) / (annotators_term + posts_term)
        return Effect(value, np.sqrt(variance), np.maximum(df, 1))

    def _weights(self, contrast: Array) -> Array:
        """The weights a, (annotators,), that estimate contrast'μ for a (groups,) contrast."""
        return self._loadings @ (self._inverse @ contrast)

    def is_comparable(self, group: int) -> bool:
        """Whether its set has another group."""
        return bool((self.set_of_group == self.set_of_group[group]).sum() > 1)

    def against_rest(self, group: int) -> Effect | None:
        """A group's mean lean less the other groups', each weighted by how well the two are linked."""
        if not self.is_comparable(group):
            return None
        return self._estimate(self._loadings[:, group] / self._information[group, group])

    def between(self, first: int, second: int) -> Effect | None:
        """The first group's mean lean less the second's."""
        if self.set_of_group[first] != self.set_of_group[second]:
            return None
        contrast = np.zeros(len(self.set_of_group))
        contrast[[first, second]] = 1, -1
        return self._estimate(self._weights(contrast))

    def rates(self) -> list[Effect | None]:
        """For each group, a typical member's expected judgement, averaged over all the posts of its set.

        That is the posts' mean judgement, less the mean lean of those who judged them, plus the group's μ.
        """
        design, groups = self._design, len(self.set_of_group)
        rates: list[Effect | None] = [None] * groups
        for number in np.flatnonzero(np.bincount(self.set_of_group) > 1):
            groups_in_set = self.set_of_group == number
            components_in_set = self._members_by_component @ groups_in_set > 0
            posts_in_set = design.incidence @ components_in_set[design.component] > 0
            post_shares = posts_in_set / posts_in_set.sum()
            annotator_shares = design.incidence.T @ (post_shares / design.post_sizes)
            # The predicted leans are A μ + (L + Λ)⁻¹ X'M y, so their mean has a part of each kind.
            mean_lean_contrast = annotator_shares @ self._loadings
            mean_lean_weights = design.solve(annotator_shares[:, None], self._ridge)[:, 0]
            for group in np.flatnonzero(groups_in_set):
                contrast = (np.arange(groups) == group) - mean_lean_contrast
                rates[group] = self._estimate(self._weights(contrast) - mean_lean_weights, post_shares)
        return rates
