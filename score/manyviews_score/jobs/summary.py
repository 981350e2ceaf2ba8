"""What a job counts as it goes, and says at its end."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import polars as pl

from manyviews_score.format.manifest import Description, Label
from manyviews_score.format.naming import choose_perspectives, label_suffixes
from manyviews_score.format.records import Record
from manyviews_score.options import Precision, Rule, ScorerOptions
from manyviews_score.runtime.scorer import DECIDER, NULL_CONTEXT


class Counts(Record):
    status: dict[str, int] = {}  # noqa: RUF012
    decisions: dict[int, int] = {}  # noqa: RUF012
    null_contexts: int = 0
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
                labels.index(said): n for said, n in predicted["prediction"].value_counts().iter_rows()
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
        tallies = (name for name, value in self if isinstance(value, dict))
        sums: dict[str, Any] = {
            name: Counter(getattr(self, name)) + Counter(getattr(other, name)) for name in tallies
        }
        return Counts(**sums, null_contexts=self.null_contexts + other.null_contexts)


class Drift(Record):
    """A figure of this job beside the same on held-out training posts. Null where there is none."""

    job: float | None
    held_out: float | None


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def measure_drift(counts: Counts, model: Description, rule: Rule, options: ScorerOptions) -> dict[str, Drift]:
    drift, usual = {}, model.baseline
    if usual:
        share = _share(counts.status.get("unfamiliar", 0), counts.rows - counts.status.get("empty", 0))
        drift["unfamiliar_share"] = Drift(job=share, held_out=usual.unfamiliar_share)
    if len(choose_perspectives(model, options.perspectives)) < len(model.perspectives):
        usual = None  # it is of all perspectives together
    predicted = sum(counts.predictions.values())
    for index, suffix in label_suffixes(model.labels).items():
        drift[f"flagged_rate{suffix}"] = Drift(
            job=_share(counts.predictions.get(index, 0), predicted),
            held_out=usual.label_shares[rule][index] if usual and options.threshold is None else None,
        )
        drift[f"mean_probability{suffix}"] = Drift(
            job=_share(counts.probability_sums.get(index, 0), predicted),
            held_out=usual.mean_probability[index] if usual else None,
        )
    return drift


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
    drift: dict[str, Drift]
