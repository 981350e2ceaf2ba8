"""The evaluation as one HTML page that needs no other file and runs no script."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from manyviews_score.arrays import Array
from manyviews_score.errors import ManyviewsError
from manyviews_score.folders import whole_file
from manyviews_score.format.text_tables import describe_network
from manyviews_train.assess import charts, presentation
from manyviews_train.assess.bundle_quality import EvaluatedBundle
from manyviews_train.assess.results import Evaluation
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.people.differences.posts import describe_votes
from manyviews_train.people.results import TraitStudy
from manyviews_train.people.study import Study
from manyviews_train.runs.run_record import RunFolder

_TEMPLATE = Path(__file__).with_name("report.html.jinja")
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


def _findings(study: Study, run: RunFolder | None) -> tuple[Mapping[str, TraitStudy], str]:
    """The tests of groups on these annotations or training's, whichever has more, and the name of those."""
    if run and _judgement_count(run.record.groups) > _judgement_count(study.traits):
        return run.record.groups, "the training annotations"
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


def _mistakes(bundle: EvaluatedBundle, annotations: Annotations, truth: Array) -> list[dict[str, Any]]:
    """The wrongly labelled posts whose true label got the lowest probability."""
    labels, probability = bundle.scorer.manifest.labels, bundle.predictions.probability
    wrong = np.flatnonzero((truth != NO_LABEL) & (truth != bundle.predicted))
    worst_first = wrong[np.argsort(probability[wrong, truth[wrong]], kind="stable")]
    rows = worst_first[:_SHOWN_POSTS]
    posts = annotations.posts[rows].select("text", "context")
    evidence = bundle.scorer.evidence(posts.get_columns(), bundle.scorer.infer(posts))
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


def write_report(
    path: Path,
    result: Evaluation,
    bundle: EvaluatedBundle,
    annotations: Annotations,
    truth: Array,
    run: RunFolder | None,
) -> None:
    known, manifest = truth != NO_LABEL, bundle.scorer.manifest
    study = Study(annotations, bundle.scorer.decision.ordinal)
    studies, studies_source = _findings(study, run)
    page = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True).render(
        result=result,
        manifest=manifest,
        network=describe_network(manifest.provenance),
        presentation=presentation,
        studies=studies,
        studies_source=studies_source,
        group_charts={trait: charts.group_rates(findings) for trait, findings in studies.items()},
        reliability=charts.reliability_curve(
            truth[known], bundle.predictions.probability[known], annotations.post_weights()[known]
        ),
        disputed=_disputed(study),
        tested_here=bool(study.traits),
        false_discovery_rate=_FALSE_DISCOVERY_RATE,
        mistakes=_mistakes(bundle, annotations, truth),
        perspective_charts=_perspective_charts(result, bundle),
        most_perspectives=_MOST_PERSPECTIVES,
    )
    with whole_file(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
