"""From an estimator's fit to every perspective's held-out scores, which is all that later steps read."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyviews_score.arrays import Array
from manyviews_train.fit.decisions import HeldOut
from manyviews_train.fit.estimators.base import Fit
from manyviews_train.fit.groups.deviations import JudgementModel
from manyviews_train.fit.network import Network
from manyviews_train.parallel import parallel_map

# Calibrators and rules have few parameters, so a sample is enough where there are many perspectives.
_MOST_HELD_OUT_CELLS, _FEWEST_HELD_OUT_POSTS = 4_000_000, 500


class Validated(NamedTuple):
    network: Network  # with an output for every perspective
    held_out: HeldOut
    rows: Array  # the posts that `held_out` covers


def _with_separate_outputs(fit: Fit) -> Validated:
    """The head already has an output per perspective, and each gets its own calibrator."""
    question, folds = fit.training_set.question, fit.split.folds
    rows = fit.split.test_sample(among=question.is_judged)
    held_out = HeldOut(
        scores=fit.scores[rows],
        targets=np.sum([fold.test_targets(fit.training_set.targets)[rows] for fold in folds], axis=0),
        consensus=question.consensus[rows],
        unseen=np.any([fold.unseen[rows] for fold in folds], axis=0),
        calibrator=np.arange(question.perspective_count),
        ordinal=question.ordinal,
    )
    return Validated(fit.network, held_out, rows)


def _with_group_effects(fit: Fit) -> Validated:
    """The head has one pooled output, from which the judgement model lets each perspective deviate."""
    question, split = fit.training_set.question, fit.split
    perspectives, scored = question.perspective_count, np.zeros(question.post_count, bool)
    scored[split.test_sample(among=question.is_judged)] = True
    model = JudgementModel(question, fit.features, fit.scores, fit.network.emphasis, scored)

    most_posts = max(_FEWEST_HELD_OUT_POSTS, _MOST_HELD_OUT_CELLS // (perspectives * len(question.labels)))
    rows = split.test_sample(most_posts, among=question.is_judged)
    # The effects are learnt from held-out posts, so they are cross-fitted to keep those posts held out.
    parts = [part for part in split.cross_fitting_parts() if part[rows].any()]
    *without_each_part, served = parallel_map(model.fit, [*parts, np.zeros_like(scored)])
    scores = np.empty((len(rows), perspectives, len(question.labels)), np.float32)
    for part, deviations in zip(parts, without_each_part, strict=True):
        inside = rows[part[rows]]
        scores[part[rows]] = deviations.apply(fit.features[inside], fit.scores[inside])

    # A calibrator for each perspective would undo the shrinkage. Groups and single annotators get one
    # apiece, since a group's probability averages over people and so is flatter.
    held_out = HeldOut(
        scores=scores,
        targets=question.cells.dense(rows, perspectives),
        consensus=question.consensus[rows],
        unseen=np.ones(len(rows), bool),
        calibrator=np.unique(question.personal, return_inverse=True)[1],
        ordinal=question.ordinal,
    )
    return Validated(replace(fit.network, deviations=served), held_out, rows)


def validate(fit: Fit) -> Validated:
    return _with_group_effects(fit) if fit.training_set.is_pooled else _with_separate_outputs(fit)
