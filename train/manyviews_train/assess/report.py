"""The evaluation as one HTML page that needs no other file and runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import whole_file
from manyviews_score.format.text_tables import describe_network
from manyviews_train.assess import charts, presentation
from manyviews_train.assess.bundle_quality import EvaluatedBundle
from manyviews_train.assess.results import Evaluation, Evaluations
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.people.differences.posts import describe_votes
from manyviews_train.people.results import TraitStudy
from manyviews_train.people.study import Study
from manyviews_train.runs.run_record import RunFolder

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
_TITLE = b"<title>manyviews evaluation</title>"
_MOST_PERSPECTIVES = 40
_SHOWN_POSTS = 8
_FALSE_DISCOVERY_RATE = 0.1


def check_report_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise ManyviewsError("The report is a web page: end its name in .html.")
    if path.exists() and not overwrite and _TITLE not in path.read_bytes()[:1000]:
        raise ManyviewsError(f"{path} exists and is not a manyviews report. Pass --overwrite to replace it.")


def _judgement_count(traits: Mapping[str, TraitStudy]) -> int:
    return sum(group.judgements for trait in traits.values() for group in trait.groups.values())


def _findings(study: Study, run: RunFolder | None, question: str) -> tuple[Mapping[str, TraitStudy], str]:
    """The tests of groups on these annotations or training's, whichever has more, and the name of those."""
    trained = run.record.questions if run else []
    stored = next((each.groups for each in trained if each.name == question or len(trained) == 1), {})
    if _judgement_count(stored) > _judgement_count(study.traits):
        return stored, "the training annotations"
    return study.traits, "these annotations"


def _disputed(study: Study) -> list[dict[str, Any]]:
    """The posts on which groups' votes differ most significantly, over the traits that differ overall."""
    discoveries = [
        (trait, test)
        for trait, findings in study.traits.items()
        if findings.differs
        for test in study.posts(trait)
        if test.false_discovery_rate <= _FALSE_DISCOVERY_RATE
    ]
    discoveries.sort(key=lambda discovery: discovery[1].p_value)
    shown = []
    for trait, test in discoveries[:_SHOWN_POSTS]:
        post = study.annotations.posts.row(test.post, named=True)
        votes = describe_votes(test, study.analyses[trait].trait.names, study.scale.labels)
        shown.append(post | {"trait": trait, "votes": votes, "rate": test.false_discovery_rate})
    return shown


def _mistakes(bundle: EvaluatedBundle) -> list[dict[str, Any]]:
    """The wrongly labelled posts whose true label got the lowest probability."""
    scorer, annotations, truth = bundle.scorer, bundle.annotations, bundle.truth
    labels, probability = bundle.question.labels, bundle.predictions.probability
    wrong = np.flatnonzero((truth != NO_LABEL) & (truth != bundle.predicted))
    worst_first = wrong[np.argsort(probability[wrong, truth[wrong]], kind="stable")]
    rows = worst_first[:_SHOWN_POSTS]
    posts = annotations.posts[rows].select("text", "context")
    evidence = scorer.evidence(posts.get_columns(), scorer.infer(posts))[
        scorer.questions.index(bundle.question)
    ]
    shown = []
    for row, words in zip(rows.tolist(), evidence.to_list(), strict=True):
        post = annotations.posts.row(row, named=True) | {"evidence": words}
        shown.append(post | {"label": labels[truth[row]], "probability": probability[row, truth[row]]})
    return shown


def _perspective_charts(result: Evaluation, bundle: EvaluatedBundle) -> list[str]:
    """Heat maps of confidence and the shares of decisions, for the perspectives that decide most often."""
    names, predictions = list(result.perspectives), bundle.predictions
    shares = np.array(list(result.decision_share.values()))
    shown = np.sort(np.argsort(-shares, kind="stable")[:_MOST_PERSPECTIVES])
    post_order = np.argsort(predictions.calibrated.probability[:, -1])
    return [
        charts.heat_map(names, shown, predictions.uncalibrated, post_order, "Before calibration"),
        charts.heat_map(names, shown, predictions.calibrated, post_order, "After calibration"),
        charts.decision_bars(result, [names[index] for index in shown]),
    ]


def _details(bundle: EvaluatedBundle, run: RunFolder | None) -> dict[str, Any]:
    """What the page of one question shows."""
    annotations, truth, result = bundle.annotations, bundle.truth, bundle.result
    known, study = truth != NO_LABEL, Study(annotations, bundle.question.decision.ordinal)
    studies, studies_source = _findings(study, run, bundle.question.name)
    return {
        "result": result,
        "question": bundle.question,
        "studies": studies,
        "studies_source": studies_source,
        "group_charts": {trait: charts.group_rates(findings) for trait, findings in studies.items()},
        "reliability": charts.reliability_curve(
            truth[known], bundle.predictions.probability[known], annotations.post_weights()[known]
        ),
        "disputed": _disputed(study),
        "tested_here": bool(study.traits),
        "false_discovery_rate": _FALSE_DISCOVERY_RATE,
        "mistakes": _mistakes(bundle),
        "perspective_charts": _perspective_charts(result, bundle),
        "most_perspectives": _MOST_PERSPECTIVES,
    }


def write_report(
    path: Path, results: Evaluations, questions: Sequence[EvaluatedBundle], run: RunFolder | None
) -> None:
    """The details of a sole question, or else a line for each."""
    manifest = questions[0].scorer.manifest
    template, shown = "overview", {"results": results}
    if len(questions) == 1:
        template, shown = "report", _details(questions[0], run)
    page = _TEMPLATES.get_template(f"{template}.html.jinja").render(
        manifest=manifest, network=describe_network(manifest.provenance), presentation=presentation, **shown
    )
    with whole_file(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
