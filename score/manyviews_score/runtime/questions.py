"""One question's part in scoring: from the graph's outputs to its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.format.aggregation import Verdicts, narrow, with_threshold
from manyviews_score.format.manifest import Decision
from manyviews_score.format.naming import QuestionSelection, question_columns
from manyviews_score.options import Rule

DECIDER = "decider"  # for summaries; users never see this column
STATUSES = pl.Series("status", ["ok", "truncated", "empty", "unfamiliar"])
OK, TRUNCATED, EMPTY, UNFAMILIAR = range(len(STATUSES))


@dataclass(frozen=True)
class Inference:
    """A model's answers to one question. The score columns and `evaluate` are both made from it."""

    verdicts: Verdicts  # of the chosen perspectives. Their probabilities are NaN for an empty post
    status: Array  # (posts,), an index into STATUSES
    strongest_passage: Array  # (posts,), its number within the post
    raw_scores: Array | None  # (posts, perspectives, labels) before calibration, if they were asked for

    @property
    def is_unfamiliar(self) -> Array:
        return self.status == UNFAMILIAR

    @property
    def has_prediction(self) -> Array:
        return (self.status == OK) | (self.status == TRUNCATED)

    def take(self, rows: Array) -> Self:
        verdicts = Verdicts(self.verdicts.probabilities[rows], self.verdicts.decision)
        raw_scores = None if self.raw_scores is None else self.raw_scores[rows]
        return type(self)(verdicts, self.status[rows], self.strongest_passage[rows], raw_scores)


def in_fastest_order(probabilities: Array) -> Array:
    """NumPy sums over a few labels several times faster if the posts lie next to each other in memory.

    It sums eight or more adjacent values in another order, so those cases keep the layout that gives a post
    the same bits in any batch.
    """
    posts, _, labels = probabilities.shape
    return np.array(probabilities, order="F" if posts > 1 and labels < 8 else "C")


def take(values: pl.Series, indices: Array) -> pl.Series:
    # A slice is far cheaper than a gather, which shows in the latency of a single post.
    return values.slice(int(indices[0]), 1) if len(indices) == 1 else values[indices]


def _float_columns(matrix: Array, names: Sequence[str]) -> list[pl.Series]:
    """A matrix's columns, with null for NaN. They are slices of one Series, since each new one is slow."""
    rows = len(matrix)
    values = pl.Series(matrix.astype(np.float32, copy=False).ravel(order="F"), nan_to_null=True)
    return [values.slice(column * rows, rows).alias(name) for column, name in enumerate(names)]


def check_options(question: QuestionSelection, rule: Rule, threshold: float | None) -> None:
    if rule == "stacking" and not question.has_all_perspectives:
        raise ManyviewsError("Stacking weighs all perspectives together, so it cannot use a subset.")
    has_threshold = len(question.description.labels) == 2 and rule == "sum-confidence"
    if threshold is not None and not (0 < threshold < 1 and has_threshold):
        raise ManyviewsError("A threshold lies in (0, 1), and needs two classes and sum-confidence.")


class QuestionScorer:
    """A question under a scorer's options."""

    def __init__(
        self, selected: QuestionSelection, decision: Decision, rule: Rule, threshold: float | None
    ) -> None:
        self.selected, self.rule = selected, rule
        self.number, self.description, self.chosen, self.prefix = selected
        self.name, self.perspectives = self.description.name, selected.perspectives
        self.labels, self.usual_label = self.description.labels, self.description.usual_label
        self.decision = narrow(decision, self.chosen)
        if threshold is not None:
            self.decision = with_threshold(self.decision, threshold)

        names = question_columns(self.labels, self.perspectives, decision.ordinal)
        prediction, *self._figure_columns = (self.prefix + name for name in names)
        self._labels_and_null = pl.Series(prediction, [*self.labels, None])
        self.schema: dict[str, Any] = {prediction: self._labels_and_null.dtype}
        self.schema |= dict.fromkeys(self._figure_columns, pl.Float32)

    @property
    def threshold(self) -> float | None:
        """The cut on `probability`, where the rule has one."""
        return self.decision.threshold if self.rule == "sum-confidence" else None

    def of_chosen(self, values: Array) -> Array:
        """From (posts, all perspectives, labels) to the chosen perspectives."""
        return values if self.selected.has_all_perspectives else values[:, self.chosen]

    def columns(self, inference: Inference) -> list[pl.Series]:
        """Those of `self.schema`. An unfamiliar post has figures but no prediction."""
        labels = np.where(inference.has_prediction, inference.verdicts.labels(self.rule), len(self.labels))
        figures = _float_columns(self._figures(inference.verdicts), self._figure_columns)
        return [take(self._labels_and_null, labels), *figures]

    def decider(self, inference: Inference) -> pl.Series:
        decider = pl.Series(self.prefix + DECIDER, inference.verdicts.decider)
        if inference.has_prediction.all():
            return decider
        return decider.scatter(np.flatnonzero(~inference.has_prediction), None)

    def _figures(self, verdicts: Verdicts) -> Array:
        """(posts, columns): the columns after `prediction`."""
        # (posts, 1 + perspectives, labels), with the overall probability first.
        probabilities = np.concatenate([verdicts.probability[:, None], verdicts.probabilities], axis=1)
        if len(self.labels) == 2:
            probabilities = probabilities[..., 1:]  # only the positive label has a column
        posts, sources, labels = probabilities.shape
        figures = [probabilities.reshape(posts, sources * labels)]
        if self.decision.ordinal:
            expected_ratings = verdicts.probabilities @ self.description.ratings
            votes = [sum(perspective.label_counts) for perspective in self.selected.chosen_perspectives]
            mean_rating = np.average(expected_ratings, axis=1, weights=np.array(votes, np.float32))
            figures += [mean_rating, expected_ratings]
        return np.column_stack([*figures, verdicts.disagreement])
