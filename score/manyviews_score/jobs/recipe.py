"""A job's identity: the bundle and options that determine its results."""

import time
from dataclasses import asdict, replace
from typing import Any

from manyviews_score.folders import digest
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.naming import select
from manyviews_score.jobs.summary import (
    Files,
    QuestionSummary,
    Summary,
    decision_share,
    label_drift,
    unfamiliar_drift,
)
from manyviews_score.ledger.counts import Counts, Keys, Setup
from manyviews_score.options import JobOptions, TableFormat
from manyviews_score.runtime.questions import QuestionScorer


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
        self.questions = select(manifest, options.scorer.questions, options.scorer.perspectives)
        self.rule = options.scorer.aggregation or manifest.default_rule
        # Their prefixes make the names tell which questions are scored too.
        perspectives = [each.prefix + name for each in self.questions for name in each.perspectives]
        self.deciding = [self.rule, perspectives, options.scorer.threshold, options.scorer.precision]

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

    def _by_question(self, counts: Counts, setup: Setup) -> dict[str, QuestionSummary]:
        decisions, given = self.manifest.decisions(setup.precision), self.options.scorer.threshold
        summaries = {}
        for question, keys in zip(self.questions, Keys.of(self.questions), strict=True):
            summaries[question.description.name] = QuestionSummary(
                threshold=QuestionScorer(question, decisions[question.number], self.rule, given).threshold,
                decision_share=decision_share(counts, question, keys),
                drift=label_drift(counts, question, keys, self.rule, has_own_threshold=given is not None),
            )
        return summaries

    def summary(
        self, output: object, setup: Setup, files: Files, whole: Counts, fresh: Counts, rows_scored: int
    ) -> Summary:
        """The job's summary. `whole` counts all of its files, and `fresh` those scored in this run.

        Drift is measured on the fresh files if there are any, since the whole lake would dilute a recent
        change.
        """
        fresh = fresh if fresh.rows else whole
        seconds = time.perf_counter() - self._started
        questions = self._by_question(fresh, setup)
        drift, shares = unfamiliar_drift(fresh, self.questions[0]), {}
        if not self.manifest.has_several_questions:
            _, sole = questions.popitem()
            drift, shares = drift | sole.drift, sole.decision_share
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
            drift=drift,
            decision_share=shares,
            questions=questions,
        )
