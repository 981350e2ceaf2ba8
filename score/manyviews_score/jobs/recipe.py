"""What makes two jobs the same job."""

import time
from dataclasses import asdict, replace
from typing import Any

from manyviews_score.folders import digest
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.naming import choose_perspectives
from manyviews_score.jobs.summary import Files, Summary, measure_drift
from manyviews_score.ledger.counts import Counts, Setup
from manyviews_score.options import JobOptions, TableFormat


def shaping_options(options: JobOptions) -> dict[str, Any]:
    """Those that shape a result and are not at their defaults, for people to read in its metadata."""
    scorer, form = replace(options.scorer, device="auto", deduplicate=True), options.form
    found: dict[str, Any] = {}
    for part in (scorer, options.columns, form):
        found |= {name: value for name, value in asdict(part).items() if value != getattr(type(part), name)}
    layout = {name: getattr(options, name) for name in ("keep", "prefix", "where", "escape_formulas")}
    return found | {name: value for name, value in layout.items() if value != getattr(JobOptions, name)}


class Recipe:
    """A bundle and the options that shape its results."""

    def __init__(self, options: JobOptions) -> None:
        self._started, self.options = time.perf_counter(), options
        # Opened once, so that an export that replaces it during the job cannot pass for it.
        self.bundle = Bundle(options.bundle)
        self.manifest = manifest = self.bundle.manifest
        chosen = choose_perspectives(manifest, options.scorer.perspectives)
        self.perspectives = [manifest.perspectives[index].name for index in chosen]
        self.rule = options.scorer.aggregation or manifest.default_rule
        self.deciding = [self.rule, self.perspectives, options.scorer.threshold, options.scorer.precision]

    def digest(self, kind: str) -> str:
        """A reading option counts only where it is set, so that a later release can add one."""
        options = self.options
        layout = [
            asdict(options.columns),
            options.keep,
            options.prefix,
            options.where,
            options.escape_formulas,
        ]
        given = asdict(replace(options.form, multiline=False))  # that one only lets a refused file through
        form = {name: value for name, value in given.items() if value != getattr(TableFormat, name)}
        return digest([self.manifest.id, self.deciding, layout, form, kind])

    def summary(
        self, output: object, setup: Setup, files: Files, whole: Counts, fresh: Counts, rows_scored: int
    ) -> Summary:
        """`fresh` counts this run's files. Drift is theirs, since a whole lake would hide one night's."""
        fresh, seconds = fresh if fresh.rows else whole, time.perf_counter() - self._started
        decided = max(1, sum(fresh.decisions.values()))
        return Summary(
            **dict(setup) | dict(files),
            **whole.model_dump(include={"rows_written", "null_contexts", "escaped_cells"}),
            output=str(output),
            rows=whole.rows,
            status=dict(sorted(whole.status.items())),
            rows_resumed=max(0, whole.rows - rows_scored),
            seconds=round(seconds, 3),
            rows_per_second=round(rows_scored / seconds, 1),
            bundle_id=self.manifest.id,
            aggregation=self.rule,
            drift=measure_drift(fresh, self.manifest, self.rule, self.options.scorer),
            decision_share={
                name: fresh.decisions.get(i, 0) / decided for i, name in enumerate(self.perspectives)
            },
        )
