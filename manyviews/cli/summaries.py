"""Jobs and bundles in words."""

from collections.abc import Iterator

from manyviews_score.errors import listing
from manyviews_score.format.bundle import Bundle
from manyviews_score.format.manifest import Description
from manyviews_score.format.text_tables import (
    NO_BETTER_THAN_CHANCE,
    describe_languages,
    describe_network,
    describe_quality,
    perspective_table,
    text_table,
)
from manyviews_score.jobs.summary import Summary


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


def describe_job(summary: Summary) -> str:
    cut = "" if summary.threshold is None else f", threshold {summary.threshold:.3f}"
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary.status.items())
    lines = [
        f"Scored {summary.rows - summary.rows_resumed:,} rows in {summary.seconds:.1f} s "
        f"({summary.rows_per_second:,.0f} rows/s) on {summary.device} in {summary.precision}",
        f"Rule: {summary.aggregation}{cut}\nStatus: {statuses or 'no rows'}",
    ]
    lines += _job_notes(summary)
    drift = [
        [
            name.replace("_", " "),
            *("" if value is None else f"{value:.1%}" for value in (each.job, each.held_out)),
        ]
        for name, each in summary.drift.items()
    ]
    lines.append(text_table(["", "this job", "held out in training"], drift))
    return "\n".join([*lines, f"Output: {summary.output}"])


def describe_model(model: Description, threshold: float | None) -> str:
    labels = ", ".join(map(str, model.labels))
    if model.merged_labels:
        labels += f", where 1 stands for {', '.join(map(str, model.merged_labels[1]))}"
    if model.quality.absolute_error is not None:
        labels += " (ordered ratings)"
    if threshold is not None:
        labels += f" (positive: {model.labels[1]}, at probability {threshold:.3f} or more)"
    if len(model.labels) > 2:
        labels += f". Any but {model.labels[model.usual_label]} flags a post (train --usual-label)"
    return (
        f"Model: {describe_network(model.provenance)}, "
        f"{model.preprocessing.context_tokens} context tokens, {len(model.perspectives)} perspective(s)\n"
        f"Labels: {labels}\nLanguages: {describe_languages(model.languages) or 'not known'}"
        + (f"\n{NO_BETTER_THAN_CHANCE}" if model.beats_chance is False else "")
    )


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


def describe_bundle(bundle: Bundle) -> str:
    manifest, provenance = bundle.manifest, bundle.manifest.provenance
    example = " (the bundled synthetic example)" if provenance.example else ""
    threshold = next(iter(manifest.precisions.values())).decision.threshold
    return (
        f"Bundle {manifest.id}, format {manifest.format_version}, trained on {provenance.source}{example}\n"
        f"{describe_model(manifest, threshold)}\n"
        f"Held out, {manifest.default_rule}: {describe_quality(manifest.quality)}\n\n"
        f"{perspective_table(manifest.perspectives, manifest.labels)}\n\n{describe_precisions(bundle)}"
    )
