"""A job's identity: the bundle and options that determine its results."""

import time
from dataclasses import asdict, replace
from typing import Any

from manyviews_score.folders import digest
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.naming import choose_perspectives
from manyviews_score.jobs.summary import Files, Summary, measure_drift
from manyviews_score.ledger.counts import Counts, Setup
from manyviews_score.options import JobOptions, TableFormat


def _without_defaults(values: dict[str, Any], options_class: type) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value != getattr(options_class, name)}


def shaping_options(options: JobOptions) -> dict[str, Any]:
    """The options that affect a result and differ from their defaults, for the result's metadata."""
    scorer = replace(options.scorer, device="auto", deduplicate=True)  # these two only affect speed
    layout = {name: getattr(options, name) for name in ("keep", "prefix", "where", "escape_formulas")}
    found: dict[str, Any] = {}
    for part in (scorer, options.columns, options.form):
        found |= _without_defaults(asdict(part), type(part))
    return found | _without_defaults(layout, JobOptions)


class Recipe:
    """A bundle and the options that shape its results."""

    def __init__(self, options: JobOptions) -> None:
        self._started, self.options = time.perf_counter(), options
        # Opened once: if an export replaces the bundle during the job, its files fail these checksums.
        self.bundle = Bundle(options.bundle)
        self.manifest = manifest = self.bundle.manifest
        chosen = choose_perspectives(manifest, options.scorer.perspectives)
        self.perspectives = [manifest.perspectives[index].name for index in chosen]
        self.rule = options.scorer.aggregation or manifest.default_rule
        self.deciding = [self.rule, self.perspectives, options.scorer.threshold, options.scorer.precision]

    def digest(self, kind: str) -> str:
        """The job's id in the ledger.

        Reading options at their defaults are left out, so that adding one in a later release changes no id.
        """
        options = self.options
        layout = [
            asdict(options.columns),
            options.keep,
            options.prefix,
            options.where,
            options.escape_formulas,
        ]
        if options.scorer.explain:
            layout.append("explain")
        given = asdict(replace(options.form, multiline=False))  # it lifts a refusal and changes no rows
        form = _without_defaults(given, TableFormat)
        return digest([self.manifest.id, self.deciding, layout, form, kind])

    def summary(
        self, output: object, setup: Setup, files: Files, whole: Counts, fresh: Counts, rows_scored: int
    ) -> Summary:
        """The job's summary. `whole` counts all of its files, and `fresh` those scored in this run.

        Drift is measured on the fresh files if there are any, since the whole lake would dilute a recent
        change.
        """
        fresh = fresh if fresh.rows else whole
        seconds = time.perf_counter() - self._started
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
