"""Runs, groups, evaluations and comparisons in words."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from manyviews.cli.summaries import describe_model
from manyviews_score.format.manifest import Quality
from manyviews_score.format.text_tables import (
    MOST_ROWS,
    describe_left_out,
    describe_long_posts,
    describe_quality,
    text_table,
)
from manyviews_train.assess import presentation
from manyviews_train.assess.results import Evaluation, Evaluations, mean_of_known
from manyviews_train.assess.significance import Arm, Comparison
from manyviews_train.people.results import GroupStudies, GroupStudy, TraitStudy, describe_p_value
from manyviews_train.runs.run_record import FittedQuestion, RunRecord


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
    return [f"{words} {', '.join(traits)}." for words, traits in findings.items() if traits]


def _group_verdicts_of_several(questions: Sequence[FittedQuestion]) -> list[str]:
    """Unclear findings are not listed, and a trait that no question could test is named once."""
    studies = [(trait, each.name, study) for each in questions for trait, study in each.groups.items()]
    tested = {trait for trait, _, study in studies if not study.too_few}
    notable = {
        f"{trait} on {question}" if trait in tested else trait: study
        for trait, question, study in studies
        if study.differs or study.too_few
    }
    sentences = _group_verdicts(notable)
    if tested and not any(study.differs for study in notable.values()):
        return ["No clear difference between groups was found.", *sentences]
    return sentences


def _mean_auc(qualities: Iterable[Quality | None]) -> str:
    mean = mean_of_known(quality.auc for quality in qualities if quality)
    return "AUC undefined" if mean is None else f"mean AUC {mean:.3f}"


def _teaching(questions: Sequence[FittedQuestion]) -> Iterator[str]:
    """Of several questions, the figures are their means."""
    if not (taught := [question.teaching for question in questions if question.teaching]):
        return
    sentence = f"Taught by {taught[0].teacher} on {taught[0].posts:,} unlabelled posts"
    if taught[0].checked_posts:
        correlation = fmean(each.correlation or 0 for each in taught)
        gap = fmean(each.mean_gap or 0 for each in taught)
        sentence += (
            f". On {taught[0].checked_posts:,} others, its probabilities have a correlation of "
            f"{correlation:.2f} with the teacher's, and differ by {gap:.3f} on average"
        )
    yield sentence


def describe_run(record: RunRecord) -> str:
    questions = record.questions
    sole = None if record.has_several_questions else questions[0]

    def quality(of_each: list[Quality | None]) -> str:
        return describe_quality(of_each[0]) if sole and of_each[0] else _mean_auc(of_each)

    how = "Cross-validated" if record.config["validation"] == "folds" else "Held out"
    lines = [
        describe_model(record, questions, [question.decision for question in questions]),
        f"{how}, {record.default_rule}: {quality([question.quality for question in questions])}",
    ]
    if any(of_tables := [question.table_quality for question in questions]):
        lines.append(f"Without an encoder, as in --preset instant: {quality(of_tables)}")
    lines += _teaching(questions)
    lines.append(f"{describe_long_posts(record, sole)} --long-posts changes that.")
    if verdicts := _group_verdicts(sole.groups) if sole else _group_verdicts_of_several(questions):
        lines.append(" ".join([*verdicts, "`manyviews groups` has the details."]))
    elif len(questions[0].perspectives) > 1 and not record.pseudonyms:
        lines.append(
            "Whether the groups differ could not be tested: that takes each annotator's id and group."
        )
    return "\n".join(lines)


def _describe_studies(studies: GroupStudies) -> str:
    def finding(study: TraitStudy | None) -> str:
        if study is None or study.too_few:
            return "no telling"
        return f"{'differ' if study.differs else 'unclear'}, {describe_p_value(study.p_value)}"

    traits = list(dict.fromkeys(trait for study in studies.questions.values() for trait in study.traits))
    rows = [
        [
            name,
            f"{study.judgements:,}",
            "" if study.agreement is None else f"{study.agreement:.2f}",
            *(finding(study.traits.get(trait)) for trait in traits),
            len(study.outliers),
        ]
        for name, study in studies.questions.items()
    ]
    lines = [
        text_table(["question", "judgements", "agreement", *traits, "annotators to look at"], rows),
        "",
        *describe_left_out(studies.left_out_questions),
        "Agreement is Krippendorff's alpha: 0 is chance, 1 is perfect.",
    ]
    if traits:
        lines.append(f"p is corrected for testing {len(traits)} trait(s) and {len(rows)} questions.")
    return "\n".join([*lines, "--question shows one in full, and --json and --tables have them all."])


def describe_groups(study: GroupStudy | GroupStudies) -> str:
    if isinstance(study, GroupStudies):
        return _describe_studies(study)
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


def _describe_evaluations(results: Evaluations) -> str:
    if len(results.questions) == 1:
        ((name, result),) = results.questions.items()
        return f"Question: {name}\n{describe_evaluation(result)}"
    lines = [
        presentation.overall_verdict(results),
        *([presentation.gate_verdict(results.against)] if results.against else []),
        *presentation.overall_cautions(results),
        f"Bundle: {results.bundle} ({results.bundle_id}). --question shows one in full.",
    ]
    tables = [presentation.question_table(results), *presentation.question_slice_tables(results)]
    return "\n\n".join(["\n".join(lines), *(text_table(*table) for table in tables)])


def describe_evaluation(result: Evaluation | Evaluations) -> str:
    if isinstance(result, Evaluations):
        return _describe_evaluations(result)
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
