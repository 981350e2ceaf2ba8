"""How far annotators lean from the others on the same posts, and how much of a judgement is noise."""

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.people.design import Design

_RIDGE_BOUNDS = 0.1, 50.0
_RELIABLE_DEGREE = 10  # below it, an annotator's gap is mostly noise
_LEAST_POST_VARIANCE = 0.05  # as a share of σ², so that it can be a divisor even where labels are pure noise


class Leans:
    """The two-way mixed model y_ij = post_i + lean_j + noise_ij, fitted to each column of the values.

    Posts are fixed effects, so annotators are compared only on posts that they share. A lean is an
    annotator's random effect, with variance τ², and the noise has variance σ². Both are estimated by the
    method of moments (Searle, Casella and McCulloch, 1992, chapter 5). L, M and X are as in `Design`.

    Attributes:
        values: y, (judgements, columns).
        totals: X'M y, (annotators, columns): each one's summed gaps to their posts' means.
        unshrunk: (annotators, columns), the least-squares leans.
        residuals: (judgements, columns), of the least-squares fit.
        noise_variance: σ², (columns,).
        ridge: σ² / τ², over all the columns.
        shrunk: (annotators, columns), the best linear unbiased predictions (BLUPs) of the leans.
    """

    def __init__(self, design: Design, values: Array) -> None:
        self.design = design
        self.values = values
        centred = design.within_posts(values)
        self.totals = design.annotator_sums(centred)
        self.unshrunk = design.effects(values)
        self.residuals = design.residuals(values, self.unshrunk)
        self.noise_variance = self._estimate_noise_variance(centred)
        lean_variance = self.pool(self.lean_variances(self.totals), design.degree > 0)
        ridge = self.noise_variance.sum() / max(lean_variance.sum(), 1e-12)
        self.ridge = float(np.clip(ridge, *_RIDGE_BOUNDS))
        self.shrunk = design.solve(self.totals, self.ridge)

    def _estimate_noise_variance(self, centred: Array) -> Array:
        design = self.design
        within_post_df = design.degree.sum()  # judgements less posts
        fitted_leans = len(design.degree) - len(np.unique(design.component))
        residual_df = max(0.0, within_post_df - fitted_leans)
        # One pseudo-observation at the total variance within posts keeps σ² positive where the fit is exact.
        prior_variance = np.square(centred).sum(axis=0) / max(1.0, within_post_df)
        squares = np.square(self.residuals).sum(axis=0) + prior_variance + 1e-12
        return squares / (residual_df + 1)

    def lean_variances(self, totals: Array, inflation: Array | float = 1.0) -> Array:
        """(annotators, columns): an estimate of τ² from each annotator's total alone. It may be negative.

        For a mean gap g = total / L_jj, the expectation of g² is τ² (1 + partner concentration) + σ² / L_jj.
        `inflation` multiplies g², to make up for any means that were subtracted from the totals.
        """
        degree = np.maximum(self.design.degree, 1e-9)[:, None]
        squared_gaps = inflation * np.square(totals / degree)
        return (squared_gaps - self.noise_variance / degree) / (
            1 + self.design.partner_concentration[:, None]
        )

    def pool(self, lean_variances: Array, included: Array) -> Array:
        """τ², (columns,): the mean over the `included` annotators, where those with few posts weigh less."""
        degree = self.design.degree[included]
        weights = np.square(degree / (degree + _RELIABLE_DEGREE))
        return (weights @ lean_variances[included] / max(weights.sum(), 1e-12)).clip(min=0)

    def gaps(self) -> Array:
        """(annotators, columns): each one's mean gap to the others on the same posts, net of their leans.

        Only the others' leans are shrunk: the annotator's shrinkage factor is undone.
        """
        degree = self.design.degree[:, None]
        return self.shrunk * (degree + self.ridge) / np.maximum(degree, 1e-9)

    def deviations_and_sums_of_others(self) -> tuple[Array, Array]:
        """Each judgement less its lean and the overall mean, and the sum of that over its post's other ones.

        Both are (judgements, columns).
        """
        adjusted = self.values - self.shrunk[self.design.annotator]
        deviations = adjusted - adjusted.mean(axis=0)
        return deviations, self.design.post_sums(deviations)[self.design.post] - deviations

    def post_variance(self) -> float:
        """The variance between posts, summed over the columns: the covariance of two judgements of one."""
        deviations, others = self.deviations_and_sums_of_others()
        sizes = self.design.post_sizes
        ordered_pairs = max(1, int(sizes @ (sizes - 1)))
        covariance = float((deviations * others).sum() / ordered_pairs)
        return max(covariance, _LEAST_POST_VARIANCE * float(self.noise_variance.sum()))
