"""Runs, groups, evaluations and comparisons in words."""

from manyviews.cli.summaries import describe_model
from manyviews_score.format.text_tables import MOST_ROWS, describe_long_posts, describe_quality, text_table
from manyviews_train.assess import presentation
from manyviews_train.assess.results import Evaluation
from manyviews_train.assess.significance import Arm, Comparison
from manyviews_train.people.results import GroupStudy, TraitStudy, describe_p_value
from manyviews_train.runs.run_record import RunRecord


def _group_verdicts(studies: dict[str, TraitStudy]) -> list[str]:
    findings = {
        "The groups differ by": [
            f"{trait} ({describe_p_value(result.p_value)})"
            for trait, result in studies.items()
            if result.differs
        ],
        "No clear difference by": [
            trait for trait, result in studies.items() if not (result.differs or result.too_few)
        ],
        "Too few annotators or shared posts to tell for": [
            trait for trait, result in studies.items() if result.too_few
        ],
    }
    sentences = (f"{words} {', '.join(traits)}." for words, traits in findings.items() if traits)
    return [" ".join([*sentences, "`manyviews groups` has the details."])]


def describe_run(record: RunRecord) -> str:
    how = "Cross-validated" if record.config["validation"] == "folds" else "Held out"
    lines = [
        describe_model(record, record.decision.threshold),
        f"{how}, {record.default_rule}: {describe_quality(record.quality)}",
    ]
    if record.table_quality:
        lines.append(f"Without an encoder, as in --preset instant: {describe_quality(record.table_quality)}")
    if taught := record.teaching:
        lines.append(f"Taught by {taught.teacher} on {taught.posts:,} unlabelled posts")
    if taught and taught.checked_posts:
        lines[-1] += (
            f". On {taught.checked_posts:,} others, its probabilities have a correlation of "
            f"{taught.correlation:.2f} with the teacher's, and differ by {taught.mean_gap:.3f} on average"
        )
    lines.append(f"{describe_long_posts(record)} --long-posts changes that.")
    if record.groups:
        lines += _group_verdicts(record.groups)
    elif len(record.perspectives) > 1 and not record.pseudonyms:
        lines.append(
            "Whether the groups differ could not be tested: that takes each annotator's id and group."
        )
    return "\n".join(lines)


def describe_groups(study: GroupStudy) -> str:
    parts = [
        f"{trait}: {result.verdict}\n{text_table(*presentation.group_table(trait, result))}"
        for trait, result in study.traits.items()
    ]
    if parts:
        parts.append(
            "Figures are adjusted for which posts each group saw. Low and high bound a 95% interval, which "
            "allows for how few\nannotators a group has and how few posts link it to the others. p is "
            f"corrected for testing {len(parts)} trait(s)."
        )
    agreement = "cannot be measured" if study.agreement is None else f"is {study.agreement:.2f}"
    parts.append(
        f"{study.annotators:,} annotators gave {study.judgements:,} judgements of {study.posts:,} posts. "
        f"Their agreement {agreement} (Krippendorff's alpha: 0 is chance, 1 is perfect)."
    )
    rows = [[each.annotator, each.judgements, each.kind, each.reason] for each in study.outliers[:MOST_ROWS]]
    more = len(study.outliers) - len(rows)
    parts.append(
        text_table(["annotator to look at", "judgements", "kind", "how"], rows)
        + (f"\nand {more:,} more, in --json and --tables" if more else "")
        if rows
        else "No annotator was found to be careless, or to lean far from everyone."
    )
    return "\n\n".join(parts)


def describe_evaluation(result: Evaluation) -> str:
    old = result.against
    lines = [
        presentation.verdict(result),
        *([presentation.against_verdict(old)] if old else []),
        *presentation.cautions(result),
        f"Bundle: {result.bundle} ({result.bundle_id})",
        f"{result.aggregation} in {result.precision}: {describe_quality(result)}",
        *presentation.evaluation_notes(result),
    ]
    tables = [
        presentation.label_table(result),
        *presentation.slice_tables(result),
        *(presentation.against_tables(old) if old else []),
        presentation.rule_table(result),
        presentation.perspective_table(result),
    ]
    return "\n\n".join(["\n".join(lines), *(text_table(*table) for table in tables)])


def describe_comparison(result: Comparison) -> str:
    def span(interval: tuple[float, float] | None) -> str:
        return "" if interval is None else f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"

    header = [*Arm._fields, "F1", "over seeds", "over posts", "gain", "over posts", "p"]
    rows = []
    for row in result.rows:
        f1 = f"{100 * row.macro_f1:.1f}", span(row.seed_interval), span(row.post_interval)
        p_value = "" if row.p_value is None else f"{row.p_value:.3f}"
        gain = f"{100 * row.gain:+.1f}", span(row.gain_interval), p_value
        rows.append([row.model, row.groups, row.calibration, row.rule, *f1, *gain])
    stages = list(result.seconds[0].stages)
    seconds = [[t.model, t.groups, *(f"{t.stages[stage]:.2f}" for stage in stages)] for t in result.seconds]
    tables = [text_table(header, rows), text_table(["seconds", "groups", *stages], seconds)]
    return "\n\n".join(["\n".join(result.verdict), *tables, "\n".join(result.notes)])
