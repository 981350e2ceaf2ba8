"""A job's progress reports and final summary."""

from manyviews_score.format.manifest import Description
from manyviews_score.format.naming import choose_perspectives, label_suffixes
from manyviews_score.format.records import Record
from manyviews_score.ledger.counts import Counts, Setup
from manyviews_score.options import Rule, ScorerOptions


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


def measure_drift(counts: Counts, model: Description, rule: Rule, options: ScorerOptions) -> dict[str, Drift]:
    drift, baseline = {}, model.baseline
    if baseline:
        share = _share(counts.status.get("unfamiliar", 0), counts.rows - counts.status.get("empty", 0))
        drift["unfamiliar_share"] = Drift(job=share, held_out=baseline.unfamiliar_share)
    if len(choose_perspectives(model, options.perspectives)) < len(model.perspectives):
        baseline = None  # it was measured with all perspectives, so it does not apply to a subset
    predicted = sum(counts.predictions.values())
    for index, suffix in label_suffixes(model.labels).items():
        drift[f"flagged_rate{suffix}"] = Drift(
            job=_share(counts.predictions.get(index, 0), predicted),
            held_out=baseline.label_shares[rule][index] if baseline and options.threshold is None else None,
        )
        drift[f"mean_probability{suffix}"] = Drift(
            job=_share(counts.probability_sums.get(index, 0), predicted),
            held_out=baseline.mean_probability[index] if baseline else None,
        )
    return drift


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
