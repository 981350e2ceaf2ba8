"""Jobs and bundles in words."""

from collections.abc import Iterator, Sequence
from itertools import starmap

from manyviews_score.errors import listing
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import Decision, Description, QuestionDescription
from manyviews_score.format.naming import select
from manyviews_score.format.text_tables import (
    chance_warning,
    describe_languages,
    describe_left_out,
    describe_network,
    describe_quality,
    perspective_table,
    question_rows,
    text_table,
)
from manyviews_score.jobs.summary import Drift, QuestionSummary, Summary
from manyviews_score.options import Names


def _job_notes(summary: Summary) -> Iterator[str]:
    scored, unchanged, bad = summary.files_scored, summary.files_unchanged, len(summary.bad_files)
    if scored + unchanged + bad > 1:
        yield f"Files: {scored:,} scored, {unchanged:,} unchanged, {bad:,} bad"
    counts = {
        "Null contexts: {:,}": summary.null_contexts,
        "Kept from an earlier run of this job: {:,} rows": summary.rows_resumed,
        "Left out by --where: {:,} rows": summary.rows - summary.rows_written,
        "Cells that got an apostrophe, so that no spreadsheet runs them: {:,}. "
        "--no-escape-formulas writes them as they are": summary.escaped_cells,
    }
    yield from (words.format(count) for words, count in counts.items() if count)
    results = {
        "Not known to be of this bundle and these options, and not redone": summary.stale_results,
        "Kept although their input is gone or empty (--prune removes them, or --prune-most if their whole "
        "lake is gone)": summary.orphaned_results,
        "Removed": summary.pruned,
    }
    yield from (
        f"{words}: {len(names):,} result(s), {listing(names)}" for words, names in results.items() if names
    )


def _percentages(drift: Drift) -> list[str]:
    return ["" if value is None else f"{value:.1%}" for value in (drift.job, drift.held_out)]


def _question_row(name: str, question: QuestionSummary) -> list[str]:
    """Of more than two labels, the one whose share has moved most is shown."""

    def change(key: str) -> float:
        drift = question.drift[key]
        return abs((drift.job or 0) - (drift.held_out or 0))

    flagged = max((key for key in question.drift if key.startswith("flagged_rate")), key=change)
    suffix = flagged.removeprefix("flagged_rate")
    return [
        f"{name} ({suffix[1:]})" if suffix else name,
        "" if question.threshold is None else f"{question.threshold:.3f}",
        *_percentages(question.drift[flagged]),
        *_percentages(question.drift[f"mean_probability{suffix}"]),
    ]


def describe_job(summary: Summary) -> str:
    cut = "" if summary.threshold is None else f", threshold {summary.threshold:.3f}"
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary.status.items())
    lines = [
        f"Scored {summary.rows - summary.rows_resumed:,} rows in {summary.seconds:.1f} s "
        f"({summary.rows_per_second:,.0f} rows/s) on {summary.device} in {summary.precision}",
        f"Rule: {summary.aggregation}{cut}\nStatus: {statuses or 'no rows'}",
    ]
    lines += _job_notes(summary)
    drift = [[name.replace("_", " "), *_percentages(each)] for name, each in summary.drift.items()]
    lines.append(text_table(["", "this job", "held out in training"], drift))
    if summary.questions:
        header = [
            "question",
            "threshold",
            "share given the label",
            "in training",
            "mean probability",
            "in training",
        ]
        lines.append(text_table(header, starmap(_question_row, summary.questions.items())))
    return "\n".join([*lines, f"Output: {summary.output}"])


def _describe_labels(question: QuestionDescription, threshold: float | None) -> str:
    labels = ", ".join(map(str, question.labels))
    if question.merged_labels:
        labels += f", where 1 stands for {', '.join(map(str, question.merged_labels[1]))}"
    if question.quality.absolute_error is not None:
        labels += " (ordered ratings)"
    if threshold is not None:
        labels += f" (positive: {question.labels[1]}, at probability {threshold:.3f} or more)"
    if len(question.labels) > 2:
        labels += f". Any but {question.labels[question.usual_label]} flags a post (train --usual-label)"
    return labels


def describe_model(
    model: Description, questions: Sequence[QuestionDescription], decisions: Sequence[Decision]
) -> str:
    """With the labels of a sole question, or else a line for each of these."""
    size = (
        f"{len(questions[0].perspectives)} perspective(s)"
        if len(questions) == 1
        else f"{len(questions)} questions"
    )
    context = f"{model.preprocessing.context_tokens} context tokens"
    lines = [f"Model: {describe_network(model.provenance)}, {context}, {size}"]
    if len(questions) == 1:
        if model.has_several_questions:
            lines.append(f"Question: {questions[0].name}")
        lines.append(f"Labels: {_describe_labels(questions[0], decisions[0].threshold)}")
    lines.append(f"Languages: {describe_languages(model.languages) or 'not known'}")
    if len(questions) > 1:
        header, *rows = question_rows(questions, decisions)
        lines.append(text_table(header, rows))
    lines += describe_left_out(model.left_out_questions)
    return "\n".join(filter(None, [*lines, chance_warning(model, questions)]))


def describe_precisions(bundle: Bundle) -> str:
    manifest = bundle.manifest
    rows = []
    for precision, variant in manifest.precisions.items():
        size = sum(path.stat().st_size for path in (bundle.folder / precision).glob("*"))
        errors = variant.errors
        measured = ["unchecked", "", ""]
        if errors:
            measured = [f"{errors.mean_error:.2g}", f"{errors.worst_error:.2g}", f"{errors.equal_labels:.1%}"]
        rows.append([precision, f"{size / 1e6:,.1f} MB", *measured])
    lines = [text_table(["precision", "size", "mean error", "worst", "equal labels"], rows)]
    if any(variant.errors is None for variant in manifest.precisions.values()):
        lines.append("An unchecked graph is checked against the reference cases where it first runs.")
    lines += [f"{precision} is left out: {reason}." for precision, reason in manifest.left_out.items()]
    return "\n".join(lines)


def describe_bundle(bundle: Bundle, wanted: Names | None = None) -> str:
    manifest, provenance = bundle.manifest, bundle.manifest.provenance
    example = " (the bundled synthetic example)" if provenance.example else ""
    numbers, decisions = [each.number for each in select(manifest, wanted)], manifest.decisions("fp32")
    questions = [manifest.questions[number] for number in numbers]
    details = (
        f"The figures are of held-out posts, with {manifest.default_rule}. --question shows one in full."
    )
    if len(questions) == 1:
        details = (
            f"Held out, {manifest.default_rule}: {describe_quality(questions[0].quality)}\n\n"
            f"{perspective_table(questions[0].perspectives, questions[0].labels)}"
        )
    return (
        f"Bundle {manifest.id}, format {manifest.format_version}, trained on {provenance.source}{example}\n"
        f"{describe_model(manifest, questions, [decisions[number] for number in numbers])}\n"
        f"{details}\n\n{describe_precisions(bundle)}"
    )
