"""From the perspectives' probabilities, shaped (posts, perspectives, labels), to one label per post."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from manyviews_score.arrays import Array, last_argmax, softmax
from manyviews_score.format.manifest import Decision
from manyviews_score.options import Rule

TINY = 1e-6


def shift(probabilities: Array, points: Array) -> Array:
    """Move each decision point to the uniform distribution (the prior shift)."""
    ratios = probabilities / points
    return ratios / ratios.sum(axis=-1, keepdims=True)


def decide(probability: Array, point: Array) -> Array:
    if len(point) == 2:  # compared directly, so that rounding cannot make label and threshold disagree
        return (probability[:, 1].astype(np.float64) >= point[1]).astype(np.int64)
    return last_argmax(probability / point)


def median(probability: Array) -> Array:
    """The first rating by which half of the probability is reached."""
    return (probability.cumsum(axis=-1)[..., :-1] < 0.5).sum(axis=-1)


class Verdicts:
    """The perspectives' probabilities for some posts, and the quantities that the rules derive from them.

    `probabilities` and `shifted` are shaped (posts, perspectives, labels). `shifted` has each perspective's
    decision point moved to the uniform distribution, so that its argmax is that perspective's vote.
    """

    def __init__(self, probabilities: Array, decision: Decision) -> None:
        self.probabilities = probabilities
        self.decision = decision
        self.shifted = shift(probabilities, np.array(decision.points, np.float32))

    @cached_property
    def votes(self) -> Array:
        return last_argmax(self.shifted)

    @cached_property
    def confidence(self) -> Array:
        """The gap between each perspective's two likeliest labels."""
        if self.shifted.shape[-1] == 2:
            return np.abs(self.shifted[..., 1] - self.shifted[..., 0])
        ordered = np.sort(self.shifted, axis=-1)
        return ordered[..., -1] - ordered[..., -2]

    @cached_property
    def strength(self) -> Array:
        """Confidence on the common scale. arctanh undoes its saturation, so a scale acts evenly."""
        return np.arctanh(np.minimum(self.confidence, 1 - TINY)) * np.array(self.decision.confidence_scales)

    @cached_property
    def decider(self) -> Array:
        """Each post's most confident perspective."""
        return self.strength.argmax(axis=1)

    @cached_property
    def summed(self) -> Array:
        """Log of the mean shifted probability: it rises and falls with the sum of confidences."""
        return np.log(self.shifted.mean(axis=1) + TINY)

    @cached_property
    def probability(self) -> Array:
        return softmax(self.decision.slope * self.summed + np.array(self.decision.bias)).astype(np.float32)

    @property
    def disagreement(self) -> Array:
        """Each post's largest difference between two perspectives' probabilities of one label."""
        return np.ptp(self.probabilities, axis=1).max(axis=-1)

    def labels(self, rule: Rule) -> Array:
        return RULES[rule](self)


def _sum_confidence(verdicts: Verdicts) -> Array:
    if verdicts.decision.ordinal:
        return median(verdicts.probability)
    return decide(verdicts.probability, np.array(verdicts.decision.point))


def _max_confidence(verdicts: Verdicts) -> Array:
    strongest = verdicts.strength == verdicts.strength.max(axis=1, keepdims=True)
    return (verdicts.votes * strongest).max(axis=1)


def _majority(verdicts: Verdicts) -> Array:
    return last_argmax((verdicts.votes[..., None] == np.arange(verdicts.shifted.shape[-1])).sum(axis=1))


def _stacking(verdicts: Verdicts) -> Array:
    decision = verdicts.decision
    evidence = np.einsum("npk,p->nk", np.log(verdicts.shifted + TINY), decision.stacking_weights)
    return last_argmax(evidence + np.array(decision.stacking_bias))


RULES: dict[Rule, Callable[[Verdicts], Array]] = {
    "sum-confidence": _sum_confidence,
    "max-confidence": _max_confidence,
    "majority": _majority,
    "stacking": _stacking,
}


def narrow(decision: Decision, chosen: Sequence[int]) -> Decision:
    """The decision for a subset of the perspectives."""
    per_perspective = ("points", "confidence_scales", "stacking_weights")
    kept = {name: [getattr(decision, name)[index] for index in chosen] for name in per_perspective}
    return decision.model_copy(update=kept)


def with_threshold(decision: Decision, threshold: float) -> Decision:
    exact = float(np.float32(threshold))  # the same number whether a reader compares in 32 or 64 bits
    return decision.model_copy(update={"point": [1 - exact, exact]})
