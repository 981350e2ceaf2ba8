"""One bundle's figures on labelled posts.

`truth`, (posts,), is each post's majority label, or NO_LABEL. A cell is a post and a perspective whose group
judged it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import precision_recall_fscore_support

from manyviews_score.arrays import Array, last_argmax
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.aggregation import TINY, median
from manyviews_score.format.labels import Label
from manyviews_score.format.manifest import Perspective
from manyviews_score.runtime.questions import QuestionScorer
from manyviews_score.runtime.scorer import Scorer
from manyviews_train.assess.predictions import Predictions, QuestionRows, predict
from manyviews_train.assess.results import Evaluation, LabelResult, PerspectiveResult, Slice
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.annotators import match_ids
from manyviews_train.data.perspectives import memberships_of, trait_columns
from manyviews_train.data.splits import has_duplicate_in
from manyviews_train.data.votes import NO_GROUP, NO_LABEL, Cells, consensus, count_cells, tally
from manyviews_train.fit.metrics import (
    auc_by_perspective,
    bootstrap_f1,
    calibration_error,
    confusion,
    decision_shares,
    guessing_f1,
    interval,
    macro_f1,
    quality,
)
from manyviews_train.runs.run_record import RunFolder

MAX_SLICES = 1000


@dataclass(frozen=True)
class EvaluatedBundle:
    """On one of its questions."""

    scorer: Scorer
    question: QuestionScorer
    annotations: Annotations
    truth: Array
    result: Evaluation
    predictions: Predictions

    @property
    def predicted(self) -> Array:
        """(posts,): the labels under the scorer's rule."""
        return self.predictions.labels[self.scorer.rule]


def _soft_distance(probabilities: Array, counts: Array, weights: Array) -> float:
    """The mean total variation distance between predicted and observed label shares, both (rows, classes)."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    distances = np.abs(probabilities - shares).sum(axis=1) / 2
    return float(np.average(distances, weights=weights))


def _memberships(
    perspectives: list[Perspective], annotations: Annotations, pseudonyms: dict[str, str]
) -> Array:
    """(judgements, traits): the index in `perspectives` of each judgement's group, or NO_GROUP."""
    traits = trait_columns(annotations)
    indices: dict[tuple[str, str], int] = {}
    for trait in traits:
        index_of_value = {
            pseudonyms.get(perspective.name, perspective.value): index
            for index, perspective in enumerate(perspectives)
            if perspective.trait == trait.name
        }
        for value, as_in_training in match_ids(trait.drop_nulls().unique(), index_of_value).items():
            indices[trait.name, value] = index_of_value[as_in_training]
    return memberships_of(traits, lambda trait, value: indices.get((trait, value), NO_GROUP))


def _against_group_labels(
    counts: Array, probabilities: Array, predicted: Array, weights: Array, ordinal: bool
) -> dict[str, Any]:
    """The `own_*` fields of a perspective's result, which compare it with its own group's labels.

    `counts` and `probabilities` are (cells, classes). `predicted` and `weights` are (cells,).
    """
    group_majority = consensus(counts, ordinal)
    known = group_majority != NO_LABEL
    f1 = macro_f1(group_majority[known], predicted[known], weights[known]) if known.any() else None
    # Log loss and calibration are over single judgements: a row per cell and label, weighted by its votes.
    cell, label = np.nonzero(counts)
    vote_weights = counts[cell, label] * weights[cell]
    # With a perspective per annotator, the input checks of scikit-learn's `log_loss` would take seconds.
    losses = -np.log(probabilities[cell, label] + TINY)
    return {
        "own_posts": int(known.sum()),
        "own_macro_f1": f1,
        "own_soft_distance": _soft_distance(probabilities, counts, weights),
        "own_log_loss": float(np.average(losses, weights=vote_weights)),
        "own_calibration_error": calibration_error(label, probabilities[cell], vote_weights),
    }


def _per_perspective(
    predictions: Predictions, truth: Array, cells: Cells, weights: Array
) -> Iterator[PerspectiveResult]:
    verdicts = predictions.calibrated  # of the sampled posts
    known = truth[predictions.sample] != NO_LABEL
    posts = predictions.sample[known]
    aucs = auc_by_perspective(truth[posts], verdicts.probabilities[known], weights[posts])
    for perspective, group_cells in enumerate(cells.by_perspective(len(aucs))):
        against_group = {}
        if len(group_cells):
            against_group = _against_group_labels(
                counts=cells.counts[group_cells],
                probabilities=predictions.cell_probabilities[group_cells],
                predicted=predictions.cell_votes[group_cells],
                weights=weights[cells.post[group_cells]],
                ordinal=verdicts.decision.ordinal,
            )
        yield PerspectiveResult(
            macro_f1=macro_f1(truth[posts], verdicts.votes[known, perspective], weights[posts]),
            auc=aucs[perspective],
            **against_group,
        )


def _annotator_error(
    predictions: Predictions,
    cells: Cells,
    annotations: Annotations,
    perspective: Array,
    ratings: Array | None,
) -> float:
    """The error in each annotator's label, averaged over a post's judgements and then over the posts.

    `perspective`, (judgements,), is the annotator's. One who is new to the model has NO_GROUP, and is
    predicted by the mean of all perspectives.
    """
    post, label, weight = (annotations.judgements[name].to_numpy() for name in ("post", "label", "weight"))
    probabilities = predictions.mean_probabilities[post]  # (judgements, classes)
    known = perspective != NO_GROUP
    probabilities[known] = predictions.cell_probabilities[cells.find(post[known], perspective[known])]
    if ratings is None:
        errors = last_argmax(probabilities) != label
    else:
        span = np.ptp(ratings) + np.diff(ratings).min()  # 6 for a scale from 1 to 6, as in LeWiDi-2025
        errors = np.abs(ratings[median(probabilities)] - ratings[label]) / span
    post_errors = np.bincount(post, weight * errors) / np.bincount(post, weight)
    return float(np.average(post_errors, weights=annotations.post_weights()))


def _per_label(labels: list[Label], truth: Array, predicted: Array, weights: Array) -> dict[str, LabelResult]:
    posts = np.bincount(truth, minlength=len(labels))
    precisions, recalls, *_ = precision_recall_fscore_support(
        truth,
        predicted,
        labels=np.arange(len(labels)),
        sample_weight=weights,
        average=None,
        zero_division=np.nan,
    )
    return {
        str(label): LabelResult(
            posts=int(count),
            precision=None if np.isnan(precision) else precision,
            recall=None if np.isnan(recall) else recall,
        )
        for label, count, precision, recall in zip(labels, posts, precisions, recalls, strict=True)
    }


def _majority_labels(judgements: pl.DataFrame, classes: int, ordinal: bool) -> tuple[Array, Array]:
    """The posts on which these judgements have a majority, and its label on each."""
    posts, post_index = np.unique(judgements["post"].to_numpy(), return_inverse=True)
    label, weight = judgements["label"].to_numpy(), judgements["weight"].to_numpy()
    truth = consensus(tally(post_index, label, weight, len(posts), classes), ordinal)
    known = truth != NO_LABEL
    return posts[known], truth[known]


def _slices(
    annotations: Annotations,
    column: pl.Series,
    question: QuestionScorer,
    predictions: Predictions,
    old_labels: Array | None,
) -> Iterator[tuple[str, Slice]]:
    """A slice's truth comes from its judgements alone, so the column may be about posts or annotators."""
    if column.n_unique() > MAX_SLICES:
        raise ManyviewsError(f"--by {column.name} gives more slices than the limit of {MAX_SLICES:,}.")
    ordinal = question.decision.ordinal
    ratings = question.description.ratings if ordinal else None
    post_weights = annotations.post_weights()
    as_number = pl.col("value").cast(pl.Float64, strict=False)  # so that 9 comes before 10
    judgements = annotations.judgements.with_columns(value=column).sort(as_number, "value", nulls_last=True)
    for (value,), in_slice in judgements.group_by("value", maintain_order=True):
        posts, truth = _majority_labels(in_slice, len(question.labels), ordinal)
        if not len(posts):
            continue
        predicted, weights = predictions.labels[question.rule][posts], post_weights[posts]
        figures = quality(truth, predicted, predictions.probability[posts], ratings, weights)
        resampled = bootstrap_f1(truth, predicted, weights)
        gain = gain_interval = None
        if old_labels is not None:
            gain = figures.macro_f1 - macro_f1(truth, old_labels[posts], weights)
            gain_interval = interval(resampled - bootstrap_f1(truth, old_labels[posts], weights))
        result = Slice(
            **dict(figures), macro_f1_interval=interval(resampled), gain=gain, gain_interval=gain_interval
        )
        yield "(missing)" if value is None else str(value), result


def _annotator_trait(
    perspectives: list[Perspective], annotations: Annotations, pseudonyms: dict[str, str]
) -> int | None:
    """The index of the first trait whose groups are single annotators, if the model has one."""
    personal = {perspective.trait for perspective in perspectives if perspective.name in pseudonyms}
    return next((index for index, name in enumerate(annotations.traits.columns) if name in personal), None)


class _Training(NamedTuple):
    """What the bundle's run tells, if it was found."""

    pseudonyms: dict[str, str]
    is_seen: Array | None  # for the posts of all questions


def _evaluate_question(
    scorer: Scorer,
    judged: QuestionRows,
    annotations: Annotations,
    memberships: Array,
    predictions: Predictions,
    training: _Training,
    old_labels: Array | None,
) -> EvaluatedBundle:
    question, cells, pseudonyms = judged.question, judged.cells, training.pseudonyms
    ratings = question.description.ratings if question.decision.ordinal else None
    perspectives = question.selected.chosen_perspectives
    counts = annotations.label_counts()
    truth = consensus(counts, question.decision.ordinal)
    predicted, weights = predictions.labels[scorer.rule], annotations.post_weights()
    known = truth != NO_LABEL

    annotator_error = soft_distance = seen_in_training = None
    if (trait := _annotator_trait(perspectives, annotations, pseudonyms)) is not None:
        annotator_error = _annotator_error(predictions, cells, annotations, memberships[:, trait], ratings)
    if counts.sum() > len(counts):  # with one vote a post, there are no shares to compare with
        soft_distance = _soft_distance(predictions.mean_probabilities, counts, weights)
    if training.is_seen is not None:
        seen_in_training = int(training.is_seen[judged.post_rows][known].sum())

    def by_name[T](values: Iterable[T]) -> dict[str, T]:
        return dict(zip(question.perspectives, values, strict=True))

    sampled_weights = weights[predictions.sample]
    result = Evaluation(
        **quality(truth, predicted, predictions.probability, ratings, weights).model_dump(),
        macro_f1_interval=interval(bootstrap_f1(truth[known], predicted[known], weights[known])),
        weighted=annotations.sample_weights is not None,
        bundle=str(scorer.bundle.folder),
        bundle_id=scorer.manifest.id,
        baseline_macro_f1=guessing_f1(truth[known]),
        labels=_per_label(question.labels, truth[known], predicted[known], weights[known]),
        confusion=confusion(truth[known], predicted[known], len(question.labels)).tolist(),
        empty_rows=annotations.empty_rows,
        slices={
            column.name: dict(_slices(annotations, column, question, predictions, old_labels))
            for column in annotations.slices
        },
        aggregation=scorer.rule,
        precision=scorer.precision,
        threshold=question.threshold,
        unfamiliar_posts=int(predictions.unfamiliar[known].sum()),
        tied_posts=int((~known).sum()),
        seen_in_training=seen_in_training,
        soft_distance=soft_distance,
        annotator_error=annotator_error,
        rules={
            rule: macro_f1(truth[known], labels[known], weights[known])
            for rule, labels in predictions.labels.items()
        },
        perspectives=by_name(_per_perspective(predictions, truth, cells, weights)),
        decision_share=by_name(decision_shares(predictions.calibrated, sampled_weights)),
        decision_share_uncalibrated=by_name(decision_shares(predictions.uncalibrated, sampled_weights)),
    )
    return EvaluatedBundle(scorer, question, annotations, truth, result, predictions)


def evaluate_bundle(
    scorer: Scorer,
    posts: pl.DataFrame,
    answers: Mapping[QuestionScorer, Annotations],
    run: RunFolder | None,
    old_labels: Mapping[QuestionScorer, Array],
) -> list[EvaluatedBundle]:
    """On each question that has answers. `old_labels` are another bundle's, for each slice's gain."""
    pseudonyms = run.record.pseudonyms if run else {}
    is_seen = has_duplicate_in(posts["text"], run.posts()["text"]) if run else None
    memberships, judged = [], []
    for question, annotations in answers.items():
        memberships.append(_memberships(question.selected.chosen_perspectives, annotations, pseudonyms))
        cells = count_cells(annotations.judgements, memberships[-1], len(question.labels))
        judged.append(QuestionRows(question, annotations.post_rows, cells))
    return [
        _evaluate_question(
            scorer,
            each,
            answers[each.question],
            groups,
            predictions,
            _Training(pseudonyms, is_seen),
            old_labels.get(each.question),
        )
        for each, groups, predictions in zip(judged, memberships, predict(scorer, posts, judged), strict=True)
    ]
