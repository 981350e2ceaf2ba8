"""The settings and row counts that the ledger records for each scored file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from manyviews_score.format.naming import QuestionSelection, label_suffixes
from manyviews_score.format.records import Record
from manyviews_score.options import Precision
from manyviews_score.runtime.questions import DECIDER
from manyviews_score.runtime.scorer import NULL_CONTEXT


class Setup(Record):
    device: str
    precision: Precision
    threshold: float | None  # of a model's sole question


class Keys(NamedTuple):
    """A question's keys in `Counts`. They number the labels, or the perspectives, of a job's questions."""

    labels: range
    perspectives: range

    @classmethod
    def of(cls, questions: Sequence[QuestionSelection]) -> Iterator[Self]:
        labels = perspectives = range(0)
        for question in questions:
            labels = range(labels.stop, labels.stop + len(question.description.labels))
            perspectives = range(perspectives.stop, perspectives.stop + len(question.chosen))
            yield cls(labels, perspectives)


class Counts(Record):
    status: dict[str, int] = {}  # noqa: RUF012
    null_contexts: int = 0
    rows_written: int = 0
    escaped_cells: int = 0
    # Over the rows that have a prediction. The keys are those of `Keys`.
    decisions: dict[int, int] = {}  # noqa: RUF012
    predictions: dict[int, int] = {}  # noqa: RUF012
    probability_sums: dict[int, float] = {}  # noqa: RUF012

    @classmethod
    def of(cls, scores: pl.DataFrame, questions: Sequence[QuestionSelection]) -> Self:
        """From what `Scorer.score_window` gives."""
        has_prediction = scores[f"{questions[0].prefix}prediction"].is_not_null().to_numpy()
        decisions: dict[int, int] = {}
        predictions, sums = {}, {}
        for question, keys in zip(questions, Keys.of(questions), strict=True):
            prefix, labels = question.prefix, question.description.labels
            deciders = np.bincount(scores[prefix + DECIDER].drop_nulls().to_numpy())
            decisions |= {keys.perspectives[index]: deciders[index] for index in np.flatnonzero(deciders)}
            for label, count in scores[f"{prefix}prediction"].drop_nulls().value_counts().iter_rows():
                predictions[keys.labels[labels.index(label)]] = count
            for index, suffix in label_suffixes(labels).items():
                probability = scores[f"{prefix}probability{suffix}"].to_numpy()
                sums[keys.labels[index]] = probability[has_prediction].sum(dtype=np.float64)
        return cls(
            status=dict(scores["status"].value_counts().iter_rows()),
            null_contexts=int(scores[NULL_CONTEXT].sum()),
            decisions=decisions,
            predictions=predictions,
            probability_sums=sums,
        )

    @property
    def rows(self) -> int:
        return sum(self.status.values())

    def __add__(self, other: "Counts") -> "Counts":
        sums: dict[str, Any] = {}
        for name, left in self:
            right = getattr(other, name)
            sums[name] = Counter(left) + Counter(right) if isinstance(left, dict) else left + right
        return Counts(**sums)
