"""A new bundle against an old one, on the same posts."""

from pathlib import Path

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError, listing, log, naming_question
from manyviews_score.format.labels import label_key
from manyviews_score.format.manifest import QuestionDescription
from manyviews_score.names import name_key
from manyviews_score.runtime.questions import QuestionScorer
from manyviews_score.runtime.scorer import Scorer
from manyviews_train.assess.bundle_quality import EvaluatedBundle
from manyviews_train.assess.results import Against, Flip, GroupChange
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.fit.metrics import bootstrap_f1, interval
from manyviews_train.runs.history import history_of

_MOST_FLIPS = 1000


def _label_keys(question: QuestionDescription) -> list[list[str]]:
    """For each class, the labels in the data that it stands for."""
    classes = question.merged_labels or [[label] for label in question.labels]
    return [[label_key(label) for label in merged] for merged in classes]


def _check_comparable(new: QuestionDescription, old: QuestionDescription) -> None:
    if _label_keys(new) != _label_keys(old):
        raise ManyviewsError(
            f"The bundles predict different things: {listing(new.merged_labels or new.labels)} against "
            f"{listing(old.merged_labels or old.labels)}, where the positive label is last."
        )


def counterparts(new: Scorer, old: Scorer) -> dict[QuestionScorer, QuestionScorer]:
    """The old bundle's question for each of the new one's that it has. Two sole ones may differ in name."""
    has_several = new.manifest.has_several_questions or old.manifest.has_several_questions
    by_name, pairs = {name_key(each.name): each for each in new.questions}, {}
    for question in old.questions:
        successor = by_name.get(name_key(question.name)) if has_several else new.questions[0]
        if successor is None:
            raise ManyviewsError(
                f"The old bundle answers {question.name!r}, and the new one does not. To compare the other "
                "questions, name them with --question."
            )
        with naming_question(question.name, has_several):
            _check_comparable(successor.description, question.description)
        pairs[successor] = question
    return pairs


def warn_if_merely_previous(new: Path, old: Path) -> None:
    """Warn that `old` may never have been in service. Nothing records which was, so it is not an error."""
    previous, before_that, *_ = history_of(new)
    if old.resolve() == previous and before_that.exists():
        log.warning(
            "%s is only the last bundle that was replaced. If it failed its own gate, the one in service is "
            "older, such as %s. Export candidates to a folder of their own, as docs/evaluation.md shows.",
            old,
            before_that.name,
        )


def _mean_probability(name: str, bundle: EvaluatedBundle, weights: Array) -> float:
    """One perspective's mean probability of the last label, which of two is the positive one."""
    perspective = bundle.question.perspectives.index(name)
    probabilities = bundle.predictions.calibrated.probabilities[:, perspective, -1]
    return float(np.average(probabilities, weights=weights[bundle.predictions.sample]))


def _difference(new: float | None, old: float | None) -> float | None:
    return None if new is None or old is None else new - old


def _group_change(name: str, new: EvaluatedBundle, old: EvaluatedBundle, weights: Array) -> GroupChange:
    after, before = new.result.perspectives[name], old.result.perspectives[name]
    f1_change = _difference(after.own_macro_f1, before.own_macro_f1)
    if f1_change is None:
        f1_change = after.macro_f1 - before.macro_f1
    return GroupChange(
        macro_f1=f1_change,
        log_loss=_difference(after.own_log_loss, before.own_log_loss),
        mean_probability=_mean_probability(name, new, weights) - _mean_probability(name, old, weights),
    )


def _shared_groups(new: EvaluatedBundle, old: EvaluatedBundle) -> list[str]:
    """The perspectives of both, less single annotators: a pseudonym is another person in each run."""
    in_both = new.result.perspectives.keys() & old.result.perspectives.keys()
    perspectives = new.question.description.perspectives
    return [each.name for each in perspectives if each.name in in_both and each.annotators != 1]


def _listed_flips(
    new: EvaluatedBundle, old: EvaluatedBundle, posts: pl.DataFrame, truth: Array, flipped: Array
) -> list[Flip]:
    """Of the rows `flipped`, those that became wrong first, and then by how far a probability moved."""
    labels = new.question.labels
    was_right = old.predicted[flipped] == truth[flipped]
    moves = np.abs(new.predictions.probability[flipped] - old.predictions.probability[flipped]).max(axis=1)
    order = np.lexsort((-moves, ~was_right))  # the last key sorts first
    return [
        Flip(
            id=posts["id"][row],
            text=posts["text"][row],
            old=labels[old.predicted[row]],
            new=labels[new.predicted[row]],
            truth=labels[truth[row]],
        )
        for row in flipped[order[:_MOST_FLIPS]].tolist()
    ]


def against(new: EvaluatedBundle, old: EvaluatedBundle, min_gain: float | None, questions: int) -> Against:
    """Compare by a paired bootstrap of macro-F1. Without a `min_gain`, only a clearly worse bundle fails.

    The interval widens with the number of `questions` that are compared, or one would often fail by chance.
    """
    annotations, truth = new.annotations, new.truth
    known, weights = truth != NO_LABEL, annotations.post_weights()
    new_f1 = bootstrap_f1(truth[known], new.predicted[known], weights[known])
    old_f1 = bootstrap_f1(truth[known], old.predicted[known], weights[known])
    low, high = interval(new_f1 - old_f1, together=questions)
    flipped = np.flatnonzero(known & (new.predicted != old.predicted))
    return Against(
        bundle=old.result.bundle,
        bundle_id=old.result.bundle_id,
        macro_f1=old.result.macro_f1,
        gain=new.result.macro_f1 - old.result.macro_f1,
        gain_interval=(low, high),
        auc_gain=_difference(new.result.auc, old.result.auc),
        verdict="better" if low > 0 else "worse" if high < 0 else "no clear difference",
        passes=high >= 0 if min_gain is None else low >= min_gain,
        flipped=len(flipped),
        mended=(new.predicted[flipped] == truth[flipped]).sum(),
        broken=(old.predicted[flipped] == truth[flipped]).sum(),
        flips=_listed_flips(new, old, annotations.posts, truth, flipped),
        perspectives={name: _group_change(name, new, old, weights) for name in _shared_groups(new, old)},
        seen_in_training=old.result.seen_in_training,
    )
