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
from manyviews_train.assess.measures import Measured
from manyviews_train.assess.results import Evaluation
from manyviews_train.data.annotations import Annotations
from manyviews_train.data.votes import NO_LABEL
from manyviews_train.people.differences.posts import describe_votes
from manyviews_train.people.results import TraitStudy
from manyviews_train.people.study import Study
from manyviews_train.runs.run_record import RunFolder

_TEMPLATE = Path(__file__).with_name("report.html.jinja")
_TITLE = b"<title>manyviews evaluation</title>"
_MOST_PERSPECTIVES, _SHOWN_POSTS = 40, 8
_FALSE_DISCOVERY_RATE = 0.1


def check_report_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise ManyviewsError("The report is a web page: end its name in .html.")
    if path.exists() and not overwrite and _TITLE not in path.read_bytes()[:1000]:
        raise ManyviewsError(f"{path} exists and is not a manyviews report. Pass --overwrite to replace it.")


def _findings(study: Study, run: RunFolder | None) -> tuple[Mapping[str, TraitStudy], str]:
    """From whichever annotations say more, and what to call those."""
    options: list[tuple[Mapping[str, TraitStudy], str]] = [(study.traits, "these annotations")]
    options += [(run.record.groups, "the training annotations")] if run else []
    return max(
        options,
        key=lambda pair: sum(own.judgements for trait in pair[0].values() for own in trait.groups.values()),
    )


def _disputed(study: Study) -> list[dict[str, Any]]:
    """The posts whose own votes part the groups, over the traits that differ in these annotations."""
    found = [
        (trait, test)
        for trait, own in study.traits.items()
        if own.differs
        for test in study.posts(trait)
        if test.false_discovery_rate <= _FALSE_DISCOVERY_RATE
    ]
    return [
        study.annotations.posts.row(test.post, named=True)
        | {
            "trait": trait,
            "votes": describe_votes(test, study.analyses[trait].trait.names, study.scale.labels),
            "rate": test.false_discovery_rate,
        }
        for trait, test in sorted(found, key=lambda pair: pair[1].p_value)[:_SHOWN_POSTS]
    ]


def _mistakes(new: Measured, annotations: Annotations, truth: Array) -> list[dict[str, Any]]:
    wrong, labels = np.flatnonzero((truth != NO_LABEL) & (truth != new.predicted)), new.scorer.manifest.labels
    chances = new.said.probability[wrong, truth[wrong]]
    return [
        annotations.posts.row(int(wrong[at]), named=True)
        | {"label": labels[truth[wrong[at]]], "chance": chances[at]}
        for at in np.argsort(chances, kind="stable")[:_SHOWN_POSTS]
    ]


def _equity_charts(result: Evaluation, new: Measured) -> list[str]:
    names, said = list(result.perspectives), new.said
    shown = np.sort(
        np.argsort([-share for share in result.decision_share.values()], kind="stable")[:_MOST_PERSPECTIVES]
    )
    order, sides = (
        np.argsort(said.calibrated.probability[:, -1]),
        {"Before": said.uncalibrated, "After": said.calibrated},
    )
    maps = [charts.heat_map(names, shown, own, order, f"{when} calibration") for when, own in sides.items()]
    return [*maps, charts.decision_bars(result, [names[index] for index in shown])]


def write_report(
    path: Path,
    result: Evaluation,
    new: Measured,
    annotations: Annotations,
    truth: Array,
    run: RunFolder | None,
) -> None:
    known, manifest = truth != NO_LABEL, new.scorer.manifest
    study = Study(annotations, new.scorer.decision.ordinal)
    studies, studied = _findings(study, run)
    page = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True).render(
        result=result,
        manifest=manifest,
        network=describe_network(manifest.provenance),
        words=presentation,
        studies=studies,
        studied=studied,
        group_charts={trait: charts.group_rates(own) for trait, own in studies.items()},
        reliability=charts.reliability_curve(
            truth[known], new.said.probability[known], annotations.post_weights()[known]
        ),
        disputed=_disputed(study),
        tested_here=bool(study.traits),
        false_discovery_rate=_FALSE_DISCOVERY_RATE,
        mistakes=_mistakes(new, annotations, truth),
        equity=_equity_charts(result, new),
        most_perspectives=_MOST_PERSPECTIVES,
    )
    with whole_file(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
