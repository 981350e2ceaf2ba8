"""Fitting calibrators, decision points and the aggregation rules on held-out scores."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from manyviews_score.arrays import Array, softmax
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.aggregation import RULES, TINY, Verdicts, decide, with_threshold
from manyviews_score.format.manifest import Decision
from manyviews_score.options import Rule
from manyviews_train.config import DecisionConfig
from manyviews_train.data.votes import NO_LABEL, one_hot
from manyviews_train.fit.calibration import Calibrators, balanced, fit_platt, identity
from manyviews_train.fit.metrics import f1_of_confusion

_EQUALISING_STEPS = 200
_EQUALISING_POSTS = 5000
_STACKING_PENALTY = 20.0


@dataclass(frozen=True)
class HeldOut:
    """Scores from heads that did not see these labels."""

    scores: Array  # (posts, perspectives, labels)
    targets: Array  # (posts, perspectives, labels): the held-out votes
    consensus: Array  # (posts,): everyone's label, or NO_LABEL
    unseen: Array  # (posts,): whether no perspective at all learnt from it
    calibrator: Array  # (perspectives,): the number of its calibrator
    ordinal: bool = False

    def take(self, rows: Array) -> "HeldOut":
        per_post = ("scores", "targets", "consensus", "unseen")
        return replace(self, **{name: getattr(self, name)[rows] for name in per_post})


def neutral_decision(perspectives: int, classes: int) -> Decision:
    """The paper's rules as published: every decision point at the middle, every scale 1."""
    uniform, zeros = [1 / classes] * classes, [0.0] * classes
    return Decision(
        points=[uniform] * perspectives,
        confidence_scales=[1.0] * perspectives,
        slope=1.0,
        bias=zeros,
        point=uniform,
        stacking_weights=[1 / perspectives] * perspectives,
        stacking_bias=zeros,
    )


def _best_point(probability: Array) -> Array:
    """The point between uniform and the prior with the best expected macro-F1.

    Expected under the calibrated probabilities, because the F1 observed on a few thousand posts is too
    jagged to maximise.
    """
    classes = probability.shape[1]
    exponents = np.linspace(0, 1.2, 49)[:, None]  # 0 gives the uniform point, and 1 the prior
    points = softmax(exponents * np.log(probability.mean(axis=0) + TINY))
    confusions = (probability.T @ np.eye(classes)[decide(probability, point)] for point in points)
    expected_f1 = list(map(f1_of_confusion, confusions))
    return points[np.argmax(expected_f1)]


def _target_threshold(probability: Array, truth: Array, config: DecisionConfig) -> float:
    order = np.argsort(-probability, kind="stable")
    hits = np.cumsum(truth[order] == 1)
    if config.target_recall:
        return float(probability[order[np.argmax(hits >= config.target_recall * hits[-1])]])
    precision = hits / np.arange(1, len(hits) + 1)
    if not len(reaching := np.flatnonzero(precision >= config.target_precision)):
        raise ManyviewsError(
            f"No threshold reaches a precision of {config.target_precision} on held-out posts. "
            f"The best is {precision.max():.2f}."
        )
    return float(probability[order[reaching[-1]]])


def _equalising_scales(strength: Array) -> Array:
    """Scales under which every perspective is the most confident equally often."""
    strength = np.log(strength[:: 1 + len(strength) // _EQUALISING_POSTS] + TINY)
    perspectives = strength.shape[1]
    offsets = -np.quantile(strength, 0.75, axis=0)
    for step in range(_EQUALISING_STEPS):
        shares = np.bincount((strength + offsets).argmax(axis=1), minlength=perspectives) / len(strength)
        offsets += 0.05 * 0.98**step * np.clip(1 - shares * perspectives, -1, 1)
    return np.exp(offsets - offsets.mean())


def _stack(verdicts: Verdicts, targets: Array) -> dict[str, list[float]]:
    """Logistic regression on the perspectives' log probabilities, drawn towards equal weights."""
    evidence = np.log(verdicts.shifted.astype(np.float64) + TINY)
    _, perspectives, classes = evidence.shape

    def logits(flat: Array) -> Array:
        return np.einsum("npk,p->nk", evidence, flat[:perspectives]) + flat[perspectives:]

    def objective(flat: Array) -> tuple[float, Array]:
        probabilities = softmax(logits(flat))
        error = targets.sum(axis=1, keepdims=True) * probabilities - targets
        uneven = np.concatenate([flat[:perspectives] - flat[:perspectives].mean(), np.zeros(classes)])
        ridge = _STACKING_PENALTY * uneven + 0.1 * flat
        loss = -(targets * np.log(probabilities + 1e-300)).sum() + 0.5 * ridge @ flat
        gradient = np.concatenate([np.einsum("npk,nk->p", evidence, error), error.sum(axis=0)])
        return float(loss), gradient + ridge

    found = minimize(objective, np.zeros(perspectives + classes), jac=True, method="L-BFGS-B").x
    bias = found[perspectives:] - np.log(_best_point(softmax(logits(found))))
    return {"stacking_weights": found[:perspectives].tolist(), "stacking_bias": bias.tolist()}


def _fit_rules(probabilities: Array, consensus: Array, ordinal: bool, config: DecisionConfig) -> Decision:
    _, perspectives, classes = probabilities.shape
    decision = neutral_decision(perspectives, classes).model_copy(update={"ordinal": ordinal})
    if config.calibration == "platt" and not ordinal:
        # The mean probability on all posts, which is steadier than a small group's observed rate.
        priors = np.maximum(probabilities.mean(axis=0, dtype=np.float64), TINY)
        decision = decision.model_copy(update={"points": priors.tolist()})
    verdicts, truth = Verdicts(probabilities, decision), one_hot(consensus, classes)
    learnt: dict[str, object] = dict(_stack(verdicts, truth))
    if config.calibration != "none":
        summed = fit_platt(verdicts.summed[:, None], truth[:, None])
        # This point leaves the label to the plain sum, as the paper does.
        point = softmax(summed.bias[0].astype(np.float64))
        if config.calibration == "platt":
            point = _best_point(summed.apply(verdicts.summed[:, None])[:, 0].astype(np.float64))
            learnt["confidence_scales"] = _equalising_scales(verdicts.strength).tolist()
        learnt |= {"slope": float(summed.slope[0]), "bias": summed.bias[0].tolist(), "point": point.tolist()}
    decision = decision.model_copy(update=learnt)
    if classes > 2:
        return decision
    threshold, known = decision.point[1], consensus != NO_LABEL
    if config.has_target:
        positive = Verdicts(probabilities, decision).probability[:, 1]
        threshold = _target_threshold(positive[known], consensus[known], config)
    return with_threshold(decision, float(np.clip(threshold, TINY, 1 - TINY)))


def fit_decision(held: HeldOut, config: DecisionConfig) -> tuple[Calibrators, Decision]:
    """Calibrators use each held-out label. Rules combine perspectives, so they use only unseen posts."""
    calibrators = identity(*held.scores.shape[1:])
    if config.calibration != "none":
        targets = held.targets if config.calibration == "platt" else balanced(held.targets)
        calibrators = fit_platt(held.scores, targets, held.calibrator)
    probabilities = calibrators.apply(held.scores[held.unseen])
    return calibrators, _fit_rules(probabilities, held.consensus[held.unseen], held.ordinal, config)


def cross_fitted(held: HeldOut, folds: Array, config: DecisionConfig) -> tuple[dict[Rule, Array], Array]:
    """Labels by rule, and `probability`, with each fold's calibrators and threshold fitted on the others."""
    labels = {rule: np.zeros(len(folds), np.int64) for rule in RULES}
    probability = np.zeros((len(folds), held.scores.shape[-1]))
    for fold in np.unique(folds):
        inside = folds == fold
        try:
            calibrators, decision = fit_decision(held.take(~inside), config)
        except ManyviewsError:  # the target precision is out of this fold's reach
            untargeted = config.model_copy(update={"target_precision": None})
            calibrators, decision = fit_decision(held.take(~inside), untargeted)
        verdicts = Verdicts(calibrators.apply(held.scores[inside]), decision)
        probability[inside] = verdicts.probability
        for rule in RULES:
            labels[rule][inside] = verdicts.labels(rule)
    return labels, probability
