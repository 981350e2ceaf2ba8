"""What a job counts as it goes, and says at its end."""

from collections import Counter
from typing import Self

import polars as pl

from manyviews_score.format.records import Record
from manyviews_score.options import Precision, Rule
from manyviews_score.runtime.scorer import DECIDER, NULL_CONTEXT


class Counts(Record):
    status: dict[str, int] = {}  # noqa: RUF012
    decisions: dict[int, int] = {}  # noqa: RUF012
    null_contexts: int = 0

    @classmethod
    def of(cls, scores: pl.DataFrame) -> Self:
        return cls(
            status=dict(scores["status"].value_counts().iter_rows()),
            decisions=dict(scores[DECIDER].drop_nulls().value_counts().iter_rows()),
            null_contexts=int(scores[NULL_CONTEXT].sum()),
        )

    @property
    def rows(self) -> int:
        return sum(self.status.values())

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            status=Counter(self.status) + Counter(other.status),
            decisions=Counter(self.decisions) + Counter(other.decisions),
            null_contexts=self.null_contexts + other.null_contexts,
        )


class Summary(Record):
    output: str
    rows: int
    status: dict[str, int]
    null_contexts: int
    rows_resumed: int
    seconds: float
    rows_per_second: float
    bundle_id: str
    device: str
    precision: Precision
    aggregation: Rule
    threshold: float | None
    decision_share: dict[str, float]
