"""The settings and row counts that the ledger records for each scored file."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import polars as pl

from manyviews_score.format.labels import Label
from manyviews_score.format.naming import label_suffixes
from manyviews_score.format.records import Record
from manyviews_score.options import Precision
from manyviews_score.runtime.scorer import DECIDER, NULL_CONTEXT


class Setup(Record):
    device: str
    precision: Precision
    threshold: float | None


class Counts(Record):
    status: dict[str, int] = {}  # noqa: RUF012
    decisions: dict[int, int] = {}  # noqa: RUF012
    null_contexts: int = 0
    rows_written: int = 0
    escaped_cells: int = 0
    # Over the rows that have a prediction, by label index.
    predictions: dict[int, int] = {}  # noqa: RUF012
    probability_sums: dict[int, float] = {}  # noqa: RUF012

    @classmethod
    def of(cls, scores: pl.DataFrame, labels: Sequence[Label]) -> Self:
        predicted = scores.drop_nulls("prediction")
        return cls(
            status=dict(scores["status"].value_counts().iter_rows()),
            decisions=dict(predicted[DECIDER].value_counts().iter_rows()),
            null_contexts=int(scores[NULL_CONTEXT].sum()),
            predictions={
                labels.index(label): n for label, n in predicted["prediction"].value_counts().iter_rows()
            },
            probability_sums={
                index: float(predicted[f"probability{suffix}"].cast(pl.Float64).sum())
                for index, suffix in label_suffixes(labels).items()
            },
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
