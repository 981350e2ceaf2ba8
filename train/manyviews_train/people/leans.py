"""How far annotators lean from the others on the same posts, and how much of a judgement is noise."""

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.people.design import Design

_RIDGES = 0.1, 50.0
_ENOUGH_SHARED_WORK = 10
_LEAST_SIGNAL = 0.05  # of the noise, so that labels without any can still be divided by it


class Leans:
    """The two-way mixed model y_ij = post_i + lean_j + noise_ij, fitted to each column of the values.

    Posts are fixed effects, so annotators are compared only on posts that they share. Leans are random, with
    variance τ², and the noise has variance σ². Both are estimated by the method of moments (Searle, Casella
    and McCulloch, 1992, chapter 5).
    """

    def __init__(self, design: Design, values: Array) -> None:
        self.design, self.values = design, values
        centred = design.within_posts(values)
        self.totals = design.annotator_sums(centred)  # X'M y
        self.unshrunk = design.effects(values)
        self.residuals = design.residuals(values, self.unshrunk)
        fitted = len(design.shared_work) - len(np.unique(design.component))
        # One more degree of freedom at the posts' whole variance, for when every lean fits exactly.
        whole = np.square(centred).sum(axis=0) / max(1.0, design.shared_work.sum())
        squares = np.square(self.residuals).sum(axis=0) + whole + 1e-12
        self.noise = squares / (max(0.0, design.shared_work.sum() - fitted) + 1)  # σ²
        between = self.pooled(self.excess(self.totals), design.shared_work > 0)
        self.ridge = float(np.clip(self.noise.sum() / max(between.sum(), 1e-12), *_RIDGES))  # σ² / τ²
        self.shrunk = design.solve(self.totals, self.ridge)  # the best linear predictions of the leans

    def excess(self, totals: Array, inflation: Array | float = 1.0) -> Array:
        """Each annotator's own estimate of τ², from their summed gaps to the others.

        For a mean gap g = total / L_jj, the expectation of g² is τ² (1 + crowding) + σ² / L_jj.
        """
        shared_work = np.maximum(self.design.shared_work, 1e-9)[:, None]
        squares = inflation * np.square(totals / shared_work)
        return (squares - self.noise / shared_work) / (1 + self.design.crowding[:, None])

    def pooled(self, excess: Array, included: Array) -> Array:
        """τ², in which those who judged only a few posts count for less."""
        shared_work = self.design.shared_work[included]
        weights = np.square(shared_work / (shared_work + _ENOUGH_SHARED_WORK))
        return (weights @ excess[included] / max(weights.sum(), 1e-12)).clip(min=0)

    def gaps(self) -> Array:
        """Each annotator's mean gap to the others on the same posts, once their leans are allowed for."""
        shared_work = self.design.shared_work[:, None]
        return self.shrunk * (shared_work + self.ridge) / np.maximum(shared_work, 1e-9)

    def own_and_others(self) -> tuple[Array, Array]:
        """Each judgement less its lean and the overall mean, and the sum of that over its post's others."""
        own = self.values - self.shrunk[self.design.annotator]
        own = own - own.mean(axis=0)
        return own, self.design.post_sums(own)[self.design.post] - own

    def signal(self) -> float:
        """The variance between posts, as the mean product of two judgements of one."""
        own, others = self.own_and_others()
        pairs = max(1, int(self.design.size @ (self.design.size - 1)))
        return max(float((own * others).sum() / pairs), _LEAST_SIGNAL * float(self.noise.sum()))
