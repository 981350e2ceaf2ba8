"""A job's progress reports and final summary."""

from manyviews_score.format.naming import QuestionSelection, label_suffixes
from manyviews_score.format.records import Record, omitted_if_empty
from manyviews_score.ledger.counts import Counts, Keys, Setup
from manyviews_score.options import Rule


class Progress:
    """Receives a job's progress. This one ignores it."""

    def start(self, total: int) -> None: ...

    def advance(self, rows: int) -> None: ...


class Drift(Record):
    """One statistic on this job's posts and on held-out training posts. Null where it is unavailable."""

    job: float | None
    held_out: float | None


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def unfamiliar_drift(counts: Counts, question: QuestionSelection) -> dict[str, Drift]:
    """Any question will do, since all record the same share."""
    if (baseline := question.description.baseline) is None:
        return {}
    share = _share(counts.status.get("unfamiliar", 0), counts.rows - counts.status.get("empty", 0))
    return {"unfamiliar_share": Drift(job=share, held_out=baseline.unfamiliar_share)}


def label_drift(
    counts: Counts, question: QuestionSelection, keys: Keys, rule: Rule, has_own_threshold: bool
) -> dict[str, Drift]:
    # The baseline was measured with all perspectives, so it does not apply to a subset.
    baseline = question.description.baseline if question.has_all_perspectives else None
    drift, predicted = {}, sum(counts.predictions.get(key, 0) for key in keys.labels)
    for index, suffix in label_suffixes(question.description.labels).items():
        drift[f"flagged_rate{suffix}"] = Drift(
            job=_share(counts.predictions.get(keys.labels[index], 0), predicted),
            held_out=baseline.label_shares[rule][index] if baseline and not has_own_threshold else None,
        )
        drift[f"mean_probability{suffix}"] = Drift(
            job=_share(counts.probability_sums.get(keys.labels[index], 0), predicted),
            held_out=baseline.mean_probability[index] if baseline else None,
        )
    return drift


def decision_share(counts: Counts, question: QuestionSelection, keys: Keys) -> dict[str, float]:
    decided = [counts.decisions.get(key, 0) for key in keys.perspectives]
    total = max(1, sum(decided))
    return {name: count / total for name, count in zip(question.perspectives, decided, strict=True)}


class QuestionSummary(Record):
    threshold: float | None
    decision_share: dict[str, float]
    drift: dict[str, Drift]


class Files(Record):
    """The counts and names of a job's files, by outcome."""

    files_scored: int = 0
    files_unchanged: int = 0
    bad_files: dict[str, str] = {}  # noqa: RUF012
    stale_results: list[str] = []  # noqa: RUF012
    orphaned_results: list[str] = []  # noqa: RUF012
    pruned: list[str] = []  # noqa: RUF012
    type_conflicts: list[str] = []  # noqa: RUF012


class Summary(Files, Setup):
    output: str
    rows: int
    rows_written: int
    status: dict[str, int]
    null_contexts: int
    escaped_cells: int
    rows_resumed: int
    seconds: float
    rows_per_second: float
    bundle_id: str
    aggregation: Rule
    decision_share: dict[str, float]
    drift: dict[str, Drift]
    # Of a model with several. The fields above then hold only what all of them share.
    questions: dict[str, QuestionSummary] = omitted_if_empty({})
